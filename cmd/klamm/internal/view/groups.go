package view

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"

	"github.com/klamm/klamm/broker/status"
)

// Groups is a list of groups.
type Groups []status.Group

// ListGroups reads the named groups, or all. It fails rather than return an incomplete list of names.
func ListGroups(ctx context.Context, client *kgo.Client, names ...string) (Groups, error) {
	snapshot, err := cluster.Read(ctx, client)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		journal, _ := snapshot.Topic(cluster.OffsetsTopic)
		for _, p := range journal.Partitions {
			if p.Leader < 0 {
				return nil, fmt.Errorf("some groups have no coordinator, since %s is offline; 'klamm status' shows the others", p.ID)
			}
		}
		if names, err = cluster.GroupNames(ctx, client, snapshot.BrokerIDs()); err != nil {
			return nil, err
		}
	}
	groups := cluster.ReadGroups(ctx, client, names)
	cluster.AddLag(ctx, client, snapshot.Partitions(), groups)
	return groups, ctx.Err()
}

// Print writes the table.
func (groups Groups) Print(out io.Writer) {
	table := show.NewTable("GROUP", "STATE", "MEMBERS", "LAG", "TOPICS")
	for _, g := range groups {
		var members any
		if g.State != "" {
			members = len(g.Members)
		}
		table.Row(g.Name, g.State, members, lagCell(g), cmp.Or(g.Problem, show.Some(g.Topics())))
	}
	table.Write(out)
}

// lagCell is empty for a partial sum of 0, which says nothing.
func lagCell(g status.Group) any {
	switch {
	case !g.LagPartial:
		return show.Known(g.Lag)
	case g.Lag > 0:
		return show.AtLeast(g.Lag)
	}
	return nil
}

// Err names the first group that could not be read in full.
func (groups Groups) Err() error {
	for _, g := range groups {
		if g.Problem != "" {
			return fmt.Errorf("group %s: %s", show.Text(g.Name), g.Problem)
		}
	}
	return nil
}

// GroupDetail is one group in full.
type GroupDetail struct {
	status.Group
	// Rebalances has the oldest first. It is nil if the coordinator does not tell them.
	Rebalances []status.Rebalance `json:"rebalances"`
}

// DescribeGroup fails for a group that does not exist.
func DescribeGroup(ctx context.Context, client *kgo.Client, name string) (GroupDetail, error) {
	groups, err := ListGroups(ctx, client, name)
	if err = cmp.Or(err, groups.Err()); err != nil {
		return GroupDetail{}, err
	}
	if !groups[0].Exists() {
		return GroupDetail{}, fmt.Errorf("group %s does not exist", show.Text(name))
	}
	cluster.AddLagSeconds(ctx, client, groups)
	return GroupDetail{groups[0], cluster.ReadRebalances(ctx, client.Broker(int(groups[0].Coordinator)), name)}, nil
}

// Print writes the summary, the members and the partitions.
func (g GroupDetail) Print(out io.Writer) {
	fmt.Fprintf(out, "Group %s: %s, %s, coordinator %d", show.Text(g.Name), g.State, show.Count(len(g.Members), "member"), g.Coordinator)
	if g.Protocol == status.Consumer {
		fmt.Fprint(out, ", consumer protocol")
	}
	if g.Assignor != "" {
		fmt.Fprintf(out, ", assignor %s", show.Text(g.Assignor))
	}
	if g.LagPartial && g.Lag > 0 {
		fmt.Fprintf(out, ", lag at least %d", g.Lag)
	} else if !g.LagPartial && g.Lag >= 0 {
		fmt.Fprintf(out, ", lag %d", g.Lag)
	}
	if g.LagSeconds > 0 {
		fmt.Fprintf(out, ", %s behind", seconds(g.LagSeconds))
	}
	fmt.Fprintln(out)
	numbers := map[string]any{}
	if len(g.Members) > 0 {
		members := show.NewTable("MEMBER", "CLIENT", "HOST", "PARTITIONS", "INSTANCE", "ID")
		for i, m := range g.Members {
			numbers[m.ID] = i + 1
			members.Row(i+1, m.Client, strings.TrimPrefix(m.Host, "/"), len(m.Assigned), m.Instance, m.ID)
		}
		fmt.Fprintln(out)
		members.Write(out)
	}
	if len(g.Partitions) > 0 {
		partitions := show.NewTable("TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER", "BEHIND")
		for _, p := range g.Partitions {
			partitions.Row(p.Topic, p.Index, show.Known(p.Committed), show.Known(p.End), show.Known(p.Lag), numbers[p.Member], seconds(p.LagSeconds))
		}
		fmt.Fprintln(out)
		partitions.Write(out)
	}
	g.printRebalances(out)
}

func (g GroupDetail) printRebalances(out io.Writer) {
	if g.Rebalances == nil {
		fmt.Fprintf(out, "\nIts rebalances are unknown: broker %d does not tell them.\n", g.Coordinator)
	}
	if len(g.Rebalances) == 0 {
		return
	}
	table := show.NewTable("REBALANCED", "GENERATION", "TOOK", "HOST", "MEMBER", "REASON")
	for _, r := range g.Rebalances {
		if r.ClientReason != "" {
			r.Reason += ": " + r.ClientReason
		}
		table.Row(show.Time(r.Began), r.Generation, seconds(r.Seconds), strings.TrimPrefix(r.Host, "/"), r.Member, r.Reason)
	}
	fmt.Fprintln(out)
	table.Write(out)
}

// seconds returns a table cell, which is empty for an unknown time.
func seconds(n float64) string {
	if n < 0 {
		return ""
	}
	return show.Age(time.Duration(n * float64(time.Second)))
}

package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/internal/monitor"
	"github.com/klamm/klamm/coordinator/consumers"

	"github.com/klamm/klamm/broker/status"
)

// unlistedKept is how long a group that no broker lists any more stays on the page, unless it is known to be gone.
const unlistedKept = 10 * time.Minute

type groupsSnapshot struct {
	groups   []status.Group
	troubles []status.Trouble
	gaps     []string
	// incomplete, if set, is why there may be more groups.
	incomplete error
	at         int64
}

type groupListView struct {
	At       int64            `json:"at"`
	Groups   []groupSummary   `json:"groups,omitempty"`
	Complete bool             `json:"complete"`
	Troubles []status.Trouble `json:"troubles,omitempty"`
	Gaps     []string         `json:"gaps,omitempty"`
}

type groupSummary struct {
	ID string `json:"id"`
	// State is empty if the group could not be described. Its members are unknown then.
	State       string   `json:"state"`
	Protocol    string   `json:"protocol"`
	Coordinator int32    `json:"coordinator"`
	Members     int      `json:"members"`
	Topics      []string `json:"topics,omitempty"`
	Lag         int64    `json:"lag"`
	Partial     bool     `json:"partial"`
	Problem     string   `json:"problem,omitempty"`
}

func (c *console) readGroups(ctx context.Context) groupsSnapshot {
	image, at := c.Monitor.Metadata.Image(), time.Now()
	groups, unlisted, lagErr := c.Monitor.Groups(ctx, monitor.LiveBrokers(image))
	found := groupsSnapshot{gaps: append(gaps("Groups", unlisted), gaps("Lags", lagErr)...), at: at.UnixMilli()}
	if unlisted != nil {
		found.incomplete = errors.New("not every broker lists its groups") // the gaps say which, and why
	}
	found.troubles = status.GroupTroubles(groups, found.incomplete)
	// In these cases brokers leave groups out without an error.
	var hidden error
	if offsets := image.Topic(cluster.OffsetsTopic); offsets != nil &&
		slices.ContainsFunc(c.Monitor.Topic(image, offsets).Partitions, func(p monitor.Partition) bool { return p.Leaderless() }) {
		hidden = errors.New("some have no coordinator, since a partition of " + cluster.OffsetsTopic + " is offline")
	} else if !c.ZooKeeper.Connected(ctx) {
		hidden = errors.New("ZooKeeper does not answer")
	}
	if hidden != nil {
		found.incomplete, found.gaps = hidden, append(found.gaps, "Groups may be missing: "+hidden.Error())
	}
	found.groups = append(groups, c.unlistedGroups(ctx, groups, found.incomplete == nil)...)
	slices.SortFunc(found.groups, func(a, b status.Group) int { return strings.Compare(a.Name, b.Name) })
	return found
}

// unlistedGroups returns the groups that were listed earlier, are not now, and may still exist: their coordinator
// is away, or is changing. The cache runs one readGroups at a time, which guards lastListed.
func (c *console) unlistedGroups(ctx context.Context, listed []status.Group, complete bool) (unknown []status.Group) {
	now := time.Now()
	for _, g := range listed {
		c.lastListed[g.Name] = now
	}
	var names []string
	for name, at := range c.lastListed {
		if now.Sub(at) > unlistedKept {
			delete(c.lastListed, name)
		} else if !at.Equal(now) {
			names = append(names, name)
		}
	}
	var gone map[string]bool
	if complete && len(names) > 0 {
		gone = c.Monitor.DeadGroups(ctx, names)
	}
	for _, name := range names {
		if gone[name] {
			delete(c.lastListed, name)
		} else {
			unknown = append(unknown, status.UnreadGroup(name, "its coordinator does not answer"))
		}
	}
	return unknown
}

func (c *console) groupList(r *http.Request) (groupListView, error) {
	found := c.groups.get(r.Context())
	view := groupListView{At: found.at, Complete: found.incomplete == nil, Troubles: found.troubles, Gaps: found.gaps}
	for _, g := range found.groups {
		view.Groups = append(view.Groups, groupSummary{
			ID: g.Name, State: g.State, Protocol: g.Protocol, Coordinator: g.Coordinator, Members: len(g.Members), Topics: g.Topics(),
			Lag: g.Lag, Partial: g.LagPartial, Problem: g.Problem,
		})
	}
	return view, nil
}

type groupView struct {
	ID    string `json:"id"`
	State string `json:"state"`
	// Assignor and Protocol have the names that the first release gave them.
	Assignor    string            `json:"protocol"`
	Protocol    string            `json:"type"`
	Coordinator int32             `json:"coordinator"`
	Znode       string            `json:"znode"`
	Lag         int64             `json:"lag"`
	Partial     bool              `json:"partial"`
	LagSeconds  float64           `json:"lagSeconds"`
	Problem     string            `json:"problem,omitempty"`
	Members     []memberView      `json:"members"`
	Progress    []status.Progress `json:"progress"`
	// Rebalances is nil if the coordinator does not tell them.
	Rebalances []status.Rebalance `json:"rebalances"`
}

type memberView struct {
	ID       string `json:"id"`
	Instance string `json:"instance,omitempty"`
	ClientID string `json:"clientId"`
	Host     string `json:"host"`
	// Owns holds the assigned partitions by topic.
	Owns map[string][]int32 `json:"owns"`
}

// findGroup fails with errNotFound only on its coordinator's word.
func (c *console) findGroup(ctx context.Context, name string) (status.Group, error) {
	found := c.groups.get(ctx)
	switch i := slices.IndexFunc(found.groups, func(g status.Group) bool { return g.Name == name }); {
	case i >= 0:
		g := found.groups[i]
		g.Partitions = slices.Clone(g.Partitions) // other requests share the snapshot
		return g, nil
	case found.incomplete != nil:
		return status.Group{}, fmt.Errorf("whether this group exists is unknown: %w", found.incomplete)
	case c.Monitor.Metadata.Image().Topic(cluster.OffsetsTopic) == nil, c.Monitor.DeadGroups(ctx, []string{name})[name]:
		return status.Group{}, fmt.Errorf("group %w", errNotFound)
	}
	return status.Group{}, errors.New("whether this group exists is unknown: no coordinator has listed it yet")
}

func (c *console) group(r *http.Request) (groupView, error) {
	g, err := c.findGroup(r.Context(), r.URL.Query().Get("id"))
	if err != nil {
		return groupView{}, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), monitor.Timeout/2)
	defer cancel()
	own, id := []status.Group{g}, monitor.GroupID(g.Name)
	var asking sync.WaitGroup
	asking.Go(func() { c.Monitor.AddLagSeconds(ctx, own, new(monitor.TimeCache)) })
	rebalances := cluster.ReadRebalances(ctx, c.Monitor.Broker(g.Coordinator), id)
	asking.Wait()
	g = own[0]

	view := groupView{
		ID: g.Name, State: g.State, Assignor: g.Assignor, Protocol: g.Protocol, Coordinator: g.Coordinator, Znode: consumers.GroupPath(id),
		Lag: g.Lag, Partial: g.LagPartial, LagSeconds: g.LagSeconds, Problem: g.Problem, Rebalances: rebalances,
	}
	for _, m := range g.Members {
		owns := map[string][]int32{}
		for _, id := range m.Assigned {
			owns[id.Topic] = append(owns[id.Topic], id.Index)
		}
		view.Members = append(view.Members, memberView{m.ID, m.Instance, m.Client, m.Host, owns})
	}
	for _, p := range g.Partitions {
		p.Member = "" // the page finds the owner in Members
		view.Progress = append(view.Progress, p)
	}
	return view, nil
}

package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"

	"github.com/klamm/klamm/broker/status"
)

// Seek says where to move a group's offsets.
type Seek struct {
	Group string
	// Topics default to those that the group has offsets for.
	Topics     []string
	Partitions []int32
	// To is the new position. If it is not given, each offset moves by By.
	To cluster.Position
	By int64
	// With Create the group must not exist yet. Without it, it must.
	Create, DryRun bool
}

// SeekResult is a group's offsets before and after a seek.
type SeekResult struct {
	Group      string  `json:"group"`
	Applied    bool    `json:"applied"`
	Partitions []Shift `json:"partitions"`
}

// Shift is the change of one offset. Was is -1 if the group had none.
type Shift struct {
	status.ID
	Was int64 `json:"was"`
	Now int64 `json:"now"`
	Lag int64 `json:"lag"`
}

// SeekGroup commits offsets for a group that has no members. Each lies within its partition.
func SeekGroup(ctx context.Context, client *kgo.Client, seek Seek) (SeekResult, error) {
	group, err := seek.idleGroup(ctx, client)
	if err != nil {
		return SeekResult{}, err
	}
	committed := status.Offsets{}
	for _, p := range group.Partitions {
		committed[p.ID] = p.Committed
	}
	partitions, err := seek.choose(ctx, client, group)
	if err != nil {
		return SeekResult{}, err
	}
	bounds, err := cluster.ReadBounds(ctx, client, partitions, cluster.End)
	if err != nil {
		return SeekResult{}, err
	}
	targets := status.Offsets{}
	if seek.To.Given() {
		if targets, err = seek.To.Resolve(ctx, client, bounds); err != nil {
			return SeekResult{}, err
		}
	}
	result, offsets := SeekResult{Group: seek.Group, Applied: !seek.DryRun}, kadm.Offsets{}
	for _, p := range partitions {
		was, now, end := committed.Of(p.ID), targets[p.ID], bounds.End[p.ID]
		if !seek.To.Given() {
			if was < 0 {
				continue
			}
			now = max(was+min(seek.By, end), bounds.Start[p.ID])
		}
		now = min(now, end)
		result.Partitions = append(result.Partitions, Shift{p.ID, was, now, end - now})
		offsets.AddOffset(p.Topic, p.Index, now, -1)
	}
	if len(offsets) == 0 {
		return result, errors.New("the group has no offset there to shift; use --to")
	}
	if seek.DryRun {
		return result, nil
	}
	if err := kadm.NewClient(client).CommitAllOffsets(ctx, seek.Group, offsets); err != nil {
		return result, fmt.Errorf("committing for group %s: %w", show.Text(seek.Group), err)
	}
	return result, nil
}

func (s Seek) idleGroup(ctx context.Context, client *kgo.Client) (status.Group, error) {
	groups, err := ListGroups(ctx, client, s.Group)
	if err != nil {
		return status.Group{}, err
	}
	// Unreadable offsets do not prevent a seek, since the commit overwrites them.
	group, name := groups[0], show.Text(s.Group)
	switch {
	case group.Coordinator < 0:
		err = groups.Err()
	case s.Create && group.Exists():
		err = fmt.Errorf("group %s exists already; 'klamm group seek' moves it", name)
	case !s.Create && !group.Exists():
		err = fmt.Errorf("group %s does not exist; 'klamm group create' makes it", name)
	case len(group.Members) > 0:
		err = errHasMembers(s.Group, group)
	case len(s.Topics) == 0 && len(group.Partitions) == 0:
		err = cmp.Or(groups.Err(), fmt.Errorf("group %s has no offsets yet; name a --topic", name))
	}
	return group, err
}

func errHasMembers(name string, group status.Group) error {
	return fmt.Errorf("group %s has %s, whose next commit would undo this; stop its consumers first", show.Text(name), show.Count(len(group.Members), "member"))
}

func (s Seek) choose(ctx context.Context, client *kgo.Client, group status.Group) (chosen []cluster.Partition, _ error) {
	topics := s.Topics
	if len(topics) == 0 {
		topics = group.Topics()
	}
	snapshot, err := cluster.Read(ctx, client, topics...)
	if err != nil {
		return nil, err
	}
	for _, topic := range snapshot.Topics {
		partitions, err := topic.Only(s.Partitions)
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, partitions...)
	}
	return chosen, nil
}

// Print writes the table.
func (s SeekResult) Print(out io.Writer) {
	table := show.NewTable("TOPIC", "PARTITION", "WAS", "NOW", "LAG")
	for _, p := range s.Partitions {
		table.Row(p.Topic, p.Index, show.Known(p.Was), p.Now, p.Lag)
	}
	table.Write(out)
	if !s.Applied {
		fmt.Fprintln(out, "\nThis was a dry run. Nothing has changed.")
	}
}

package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/broker/undo"
	"github.com/klamm/klamm/coordinator/tagged"
)

// UndoneSeek is a group's offsets before and after its last reset was taken back.
type UndoneSeek struct {
	Group   string    `json:"group"`
	ResetAt time.Time `json:"reset_at"`
	// ResetBy is a client, or "" for an edit in ZooKeeper.
	ResetBy    string       `json:"reset_by"`
	Applied    bool         `json:"applied"`
	Partitions []UndoneMove `json:"partitions"`
}

// UndoneMove is the change of one offset. An offset of -1 is none.
type UndoneMove struct {
	status.ID
	// ResetTo is where the reset had put it. Consumers may have moved it on to Was.
	ResetTo int64 `json:"reset_to"`
	Was     int64 `json:"was"`
	Now     int64 `json:"now"`
}

// UndoSeek gives a group that has no members the offsets that it had before its last reset.
func UndoSeek(ctx context.Context, client *kgo.Client, name string, dryRun bool, timeout time.Duration) (UndoneSeek, error) {
	group, reset, err := lastReset(ctx, client, name, timeout)
	switch {
	case err != nil:
		return UndoneSeek{}, fmt.Errorf("cannot find the last reset of group %s: %w", show.Text(name), err)
	case len(reset.Moves) == 0:
		return UndoneSeek{}, fmt.Errorf("no reset of group %s is known; its coordinator remembers one for a day", show.Text(name))
	case len(group.Members) > 0 && !dryRun:
		return UndoneSeek{}, errHasMembers(name, group)
	}
	committed := status.Offsets{}
	for _, p := range group.Partitions {
		committed[p.ID] = p.Committed
	}
	result := UndoneSeek{Group: name, ResetAt: reset.At, ResetBy: reset.By, Applied: !dryRun}
	commits, deletions := kadm.Offsets{}, kadm.TopicsSet{}
	for _, m := range reset.Moves {
		id := status.ID{Topic: m.Topic, Index: m.Partition}
		result.Partitions = append(result.Partitions, UndoneMove{id, m.To, committed.Of(id), m.From})
		if m.From < 0 {
			deletions.Add(m.Topic, m.Partition)
		} else {
			commits.Add(kadm.Offset{Topic: m.Topic, Partition: m.Partition, At: m.From, LeaderEpoch: -1, Metadata: string(m.Metadata)})
		}
	}
	if dryRun {
		return result, nil
	}
	admin := kadm.NewClient(client)
	if len(commits) > 0 {
		err = admin.CommitAllOffsets(ctx, name, commits)
	}
	if err == nil && len(deletions) > 0 {
		deleted, failure := admin.DeleteOffsets(ctx, name, deletions)
		err = cmp.Or(failure, deleted.Error())
	}
	if err != nil {
		return result, fmt.Errorf("committing for group %s: %w", show.Text(name), err)
	}
	return result, nil
}

// lastReset asks again while the group's coordinator is changing or loading.
func lastReset(ctx context.Context, client *kgo.Client, name string, timeout time.Duration) (group status.Group, reset undo.Reset, _ error) {
	var refusal error
	err := cluster.Await(ctx, timeout, func() error {
		groups, err := ListGroups(ctx, client, name)
		if err != nil {
			refusal = err
			return nil
		}
		if group = groups[0]; group.Coordinator < 0 {
			refusal = cmp.Or(groups.Err(), errors.New("it has no coordinator"))
			return nil
		}
		request := kmsg.NewPtrDescribeGroupsRequest()
		tagged.LastReset.SetJSON(&request.UnknownTags, undo.ResetQuery{Group: []byte(name)})
		response, err := request.RequestWith(ctx, client.Broker(int(group.Coordinator)))
		if err != nil {
			return err
		}
		answer := tagged.JSON[undo.Reset](tagged.LastReset, &response.UnknownTags)
		if answer == nil {
			refusal = errors.New("its coordinator is a Java broker or an earlier klamm, which remembers none")
			return nil
		}
		reset = *answer
		if err := kerr.ErrorForCode(reset.ErrorCode); kerr.IsRetriable(err) {
			return err
		}
		refusal = kerr.ErrorForCode(reset.ErrorCode)
		return nil
	})
	return group, reset, errors.Join(err, refusal)
}

// Print writes the table.
func (u UndoneSeek) Print(out io.Writer) {
	by := "an edit in ZooKeeper"
	if u.ResetBy != "" {
		by = "the client " + show.Text(u.ResetBy)
	}
	fmt.Fprintf(out, "The last reset was made %s ago, by %s.\n\n", show.Age(time.Since(u.ResetAt)), by)
	table := show.NewTable("TOPIC", "PARTITION", "RESET TO", "WAS", "NOW")
	for _, p := range u.Partitions {
		table.Row(p.Topic, p.Index, show.Known(p.ResetTo), show.Known(p.Was), show.Known(p.Now))
	}
	table.Write(out)
	if !u.Applied {
		fmt.Fprintln(out, "\nThis was a dry run. Nothing has changed.")
	}
}

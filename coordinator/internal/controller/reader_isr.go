package controller

import (
	"context"

	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// takeISRChanges returns the partitions whose leaders have posted a notice of writing their own ISR. It
// clears the notices before any state is read, so that what is read covers them all.
func (r *reader) takeISRChanges(ctx context.Context) (changed []znode.PartitionRequest, err error) {
	paths, removal, err := r.readNotices(ctx, znode.ISRChangesPath)
	if err != nil || len(paths) == 0 {
		return nil, err
	}
	nodes, err := r.getAll(ctx, paths)
	if err != nil {
		return nil, err
	}
	for i, node := range nodes {
		partitions, malformed := znode.DecodePartitionRequests(node.Data)
		if malformed != nil && node.Exists {
			r.reportMalformed(paths[i], malformed)
		}
		changed = append(changed, partitions...)
	}
	return changed, r.write(ctx, removal)
}

// readLeaderWrites reads the states of the notified partitions, and with all those of every partition whose notice may be yet to come.
func (r *reader) readLeaderWrites(ctx context.Context, planner *plan.Planner, o *plan.Observation, notified []znode.PartitionRequest, all bool) error {
	if all {
		notified = append(notified, planner.MayHaveLeaderWrites()...)
	}
	var known []znode.PartitionRequest
	var paths []string
	for _, p := range notified {
		if _, count := planner.Topic(p.Topic); p.Partition >= 0 && int(p.Partition) < count {
			known, paths = append(known, p), append(paths, znode.StatePath(p.Topic, p.Partition))
		}
	}
	if len(paths) == 0 {
		return nil
	}
	nodes, err := r.getAll(ctx, paths)
	for i, node := range nodes {
		if state, malformed := znode.DecodeState(node.Data, node.Stat.Version); malformed == nil {
			o.LeaderWrites = append(o.LeaderWrites, plan.ObservedState{Topic: known[i].Topic, Partition: known[i].Partition, State: state})
		}
	}
	return err
}

package plan

import (
	"maps"
	"slices"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// maxDropped keeps a topic's record of removed replicas well within a znode. Any beyond that are kept
// only in memory.
const maxDropped = 10_000

// markDropped records the leader epoch in which a replica was removed. Its StopReplica carries that
// epoch however late it is sent, so that the broker can recognise a log that it was assigned again
// later.
func (r *partition) markDropped(broker, leaderEpoch int32) {
	if r.droppedIn == nil {
		r.droppedIn = map[int32]int32{}
	}
	r.droppedIn[broker], r.droppedBeforeTakeover = leaderEpoch, difference(r.droppedBeforeTakeover, []int32{broker})
}

// inheritDropped takes over the replica deletions that an earlier controller began. The record may be
// older than the assignment and the state, so those take precedence.
func (t *topic) inheritDropped(record znode.Drops) {
	t.dropped = record
	for _, broker := range slices.Sorted(maps.Keys(record)) {
		for index, leaderEpoch := range record[broker] {
			r := t.partition(index)
			if r != nil && r.hasState && !slices.Contains(r.Replicas, broker) && !slices.Contains(r.state.ISR, broker) {
				r.pendingDeletion = union(r.pendingDeletion, []int32{broker})
				r.markDropped(broker, leaderEpoch)
				r.droppedBeforeTakeover = append(r.droppedBeforeTakeover, broker)
			}
		}
	}
}

// markDroppedDirty has the topic's record of removed replicas rewritten at the end of the step, if it changed.
func (p *Planner) markDroppedDirty(t *topic) {
	if !t.droppedDirty {
		t.droppedDirty = true
		p.step.droppedDirty = append(p.step.droppedDirty, t)
	}
}

func (p *Planner) writeDropped() {
	for _, t := range p.step.droppedDirty {
		t.droppedDirty = false
		if record := t.unconfirmedDrops(); p.topics[t.name] == t && !maps.EqualFunc(record, t.dropped, maps.Equal) {
			t.dropped = record
			p.step.Writes.Dropped = append(p.step.Writes.Dropped, DroppedWrite{t.name, znode.Dropped{TopicID: znode.FormatID(t.id), Brokers: record}})
		}
	}
}

func (t *topic) unconfirmedDrops() znode.Drops {
	record, count := znode.Drops{}, 0
	for _, r := range t.partitions {
		for _, broker := range r.pendingDeletion {
			if count == maxDropped || slices.Contains(r.Replicas, broker) {
				continue
			}
			if record[broker] == nil {
				record[broker] = map[int32]int32{}
			}
			record[broker][r.index] = r.droppedIn[broker]
			count++
		}
	}
	return record
}

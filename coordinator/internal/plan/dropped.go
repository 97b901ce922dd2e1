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
func (part *partition) markDropped(broker, leaderEpoch int32) {
	if part.droppedIn == nil {
		part.droppedIn = map[int32]int32{}
	}
	part.droppedIn[broker], part.droppedBeforeTakeover = leaderEpoch, difference(part.droppedBeforeTakeover, []int32{broker})
}

// inheritDropped takes over the replica deletions that an earlier controller began. The record may be
// older than the assignment and the state, so those take precedence.
func (t *topic) inheritDropped(record znode.Drops) {
	t.dropped = record
	for _, broker := range slices.Sorted(maps.Keys(record)) {
		for index, leaderEpoch := range record[broker] {
			part := t.partition(index)
			if part != nil && part.hasState && !slices.Contains(part.Replicas, broker) && !slices.Contains(part.state.ISR, broker) {
				part.pendingDeletion = union(part.pendingDeletion, []int32{broker})
				part.markDropped(broker, leaderEpoch)
				part.droppedBeforeTakeover = append(part.droppedBeforeTakeover, broker)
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
	for _, part := range t.partitions {
		for _, broker := range part.pendingDeletion {
			if count == maxDropped || slices.Contains(part.Replicas, broker) {
				continue
			}
			if record[broker] == nil {
				record[broker] = map[int32]int32{}
			}
			record[broker][part.index] = part.droppedIn[broker]
			count++
		}
	}
	return record
}

package plan

import (
	"maps"
	"slices"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// maxDropped keeps a topic's record well within a znode. Any more are known to this Planner alone.
const maxDropped = 10_000

// drop notes when a replica left. An order to delete it bears that epoch, however late it
// comes, so that a broker can tell a log which it was given afterwards.
func (r *partition) drop(broker, leaderEpoch int32) {
	if r.droppedIn == nil {
		r.droppedIn = map[int32]int32{}
	}
	r.droppedIn[broker], r.inherited = leaderEpoch, without(r.inherited, []int32{broker})
}

// inheritDropped takes over the deletions that an earlier controller ordered.
// The record may be older than the assignment and the state, so those overrule it.
func (t *topic) inheritDropped(record znode.Drops) {
	t.dropped = record
	for _, broker := range slices.Sorted(maps.Keys(record)) {
		for index, leaderEpoch := range record[broker] {
			r := t.partition(index)
			if r != nil && r.started && !slices.Contains(r.Replicas, broker) && !slices.Contains(r.state.ISR, broker) {
				r.doomed = union(r.doomed, []int32{broker})
				r.drop(broker, leaderEpoch)
				r.inherited = append(r.inherited, broker)
			}
		}
	}
}

// reviewDropped has the topic's record brought up to date at the end of the step.
func (p *Planner) reviewDropped(t *topic) {
	if !t.inReview {
		t.inReview = true
		p.step.inReview = append(p.step.inReview, t)
	}
}

func (p *Planner) recordDropped() {
	for _, t := range p.step.inReview {
		t.inReview = false
		if record := t.unconfirmedDrops(); p.topics[t.name] == t && !maps.EqualFunc(record, t.dropped, maps.Equal) {
			t.dropped = record
			p.step.Writes.Dropped = append(p.step.Writes.Dropped, DroppedWrite{t.name, znode.Dropped{TopicID: znode.FormatID(t.id), Brokers: record}})
		}
	}
}

func (t *topic) unconfirmedDrops() znode.Drops {
	record, count := znode.Drops{}, 0
	for _, r := range t.partitions {
		for _, broker := range r.doomed {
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

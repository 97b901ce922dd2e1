package plan

import (
	"maps"
	"slices"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// maxDropped keeps a topic's record well within a znode. Any more are known to this Planner alone.
const maxDropped = 20_000

// inheritDropped takes over the deletions that an earlier controller ordered.
// The record may be older than the assignment and the state, so those overrule it.
func (t *topic) inheritDropped(record map[int32][]int32) {
	t.dropped = record
	for _, broker := range slices.Sorted(maps.Keys(record)) {
		for _, index := range record[broker] {
			r := t.partition(index)
			if r != nil && r.started && !slices.Contains(r.Replicas, broker) && !slices.Contains(r.state.ISR, broker) {
				r.doomed = union(r.doomed, []int32{broker})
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
		if record := t.unconfirmedDrops(); p.topics[t.name] == t && !maps.EqualFunc(record, t.dropped, slices.Equal) {
			t.dropped = record
			p.step.Writes.Dropped = append(p.step.Writes.Dropped, DroppedWrite{t.name, znode.Dropped{TopicID: znode.FormatID(t.id), Brokers: record}})
		}
	}
}

func (t *topic) unconfirmedDrops() map[int32][]int32 {
	record, count := map[int32][]int32{}, 0
	for _, r := range t.partitions {
		for _, broker := range r.doomed {
			if count < maxDropped && !slices.Contains(r.Replicas, broker) {
				record[broker] = append(record[broker], r.index)
				count++
			}
		}
	}
	return record
}

package plan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/rewind"
)

// step gathers what one call has changed, for finish to turn into Effects.
type step struct {
	Effects
	changed      []*partition
	reassigned   []*topic
	withdrawn    []*topic
	droppedDirty []*topic
	// lostWrites brokers may hold less than they did.
	lostWrites []int32
	// needFullState lists the brokers that are sent the full state, not only the changes.
	needFullState                 []int32
	brokersChanged, brokerArrived bool
	retry                         bool
	// reviewInventories is set if the set of inventories that are needed may have changed.
	reviewInventories bool
	rewindChanged     bool
	// truncations are by broker.
	truncations map[int32][]rewind.Truncation
	// competingIDs caches the id that each topic's logs favour.
	competingIDs map[*topic][16]byte
}

// pendingUpdates says which requests must cover a partition at the end of the step.
type pendingUpdates struct {
	queued bool
	// metadata queues UpdateMetadata for every broker, and leaderAndISR queues LeaderAndIsr for the replicas.
	metadata, leaderAndISR, created       bool
	formerLeaders, added, stopped, probed []int32
}

// pendingFor adds a partition to the step's changes and returns its pending updates.
func (p *Planner) pendingFor(r *partition) *pendingUpdates {
	if !r.pending.queued {
		r.pending.queued = true
		p.step.changed = append(p.step.changed, r)
	}
	return &r.pending
}

// finish ends a step and returns its writes and messages.
func (p *Planner) finish(now time.Time) Effects {
	for _, t := range p.step.reassigned {
		p.step.Writes.Topics = append(p.step.Writes.Topics, t.describe())
		t.version++
	}
	p.writeDropped()
	p.pruneReassignment()
	if p.step.retry && p.retryAt.IsZero() {
		p.retryAt = now.Add(retryInterval)
	}
	if p.step.rewindChanged {
		p.step.Writes.Rewind = &Rewind{p.rewind.Record, p.rewind.Version}
		p.rewind.Version++
	}
	p.sendUpdates()
	p.requestInventories()
	for _, r := range p.step.changed {
		r.pending = pendingUpdates{}
	}
	effects := p.step.Effects
	p.step = step{}
	return effects
}

func (p *Planner) sendUpdates() {
	changed := p.step.changed
	if len(changed)+len(p.step.needFullState)+len(p.step.withdrawn) == 0 && !p.step.brokersChanged {
		return
	}
	slices.SortFunc(changed, func(a, b *partition) int {
		return cmp.Or(cmp.Compare(a.topic.name, b.topic.name), cmp.Compare(a.index, b.index))
	})
	live := p.describeBrokers()
	changes := updateSet{partitions: changed}
	changes.metadata = p.describeTopics(changes)
	everything := updateSet{full: true}
	if len(p.step.needFullState) > 0 {
		everything.partitions = slices.Collect(p.partitions())
		everything.metadata = p.describeTopics(everything)
	}
	for _, id := range slices.Sorted(maps.Keys(p.brokers)) {
		b, l := p.brokers[id], changes
		if p.owesInventory(b) {
			continue // it is told everything once that is in
		}
		if slices.Contains(p.step.needFullState, id) {
			l = everything
		}
		p.sendWithdrawn(b, live)
		// A broker can follow only a leader that is in its metadata, so new brokers are announced first.
		// Otherwise leaders learn of their role before clients do.
		if l.full || p.step.brokerArrived {
			p.sendUpdateMetadata(b, l, live)
			p.sendLeaderAndISR(b, l)
		} else {
			p.sendLeaderAndISR(b, l)
			p.sendUpdateMetadata(b, l, live)
		}
		p.sendStopReplica(b, l)
		p.sendProbes(b)
	}
}

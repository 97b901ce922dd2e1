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
	vanished     []*topic
	deleted      []*topic
	droppedDirty []*topic
	// brokersWithLostWrites have restarted, and may have lost unsynced writes.
	brokersWithLostWrites []int32
	// needFullState lists the brokers that are sent the full state, not only the changes.
	needFullState                 []int32
	brokersChanged, brokerArrived bool
	scheduleElectionRetry         bool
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
func (p *Planner) pendingFor(part *partition) *pendingUpdates {
	if !part.pending.queued {
		part.pending.queued = true
		p.step.changed = append(p.step.changed, part)
	}
	return &part.pending
}

// finish ends a step and returns its writes and messages.
func (p *Planner) finish(now time.Time) Effects {
	for _, t := range p.step.reassigned {
		p.step.Writes.Topics = append(p.step.Writes.Topics, t.toZnode())
		t.version++
	}
	p.writeDropped()
	p.deleteHandledLosses()
	p.pruneReassignment()
	if p.step.scheduleElectionRetry && p.retryAt.IsZero() {
		p.retryAt = now.Add(retryInterval)
	}
	if p.step.rewindChanged {
		p.step.Writes.Rewind = &Rewind{p.rewind.Record, p.rewind.Version}
		p.rewind.Version++
	}
	p.queueUpdates()
	p.requestInventories()
	for _, part := range p.step.changed {
		part.pending = pendingUpdates{}
	}
	effects := p.step.Effects
	p.step = step{}
	return effects
}

func comparePartitions(a, b *partition) int {
	return cmp.Or(cmp.Compare(a.topic.name, b.topic.name), cmp.Compare(a.index, b.index))
}

func (p *Planner) queueUpdates() {
	changed := p.step.changed
	if len(changed)+len(p.step.needFullState)+len(p.step.vanished) == 0 && !p.step.brokersChanged {
		return
	}
	slices.SortFunc(changed, comparePartitions)
	live := p.liveBrokers()
	changes := updateSet{partitions: changed}
	changes.metadata = p.topicStates(changes)
	everything := updateSet{full: true}
	if len(p.step.needFullState) > 0 {
		everything.partitions = slices.Collect(p.partitions())
		everything.metadata = p.topicStates(everything)
	}
	for _, id := range slices.Sorted(maps.Keys(p.brokers)) {
		b, updates := p.brokers[id], changes
		if p.mustReportLogs(b) {
			continue // it gets the full state after it has reported its logs
		}
		if slices.Contains(p.step.needFullState, id) {
			updates = everything
		}
		p.queueVanishedTopics(b, live)
		// A broker can follow only a leader that is in its metadata, so new brokers are announced first.
		// Otherwise leaders learn of their role before clients do.
		if updates.full || p.step.brokerArrived {
			p.queueUpdateMetadata(b, updates, live)
			p.queueLeaderAndISR(b, updates)
		} else {
			p.queueLeaderAndISR(b, updates)
			p.queueUpdateMetadata(b, updates, live)
		}
		p.repeatDeletions(b, updates, live)
		p.queueStopReplica(b, updates)
		p.queueLogEndQueries(b)
	}
}

package plan

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
)

// After a rewind, ZooKeeper's leaders, ISRs and even topics cannot be trusted. Every partition loses
// its leader and ISR, and its leader epoch jumps to the new generation. A broker gets no state until it
// has reported its logs. Topics and partitions that exist only in the logs are written back, and each
// partition then goes to its most complete log. A later controller can resume at any point from
// ZooKeeper and fresh inventories.

// observeRewind drops deletions, reassignments and elections from the observation while a rewind is
// pending, since they may be old ones.
func (p *Planner) observeRewind(o Observation) Observation {
	if o.Rewind != nil {
		p.rewind = *o.Rewind
	}
	if !p.rewind.Pending {
		return o
	}
	for _, name := range o.Deletions {
		p.warn("the request to delete %s is dropped, since it could delete a newer topic of that name", name)
	}
	p.step.Writes.RefusedDeletions = append(p.step.Writes.RefusedDeletions, o.Deletions...)
	if o.Reassignment != nil {
		o.Reassignment = &Reassignment{Version: o.Reassignment.Version}
	}
	o.Deletions, o.PreferredElection = nil, nil
	return o
}

func (p *Planner) beginRecovery(now time.Time) {
	p.warn("ZooKeeper has gone back in time (%s); each partition is offline until its replicas have reported their logs", p.rewind.Reason)
	for part := range p.partitions() {
		p.rewind.Expected = union(p.rewind.Expected, part.Replicas)
		if !part.state.Restored || part.state.LeaderEpoch < p.rewind.Generation {
			p.resetLeadership(now, part, part.state.Searching)
		}
	}
	for _, waiting := range p.unidentified {
		waiting.rewound, waiting.deleting = true, false
	}
	p.rewind.Pending, p.step.rewindChanged = false, true
}

// resetLeadership clears a partition's leader and ISR, so that it waits for its most complete log. With
// searching, it waits for every broker's inventory and not only its replicas'.
func (p *Planner) resetLeadership(now time.Time, part *partition, searching bool) {
	if part.unreadable || p.writeDenied(part.topic, part.index) {
		return
	}
	if !part.hasState {
		part.hasState, part.state.PartitionEpoch = true, -1
	}
	epoch := max(p.rewind.Generation, part.state.LeaderEpoch+1)
	if clock := rewind.Ticks(now); clock <= rewind.MaxEpoch {
		epoch = max(epoch, int32(clock))
	}
	part.logEndPoll = nil
	p.pendingFor(part).leaderAndISR = true
	p.writeState(part, znode.State{Leader: znode.NoLeader, LeaderEpoch: epoch, Restored: true, Searching: searching})
}

// recordFirstInventory saves what only a broker's first inventory after a rewind shows. The next
// request that the broker accepts overwrites what it remembers.
func (p *Planner) recordFirstInventory(broker int32, answer rewind.Inventory) {
	record := &p.rewind.Record
	if answer.BrokersAhead && !record.Remembered { // the others have been drained since, and may be gone for good
		record.Expected, record.Remembered = record.Reported, true
	}
	record.Reported = union(record.Reported, []int32{broker})
	if answer.BrokersAhead || !record.Remembered {
		record.Expected = union(record.Expected, difference(answer.Brokers, record.Unheard))
	}
	for _, l := range answer.Logs {
		if t := p.topics[l.Topic]; t != nil && !(reportedLog{Log: l}).belongsTo(t.id) && !p.awaitsElection(t) {
			p.warn("broker %d holds %s-%d of another topic of that name than the one in use; it is kept, but not served", broker, l.Topic, l.Partition)
			record.SetAside, record.Dismissed = true, false
		}
	}
	if answer.Ahead {
		record.Ahead = union(record.Ahead, []int32{broker})
	}
	for _, name := range answer.Reverted {
		if t := p.topics[name]; t != nil && !t.deleting {
			p.warn("ZooKeeper has forgotten a change to the retention or compaction of %s, which now has neither; give it its settings again", name)
			p.disableCleanup(name)
		}
	}
	p.step.rewindChanged = true
	p.resendFullState(broker)
}

func (p *Planner) disableCleanup(name string) {
	p.step.Writes.KeepAll = append(p.step.Writes.KeepAll, name)
	if !rewind.IsInternal(name) {
		p.rewind.AddTopic(name)
		p.step.rewindChanged = true
	}
}

// stopExpectingNonReporters stops waiting for live brokers that cannot report an inventory.
func (p *Planner) stopExpectingNonReporters() {
	expected := filter(p.rewind.Expected, func(id int32) bool { return p.brokers[id] == nil || p.brokers[id].ReportsInventory })
	if len(expected) < len(p.rewind.Expected) {
		p.rewind.Unheard = union(p.rewind.Unheard, difference(p.rewind.Expected, expected))
		p.rewind.Expected, p.step.rewindChanged = expected, true
	}
}

// mayExistInUnreportedLogs reports whether a new partition must wait, because a broker may yet report a
// log of that name.
func (p *Planner) mayExistInUnreportedLogs(part *partition) bool {
	return len(p.rewind.Awaited()) > 0 ||
		slices.ContainsFunc(part.Replicas, func(id int32) bool { return p.brokers[id] != nil && p.mustReportLogs(p.brokers[id]) })
}

// drained reports whether a broker is down, and was last known to have no replicas, whatever ZooKeeper says.
func (p *Planner) drained(broker int32) bool {
	return p.rewind.Remembered && p.brokers[broker] == nil && !slices.Contains(p.rewind.Expected, broker) &&
		!slices.Contains(p.rewind.Reported, broker) && !slices.Contains(p.rewind.Unheard, broker)
}

// electsByInventory reports whether the partition's leader is to be chosen from inventories. If a
// replica's broker cannot report one, electMostComplete polls the replicas instead.
func (p *Planner) electsByInventory(part *partition) bool {
	return part.active() && part.state.Restored && p.rewind.Generation > 0 &&
		!slices.ContainsFunc(part.Replicas, func(id int32) bool { return p.brokers[id] != nil && !p.brokers[id].ReportsInventory })
}

// recovering reports whether any partition has yet to be elected after a rewind.
func (p *Planner) recovering() bool {
	if p.rewind.Generation > 0 {
		for part := range p.partitions() {
			if part.active() && part.state.Restored {
				return true
			}
		}
	}
	return false
}

// ZooKeeperPosition returns the position for requests whose writes are part of h.
func (p *Planner) ZooKeeperPosition(h rewind.History) rewind.ZooKeeperPosition {
	return rewind.ZooKeeperPosition{Generation: p.rewind.Generation, History: h.Recent()}
}

// Stamp adds the ZooKeeperPosition to messages. Call it once their writes are committed and part of h.
func (p *Planner) Stamp(messages []Message, h rewind.History) {
	for _, m := range messages {
		if b := p.brokers[m.Broker]; b == nil || !b.ReportsInventory {
			continue
		}
		origin := p.ZooKeeperPosition(h)
		switch request := m.Request.(type) {
		case *kmsg.LeaderAndISRRequest:
			if len(request.TopicStates) == 0 {
				origin.History = h // an inventory query carries the whole history, so a late broker can tell what was lost
			}
			rewind.SetPosition(&request.UnknownTags, origin)
		case *kmsg.UpdateMetadataRequest:
			rewind.SetPosition(&request.UnknownTags, origin)
		case *kmsg.StopReplicaRequest:
			rewind.SetPosition(&request.UnknownTags, origin)
		}
	}
}

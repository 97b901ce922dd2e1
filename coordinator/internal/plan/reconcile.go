package plan

import (
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// updateOptions tell reconcile what it cannot see in the current state.
type updateOptions struct {
	// bounced brokers have registered again. They leave the ISR unless no other member is eligible.
	bounced []int32
	// bumpEpoch raises the leader epoch even if nothing else changes.
	bumpEpoch bool
	// unclean is set for an operator's unclean election, which waits for no replica.
	unclean bool
}

// updateLeaderAndISR brings a partition's leader and ISR in line with its assignment and the live brokers.
//
// Brokers that may have lost writes leave the ISR first. If some remaining members are eligible, the
// ISR shrinks to those, and a leader that is not among them, or is in maintenance, is replaced as
// chooseLeader says. If none is, the partition goes offline with its ISR unchanged, unless unclean election is
// allowed. If the ISR is empty, the replicas' logs are compared instead.
func (p *Planner) updateLeaderAndISR(part *partition, options updateOptions) {
	if part.unreadable || part.topic.deleting || p.writeDenied(part.topic, part.index) {
		return
	}
	if !part.hasState {
		p.initializeState(part)
		return
	}
	next := part.state
	if len(part.Replicas) > 1 { // a single replica stays in the ISR even if it lost writes
		next.ISR = difference(next.ISR, p.step.brokersWithLostWrites)
	}
	if next.IncompleteLeader != nil && slices.Contains(p.step.brokersWithLostWrites, *next.IncompleteLeader) {
		next.IncompleteLeader = nil
	}
	candidatesInISR := p.eligible(part, next.ISR)
	if notBounced := difference(candidatesInISR, options.bounced); len(notBounced) > 0 {
		candidatesInISR = notBounced
	}
	// A new leader epoch also fences any pending AlterPartition that would add a broker based on its log
	// before the loss.
	bumpEpoch := options.bumpEpoch || overlaps(part.Replicas, p.step.brokersWithLostWrites) || slices.Contains(options.bounced, next.Leader)
	if len(candidatesInISR) > 0 {
		completed := p.maybeCompleteReassignment(part, candidatesInISR)
		if completed {
			candidatesInISR, bumpEpoch = intersection(candidatesInISR, part.Replicas), true
		}
	}
	switch {
	case len(candidatesInISR) > 0:
		next.ISR, next.Leader = candidatesInISR, p.chooseLeader(part, candidatesInISR, next.Leader)
	case slices.Contains(next.ISR, next.Leader) && p.online(part, next.Leader):
		next.ISR = []int32{next.Leader} // it is shutting down, but nobody can take over
	default:
		// The ISR stays as it is: whichever member returns first has everything.
		next.Leader = znode.NoLeader
		if len(next.ISR) > 0 {
			next = p.electUnclean(part, next, options.unclean)
		}
	}
	if bumpEpoch || next.Leader != part.state.Leader || !slices.Equal(next.ISR, part.state.ISR) {
		if len(next.ISR) == 0 && len(part.state.ISR) > 0 {
			p.warn("the last in-sync replica of %s, %v, may have lost writes; the partition is offline until all of %v have reported their logs",
				part, part.state.ISR, part.Replicas)
		}
		p.beginLeaderEpoch(part, next)
	}
	if p.electsByInventory(part) {
		p.electAfterRewind(part, options.unclean)
	} else if len(part.state.ISR) == 0 {
		p.electMostComplete(part, options.unclean)
	}
}

// initializeState gives a new partition its first leader and ISR.
func (p *Planner) initializeState(part *partition) {
	isr := p.eligible(part, part.Replicas)
	if len(isr) == 0 || p.mayExistInUnreportedLogs(part) {
		return
	}
	part.hasState = true
	part.state.PartitionEpoch = -1
	p.writeState(part, znode.State{Leader: p.chooseLeader(part, isr, znode.NoLeader), ISR: isr})
	pending := p.pendingFor(part)
	pending.leaderAndISR, pending.created = true, true
}

// electUnclean picks a leader from outside the ISR if that is allowed, and marks it as recovering (KIP-704).
func (p *Planner) electUnclean(part *partition, state znode.State, forced bool) znode.State {
	candidates := p.eligible(part, part.Replicas)
	if len(candidates) == 0 {
		return state
	}
	if !forced && !p.config.UncleanElection(part.topic.name) {
		p.step.scheduleElectionRetry = true // the setting is dynamic
		return state
	}
	p.warn("unclean election: broker %d leads %s although only %v were in sync; acknowledged writes may be lost", candidates[0], part, state.ISR)
	p.step.UncleanElections++
	state.Leader, state.ISR, state.Recovering = candidates[0], []int32{candidates[0]}, true
	return state
}

// beginLeaderEpoch writes a state that the controller decided, and queues LeaderAndIsr. It always
// raises the leader epoch, because brokers ignore a state that does not.
func (p *Planner) beginLeaderEpoch(part *partition, next znode.State) {
	next.LeaderEpoch = part.state.LeaderEpoch + 1
	if next.Leader != part.state.Leader && next.Leader != znode.NoLeader {
		part.electedInEpoch, next.IncompleteLeaderEpoch, next.IncompleteLeader = next.LeaderEpoch, 0, nil
		if next.Recovering {
			next.UncleanEpoch = next.LeaderEpoch
		}
	}
	pending := p.pendingFor(part)
	pending.leaderAndISR = true
	pending.formerLeaders = append(pending.formerLeaders, part.state.Leader)
	part.logEndPoll, part.unreachableReports = nil, nil
	p.writeState(part, next)
}

// writeState queues the write of a partition's state znode under the next partition epoch, and an UpdateMetadata.
func (p *Planner) writeState(part *partition, next znode.State) {
	next.ControllerEpoch, next.PartitionEpoch = p.config.ControllerEpoch, part.state.PartitionEpoch+1
	next.LastISRMembers = p.lastISRMembers(part, next)
	next.UnverifiedSinceRewind = intersection(difference(next.UnverifiedSinceRewind, next.ISR), part.Replicas)
	if len(next.UnverifiedSinceRewind) == 0 {
		next.UnverifiedSinceRewind = nil
	}
	if len(difference(part.Replicas, next.ISR)) == 0 {
		next.UncleanEpoch = 0
	}
	p.step.Writes.States = append(p.step.Writes.States, StateWrite{part.topic.name, part.index, next, part.state.LastISRMembers.Exist()})
	p.lastISRBytes -= part.lastISRBytes()
	part.state = next
	p.lastISRBytes += part.lastISRBytes()
	p.pendingFor(part).metadata = true
}

// electPreferred hands leadership to the first replica if it is in sync and not in maintenance, and reports
// whether that one now leads.
func (p *Planner) electPreferred(part *partition) bool {
	preferred := part.Replicas[0]
	if part.state.Leader != preferred && slices.Contains(p.eligible(part, part.state.ISR), preferred) &&
		!slices.Contains(p.maintenance, preferred) && !p.writeDenied(part.topic, part.index) {
		next := part.state
		next.Leader = preferred
		p.beginLeaderEpoch(part, next)
	}
	return part.state.Leader == preferred
}

// autoLeaderRebalance runs preferred elections for each stable broker whose leader imbalance is above
// leader.imbalance.per.broker.percentage.
func (p *Planner) autoLeaderRebalance(now time.Time) {
	share, notLeading := map[int32]int{}, map[int32]int{}
	for part := range p.partitions() {
		if part.active() {
			share[part.Replicas[0]]++
			if part.state.Leader != part.Replicas[0] {
				notLeading[part.Replicas[0]]++
			}
		}
	}
	for part := range p.partitions() {
		if id := part.Replicas[0]; part.active() && !part.Reassigning() && p.isStable(now, id) && notLeading[id]*100 > share[id]*p.config.ImbalancePercent {
			p.electPreferred(part)
		}
	}
}

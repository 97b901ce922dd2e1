package plan

import (
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// reconcileOptions tell reconcile what it cannot see in the current state.
type reconcileOptions struct {
	// bounced brokers have registered again. They leave the ISR unless no other member is eligible.
	bounced []int32
	// bumpEpoch raises the leader epoch even if nothing else changes.
	bumpEpoch bool
	// unclean is set for an operator's unclean election, which waits for no replica.
	unclean bool
}

// reconcile brings a partition's leader and ISR in line with its assignment and the live brokers.
//
// Brokers that may have lost writes leave the ISR first. If some remaining members are eligible, the
// ISR shrinks to those, and a leader that is not among them is replaced by the first in assignment
// order. If none is, the partition goes offline with its ISR unchanged, unless unclean election is
// allowed. If the ISR is empty, the replicas' logs are compared instead.
func (p *Planner) reconcile(r *partition, options reconcileOptions) {
	if r.unreadable || r.topic.deleting || p.writeDenied(r.topic, r.index) {
		return
	}
	if !r.hasState {
		p.initializeState(r)
		return
	}
	next := r.state
	if len(r.Replicas) > 1 { // a lone replica is the best there is, whatever it lost
		next.ISR = difference(next.ISR, p.step.lostWrites)
	}
	candidatesInISR := p.eligible(r, next.ISR)
	if steady := difference(candidatesInISR, options.bounced); len(steady) > 0 {
		candidatesInISR = steady
	}
	// A new leader epoch also fences any pending AlterPartition that would add a broker based on its log
	// before the loss.
	bumpEpoch := options.bumpEpoch || overlaps(r.Replicas, p.step.lostWrites) || slices.Contains(options.bounced, next.Leader)
	if len(candidatesInISR) > 0 && p.completeReassignment(r, candidatesInISR) {
		candidatesInISR, bumpEpoch = intersection(candidatesInISR, r.Replicas), true
	}
	switch {
	case len(candidatesInISR) > 0:
		next.ISR = candidatesInISR
		if !slices.Contains(candidatesInISR, next.Leader) {
			next.Leader = intersection(r.Replicas, candidatesInISR)[0]
		}
	case slices.Contains(next.ISR, next.Leader) && p.online(r, next.Leader):
		next.ISR = []int32{next.Leader} // it is shutting down, but nobody can take over
	default:
		// The ISR stays as it is: whichever member returns first has everything.
		next.Leader = znode.NoLeader
		if len(next.ISR) > 0 {
			next = p.electUnclean(r, next, options.unclean)
		}
	}
	if bumpEpoch || next.Leader != r.state.Leader || !slices.Equal(next.ISR, r.state.ISR) {
		if len(next.ISR) == 0 && len(r.state.ISR) > 0 {
			p.warn("the last in-sync replica of %s, %v, may have lost writes; the partition is offline until all of %v have reported their logs",
				r, r.state.ISR, r.Replicas)
		}
		p.beginLeaderEpoch(r, next)
	}
	if p.electsByInventory(r) {
		p.electAfterRewind(r, options.unclean)
	} else if len(r.state.ISR) == 0 {
		p.electMostComplete(r, options.unclean)
	}
}

// initializeState gives a new partition its first leader and ISR.
func (p *Planner) initializeState(r *partition) {
	isr := p.eligible(r, r.Replicas)
	if len(isr) == 0 || p.mayExistInUnreportedLogs(r) {
		return
	}
	r.hasState = true
	r.state.PartitionEpoch = -1
	p.writeState(r, znode.State{Leader: isr[0], ISR: isr})
	pending := p.pendingFor(r)
	pending.leaderAndISR, pending.created = true, true
}

// electUnclean picks a leader from outside the ISR if that is allowed, and marks it as recovering (KIP-704).
func (p *Planner) electUnclean(r *partition, state znode.State, forced bool) znode.State {
	candidates := p.eligible(r, r.Replicas)
	if len(candidates) == 0 {
		return state
	}
	if !forced && !p.config.UncleanElection(r.topic.name) {
		p.step.retry = true // the setting is dynamic
		return state
	}
	p.warn("unclean election: broker %d leads %s although only %v were in sync; acknowledged writes may be lost", candidates[0], r, state.ISR)
	p.step.UncleanElections++
	state.Leader, state.ISR, state.Recovering = candidates[0], []int32{candidates[0]}, true
	return state
}

// beginLeaderEpoch writes a state that the controller decided, and queues LeaderAndIsr. It always
// raises the leader epoch, because brokers ignore a state that does not.
func (p *Planner) beginLeaderEpoch(r *partition, next znode.State) {
	next.LeaderEpoch = r.state.LeaderEpoch + 1
	if next.Leader != r.state.Leader && next.Leader != znode.NoLeader {
		r.electedInEpoch, next.DeposedEpoch = next.LeaderEpoch, 0
		if next.Recovering {
			next.UncleanEpoch = next.LeaderEpoch
		}
	}
	pending := p.pendingFor(r)
	pending.leaderAndISR = true
	pending.formerLeaders = append(pending.formerLeaders, r.state.Leader)
	r.logEndPoll, r.unreachableReports = nil, nil
	p.writeState(r, next)
}

// writeState queues the write of a partition's state znode under the next partition epoch, and an UpdateMetadata.
func (p *Planner) writeState(r *partition, next znode.State) {
	next.ControllerEpoch, next.PartitionEpoch = p.config.ControllerEpoch, r.state.PartitionEpoch+1
	next.LastISRMembers = p.lastISRMembers(r, next)
	next.Unchecked = intersection(difference(next.Unchecked, next.ISR), r.Replicas)
	if len(next.Unchecked) == 0 {
		next.Unchecked = nil
	}
	if len(difference(r.Replicas, next.ISR)) == 0 {
		next.UncleanEpoch = 0
	}
	p.step.Writes.States = append(p.step.Writes.States, StateWrite{r.topic.name, r.index, next, r.state.LastISRMembers.Exist()})
	p.lastISRBytes -= r.lastISRBytes()
	r.state = next
	p.lastISRBytes += r.lastISRBytes()
	p.pendingFor(r).metadata = true
}

// electPreferred hands leadership to the first replica if it is in sync, and reports whether that one now leads.
func (p *Planner) electPreferred(r *partition) bool {
	preferred := r.Replicas[0]
	if r.state.Leader != preferred && slices.Contains(p.eligible(r, r.state.ISR), preferred) && !p.writeDenied(r.topic, r.index) {
		next := r.state
		next.Leader = preferred
		p.beginLeaderEpoch(r, next)
	}
	return r.state.Leader == preferred
}

// rebalance runs preferred elections for each stable broker whose leader imbalance is above
// leader.imbalance.per.broker.percentage.
func (p *Planner) rebalance(now time.Time) {
	share, notLeading := map[int32]int{}, map[int32]int{}
	for r := range p.partitions() {
		if r.active() {
			share[r.Replicas[0]]++
			if r.state.Leader != r.Replicas[0] {
				notLeading[r.Replicas[0]]++
			}
		}
	}
	for r := range p.partitions() {
		if id := r.Replicas[0]; r.active() && !r.Reassigning() && p.isStable(now, id) && notLeading[id]*100 > share[id]*p.config.ImbalancePercent {
			p.electPreferred(r)
		}
	}
}

package plan

import (
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// cause is what reconcile cannot read from the present state.
type cause struct {
	// bounced brokers registered anew.
	bounced []int32
	// fence raises the leader epoch even if nothing else changes.
	fence bool
	// unclean is an operator's order to elect whatever is there, now.
	unclean bool
}

// reconcile gives a partition the leader and ISR that its assignment and the live brokers call for.
func (p *Planner) reconcile(r *partition, why cause) {
	if r.unreadable || r.topic.deleting || p.locked(r.topic, r.index) {
		return
	}
	if !r.started {
		p.start(r)
		return
	}
	next := r.state
	if len(r.Replicas) > 1 { // a lone replica is the best there is, whatever it lost
		next.ISR = without(next.ISR, p.step.lost)
	}
	fit := p.eligible(r, next.ISR)
	if steady := without(fit, why.bounced); len(steady) > 0 {
		fit = steady
	}
	// The new epoch also voids any proposal to add a broker on the strength of what it held before its loss.
	fence := why.fence || overlap(r.Replicas, p.step.lost) || slices.Contains(why.bounced, next.Leader)
	if len(fit) > 0 && p.completeReassignment(r, fit) {
		fit, fence = within(fit, r.Replicas), true
	}
	switch {
	case len(fit) > 0:
		next.ISR = fit
		if !slices.Contains(fit, next.Leader) {
			next.Leader = within(r.Replicas, fit)[0]
		}
	case slices.Contains(next.ISR, next.Leader) && p.online(r, next.Leader):
		next.ISR = []int32{next.Leader} // it is shutting down, but nobody can take over
	default:
		// The ISR stays as it is: whichever member returns first has everything.
		next.Leader = znode.NoLeader
		if len(next.ISR) > 0 {
			next = p.electUnclean(r, next, why.unclean)
		}
	}
	if fence || next.Leader != r.state.Leader || !slices.Equal(next.ISR, r.state.ISR) {
		if len(next.ISR) == 0 && len(r.state.ISR) > 0 {
			p.warn("the last in-sync replica of %s, %v, may have lost writes; the partition is offline until all of %v have shown their logs",
				r, r.state.ISR, r.Replicas)
		}
		p.appoint(r, next)
	}
	if p.electsByInventory(r) {
		p.electAfterRewind(r, why.unclean)
	} else if len(r.state.ISR) == 0 {
		p.electMostComplete(r, why.unclean)
	}
}

func (p *Planner) start(r *partition) {
	isr := p.eligible(r, r.Replicas)
	if len(isr) == 0 || p.mayBeForgotten(r) {
		return
	}
	r.started = true
	r.state.PartitionEpoch = -1
	p.record(r, znode.State{Leader: isr[0], ISR: isr})
	news := p.note(r)
	news.leadership, news.created = true, true
}

func (p *Planner) electUnclean(r *partition, state znode.State, ordered bool) znode.State {
	candidates := p.eligible(r, r.Replicas)
	if len(candidates) == 0 {
		return state
	}
	if !ordered && !p.config.UncleanElection(r.topic.name) {
		p.step.retry = true // the setting is dynamic
		return state
	}
	p.warn("unclean election: broker %d leads %s although only %v were in sync; acknowledged writes may be lost", candidates[0], r, state.ISR)
	p.step.UncleanElections++
	state.Leader, state.ISR, state.Recovering = candidates[0], []int32{candidates[0]}, true
	return state
}

// appoint makes a change of the controller's own. Brokers heed one only under a higher leader epoch.
func (p *Planner) appoint(r *partition, next znode.State) {
	next.LeaderEpoch = r.state.LeaderEpoch + 1
	if next.Leader != r.state.Leader && next.Leader != znode.NoLeader {
		r.ledSince, next.DeposedEpoch = next.LeaderEpoch, 0
		if next.Recovering {
			next.UncleanEpoch = next.LeaderEpoch
		}
	}
	news := p.note(r)
	news.leadership = true
	news.formerLeaders = append(news.formerLeaders, r.state.Leader)
	r.inquiry, r.complaints = nil, nil
	p.record(r, next)
}

func (p *Planner) record(r *partition, next znode.State) {
	next.ControllerEpoch, next.PartitionEpoch = p.config.ControllerEpoch, r.state.PartitionEpoch+1
	next.Witnesses = p.witnesses(r, next)
	if next.Unchecked = within(without(next.Unchecked, next.ISR), r.Replicas); len(next.Unchecked) == 0 {
		next.Unchecked = nil
	}
	if len(without(r.Replicas, next.ISR)) == 0 {
		next.UncleanEpoch = 0
	}
	p.step.Writes.States = append(p.step.Writes.States, StateWrite{r.topic.name, r.index, next, r.state.Witnesses.Exist()})
	p.witnessBytes -= r.witnessBytes()
	r.state = next
	p.witnessBytes += r.witnessBytes()
	p.note(r).metadata = true
}

// electPreferred hands leadership to the first replica if it is in sync, and reports whether that one now leads.
func (p *Planner) electPreferred(r *partition) bool {
	preferred := r.Replicas[0]
	if r.state.Leader != preferred && slices.Contains(p.eligible(r, r.state.ISR), preferred) && !p.locked(r.topic, r.index) {
		next := r.state
		next.Leader = preferred
		p.appoint(r, next)
	}
	return r.state.Leader == preferred
}

// rebalance returns leadership to each steady broker that has lost too much of its share.
func (p *Planner) rebalance(now time.Time) {
	share, astray := map[int32]int{}, map[int32]int{}
	for r := range p.partitions() {
		if r.active() {
			share[r.Replicas[0]]++
			if r.state.Leader != r.Replicas[0] {
				astray[r.Replicas[0]]++
			}
		}
	}
	for r := range p.partitions() {
		if id := r.Replicas[0]; r.active() && !r.Reassigning() && p.isSteady(now, id) && astray[id]*100 > share[id]*p.config.ImbalancePercent {
			p.electPreferred(r)
		}
	}
}

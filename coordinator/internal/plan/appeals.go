package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/appeal"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

func (p *Planner) hear(now time.Time, broker int32, a appeal.Appeal) appeal.Ruling {
	r := p.topicsByID[a.TopicID].partition(a.Partition)
	switch {
	case r == nil, !r.active(), p.locked(r.topic, r.index), !slices.Contains(r.Replicas, broker),
		a.LeaderEpoch != r.state.LeaderEpoch, r.state.Leader == znode.NoLeader:
		return appeal.Outdated
	case broker == r.state.Leader:
		return p.handOver(r, a.Successors)
	case a.Unreachable:
		return p.replaceUnreachable(now, r, broker)
	case r.state.UncleanEpoch > max(a.RecordEpoch, 0):
		return appeal.Denied
	}
	p.depose(r, broker)
	return appeal.Granted
}

func (p *Planner) handOver(r *partition, successors []int32) appeal.Ruling {
	next := r.state
	fit := within(p.eligible(r, without(next.ISR, []int32{next.Leader})), successors)
	if len(fit) == 0 {
		return appeal.Denied
	}
	next.Leader = within(r.Replicas, fit)[0]
	p.appoint(r, next)
	return appeal.Granted
}

const (
	// complaintLife is how long a follower's word that it cannot reach its leader counts. It repeats that more often.
	complaintLife = 3 * time.Second
	// replacementPause keeps the leadership of a partition whose every replica is overloaded from going round.
	replacementPause = 30 * time.Second
)

// replaceUnreachable lets the in-sync followers go on without a klamm leader that none of them reaches.
// One follower is not enough, since the fault may be its own.
func (p *Planner) replaceUnreachable(now time.Time, r *partition, follower int32) appeal.Ruling {
	if r.complaints == nil {
		r.complaints = map[int32]time.Time{}
	}
	r.complaints[follower] = now
	next, leader := r.state, p.brokers[r.state.Leader]
	followers := p.eligible(r, without(next.ISR, []int32{next.Leader}))
	agreed := !slices.ContainsFunc(followers, func(id int32) bool { return now.Sub(r.complaints[id]) > complaintLife })
	if leader == nil || !leader.FailsOverFast || !agreed || len(followers) < 2 || now.Sub(r.replacedAt) < replacementPause {
		return appeal.Denied
	}
	p.warn("brokers %v cannot reach broker %d, and go on with %s without it", followers, next.Leader, r)
	next.Leader, next.ISR, r.replacedAt = within(r.Replicas, followers)[0], followers, now
	p.appoint(r, next)
	return appeal.Granted
}

// depose replaces a leader that lacks records which a follower knows to be committed.
// Other followers may have truncated to match it, so none of them stays in the ISR.
func (p *Planner) depose(r *partition, follower int32) {
	p.warn("broker %d leads %s, but lacks committed records that broker %d holds; it steps down", r.state.Leader, r, follower)
	next := r.state
	if slices.Contains(p.eligible(r, next.ISR), follower) {
		next.Leader, next.ISR = follower, []int32{follower}
	} else {
		next.Leader, next.ISR, next.DeposedEpoch = znode.NoLeader, []int32{}, cmp.Or(r.ledSince, next.LeaderEpoch)
	}
	// Those that leave the ISR now are no witnesses to what was committed.
	r.state.ISR = nil
	p.appoint(r, next)
	p.reconcile(r, cause{})
}

package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/leaderchange"
)

// changeLeader decides one leaderchange.Request from a broker.
func (p *Planner) changeLeader(now time.Time, broker int32, a leaderchange.Request) leaderchange.Result {
	r := p.topicsByID[a.TopicID].partition(a.Partition)
	switch {
	case r == nil, !r.active(), p.writeDenied(r.topic, r.index), !slices.Contains(r.Replicas, broker),
		a.LeaderEpoch != r.state.LeaderEpoch, r.state.Leader == znode.NoLeader:
		return leaderchange.Outdated
	case broker == r.state.Leader:
		return p.transferLeadership(r, a.Successors)
	case a.Unreachable:
		return p.replaceUnreachable(now, r, broker)
	case r.state.UncleanEpoch > max(a.RecordEpoch, 0):
		return leaderchange.Denied
	}
	p.removeIncompleteLeader(r, broker)
	return leaderchange.Granted
}

// transferLeadership elects one of the in-sync successors that the leader has named.
func (p *Planner) transferLeadership(r *partition, successors []int32) leaderchange.Result {
	next := r.state
	candidatesInISR := intersection(p.eligible(r, difference(next.ISR, []int32{next.Leader})), successors)
	if len(candidatesInISR) == 0 {
		return leaderchange.Denied
	}
	next.Leader = intersection(r.Replicas, candidatesInISR)[0]
	p.beginLeaderEpoch(r, next)
	return leaderchange.Granted
}

const (
	// unreachableReportTTL is how long a follower's report that it cannot reach the leader counts.
	// Followers repeat it more often than that.
	unreachableReportTTL = 3 * time.Second
	// minReplacementInterval stops leadership from rotating endlessly when every replica is overloaded.
	minReplacementInterval = 30 * time.Second
)

// replaceUnreachable replaces a klamm leader that none of its in-sync followers can reach. It takes at
// least two followers, since a single one may be at fault itself.
func (p *Planner) replaceUnreachable(now time.Time, r *partition, follower int32) leaderchange.Result {
	if r.unreachableReports == nil {
		r.unreachableReports = map[int32]time.Time{}
	}
	r.unreachableReports[follower] = now
	next, leader := r.state, p.brokers[r.state.Leader]
	followers := p.eligible(r, difference(next.ISR, []int32{next.Leader}))
	agreed := !slices.ContainsFunc(followers, func(id int32) bool { return now.Sub(r.unreachableReports[id]) > unreachableReportTTL })
	if leader == nil || !leader.FailsOverFast || !agreed || len(followers) < 2 || now.Sub(r.replacedAt) < minReplacementInterval {
		return leaderchange.Denied
	}
	p.warn("brokers %v cannot reach broker %d, so it is removed from the ISR of %s", followers, next.Leader, r)
	next.Leader, next.ISR, r.replacedAt = intersection(r.Replicas, followers)[0], followers, now
	p.beginLeaderEpoch(r, next)
	return leaderchange.Granted
}

// removeIncompleteLeader replaces a leader that lacks records which a follower knows to be committed.
// Other followers may have truncated to match it, so none of them stays in the ISR.
func (p *Planner) removeIncompleteLeader(r *partition, follower int32) {
	p.warn("broker %d leads %s, but lacks committed records that broker %d holds; it steps down", r.state.Leader, r, follower)
	next := r.state
	if slices.Contains(p.eligible(r, next.ISR), follower) {
		next.Leader, next.ISR = follower, []int32{follower}
	} else {
		next.Leader, next.ISR, next.DeposedEpoch = znode.NoLeader, []int32{}, cmp.Or(r.electedInEpoch, next.LeaderEpoch)
	}
	// The members that leave may lack committed records, so they must not be recorded as last ISR members.
	r.state.ISR = nil
	p.beginLeaderEpoch(r, next)
	p.reconcile(r, reconcileOptions{})
}

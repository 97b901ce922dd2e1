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
	t := p.topicsByID[a.TopicID]
	if t == nil && (a.TopicID == [16]byte{} || !p.hasTopicIDs()) {
		t = p.topics[a.Topic]
	}
	part := t.partition(a.Partition)
	switch {
	case part == nil, !part.active(), p.writeDenied(part.topic, part.index), !slices.Contains(part.Replicas, broker),
		a.LeaderEpoch != part.state.LeaderEpoch, part.state.Leader == znode.NoLeader:
		return leaderchange.Outdated
	case broker == part.state.Leader:
		return p.transferLeadership(part, a.Successors)
	case a.Unreachable:
		return p.replaceUnreachable(now, part, broker)
	case part.state.UncleanEpoch > max(a.RecordEpoch, 0):
		return leaderchange.Denied
	}
	p.removeIncompleteLeader(part, broker)
	return leaderchange.Granted
}

// transferLeadership elects one of the in-sync successors that the leader has named.
func (p *Planner) transferLeadership(part *partition, successors []int32) leaderchange.Result {
	next := part.state
	candidatesInISR := intersection(p.eligible(part, difference(next.ISR, []int32{next.Leader})), successors)
	if len(candidatesInISR) == 0 {
		return leaderchange.Denied
	}
	next.Leader = p.chooseLeader(part, candidatesInISR, znode.NoLeader)
	p.beginLeaderEpoch(part, next)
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
func (p *Planner) replaceUnreachable(now time.Time, part *partition, follower int32) leaderchange.Result {
	if part.unreachableReports == nil {
		part.unreachableReports = map[int32]time.Time{}
	}
	part.unreachableReports[follower] = now
	next, leader := part.state, p.brokers[part.state.Leader]
	followers := p.eligible(part, difference(next.ISR, []int32{next.Leader}))
	agreed := !slices.ContainsFunc(followers, func(id int32) bool { return now.Sub(part.unreachableReports[id]) > unreachableReportTTL })
	if leader == nil || !leader.FailsOverFast || !agreed || len(followers) < 2 || now.Sub(part.replacedAt) < minReplacementInterval {
		return leaderchange.Denied
	}
	p.warn("brokers %v cannot reach broker %d, so it is removed from the ISR of %s", followers, next.Leader, part)
	next.Leader, next.ISR, part.replacedAt = p.chooseLeader(part, followers, znode.NoLeader), followers, now
	p.beginLeaderEpoch(part, next)
	return leaderchange.Granted
}

// removeIncompleteLeader replaces a leader that lacks records which a follower knows to be committed.
// Other followers may have truncated to match it, so none of them stays in the ISR.
func (p *Planner) removeIncompleteLeader(part *partition, follower int32) {
	p.warn("broker %d leads %s, but lacks committed records that broker %d holds; it steps down", part.state.Leader, part, follower)
	next := part.state
	if slices.Contains(p.eligible(part, next.ISR), follower) {
		next.Leader, next.ISR = follower, []int32{follower}
	} else {
		next.IncompleteLeader = new(next.Leader)
		next.Leader, next.ISR, next.IncompleteLeaderEpoch = znode.NoLeader, []int32{}, cmp.Or(part.electedInEpoch, next.LeaderEpoch)
	}
	// The members that leave may lack committed records, so they must not be recorded as last ISR members.
	part.state.ISR = nil
	p.beginLeaderEpoch(part, next)
	p.updateLeaderAndISR(part, updateOptions{})
}

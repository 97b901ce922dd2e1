package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// The ISR becomes empty when its last member restarts and may have lost unsynced writes. No replica is
// then known to have every committed record. Kafka would elect that member, and the others would
// truncate to match it: the "last replica standing" problem of KIP-966. Here the controller polls every
// replica for its log end and elects the most complete. A Java controller that finds an empty ISR
// leaves the partition offline.

// polledLogEnd is one replica's response to a LogEndQuery in the current leader epoch.
type polledLogEnd struct {
	end    LogEnd
	failed bool
}

// electMostComplete polls the replicas and elects the one with the most complete log. It waits for
// every replica, since any may hold the only copy of an acknowledged write. If unclean election is
// enabled it waits only for the live ones, except after a restore, when the others are about to start.
// If forced by an operator it waits for none.
func (p *Planner) electMostComplete(part *partition, forced bool) {
	candidates := p.eligible(part, part.Replicas)
	if len(candidates) == 0 {
		return
	}
	responded := 0
	for _, id := range candidates {
		if part.logEndPoll[id] == nil {
			if part.logEndPoll == nil {
				part.logEndPoll = map[int32]*polledLogEnd{}
			}
			part.logEndPoll[id] = &polledLogEnd{}
			pending := p.pendingFor(part)
			pending.probed = append(pending.probed, id)
			pending.leaderAndISR = pending.leaderAndISR || part.state.Restored // none was sent while the election went by inventories
		}
		if part.logEndPoll[id].end.Known {
			responded++
		}
	}
	best := slices.MaxFunc(candidates, func(a, b int32) int { return part.electableLogEnd(a).compare(part.electableLogEnd(b)) })
	next := part.state
	next.Leader, next.ISR, next.Recovering = best, []int32{best}, responded < len(part.Replicas)
	next.Restored, next.Searching = false, false
	switch {
	case !next.Recovering:
		p.warn("broker %d has the most complete log of %s, ending at offset %d, and leads it", best, part, part.logEndPoll[best].end.Offset)
	case forced || (responded == len(candidates) && !part.state.Restored && p.config.UncleanElection(part.topic.name)):
		p.warn("unclean election: broker %d leads %s although only %d of %d replicas reported their logs; acknowledged writes may be lost",
			best, part, responded, len(part.Replicas))
		p.step.UncleanElections++
	default:
		p.step.scheduleElectionRetry = true
		return
	}
	p.beginLeaderEpoch(part, next)
}

// electableLogEnd returns the log end by which a replica is ranked. It is the lowest possible if the
// replica has not responded, or in two cases where its log looks better than it is.
//
// First, the log ends in an epoch that one of the last ISR members never reached, although that member
// was in sync later. Then no record of that epoch was committed, and the member may hold older records
// at those offsets that a later leader did commit. Second, the log followed a leader that was removed
// for lacking committed records.
func (part *partition) electableLogEnd(id int32) LogEnd {
	end, members := part.logEndPoll[id].end, part.state.LastISRMembers
	unelectable := end.Epoch < members.LeaderEpoch && slices.ContainsFunc(members.Brokers, func(member int32) bool {
		a := part.logEndPoll[member]
		return a != nil && a.end.Known && a.end.Offset > 0 && a.end.Epoch < end.Epoch
	})
	if !end.Known || unelectable || part.mayMatchIncompleteLeader(end) {
		return LogEnd{Epoch: -1, Offset: -1}
	}
	return end
}

// mayMatchIncompleteLeader is false for a log that goes further than that leader's. Such a log followed it
// before the loss, as when it came back on an older copy of its disk and resumed its epoch.
func (part *partition) mayMatchIncompleteLeader(end LogEnd) bool {
	if epoch := part.state.IncompleteLeaderEpoch; epoch == 0 || end.Epoch < epoch {
		return false
	}
	if part.state.IncompleteLeader == nil {
		return true
	}
	leader := part.logEndPoll[*part.state.IncompleteLeader]
	return leader == nil || !leader.end.Known || end.compare(leader.end) <= 0
}

// lastISRMembers returns the list to store with the partition's next state: the replicas that left when
// the ISR last shrank below two members, except those that may have lost writes. electableLogEnd uses
// it.
func (p *Planner) lastISRMembers(part *partition, next znode.State) znode.LastISRMembers {
	w := part.state.LastISRMembers
	if len(part.state.ISR) > 1 {
		w = znode.LastISRMembers{Brokers: part.state.ISR, LeaderEpoch: part.state.LeaderEpoch}
	}
	w.Brokers = intersection(difference(w.Brokers, slices.Concat(next.ISR, p.step.brokersWithLostWrites)), part.Replicas)
	// With two replicas there is no third log that could be ranked wrongly.
	if len(next.ISR) > 1 || next.Recovering || next.Restored || len(part.Replicas) < 3 || !w.Exist() {
		return znode.LastISRMembers{}
	}
	if !part.state.LastISRMembers.Exist() && p.lastISRBytes > maxLastISRBytes {
		return znode.LastISRMembers{}
	}
	return w
}

// maxLastISRBytes keeps the child list of /klamm/witnesses within ZooKeeper's reply limit of 1 MB. The
// entries matter only for replicas that do not record when they catch up, such as Java brokers.
const maxLastISRBytes = 999_000

func (part *partition) lastISRBytes() int {
	if !part.state.LastISRMembers.Exist() {
		return 0
	}
	return 4 + len(part.String())
}

// compare puts the epoch first: a longer log of an older epoch ends in writes that a later leader never had.
func (e LogEnd) compare(other LogEnd) int {
	return cmp.Or(cmp.Compare(e.Epoch, other.Epoch), cmp.Compare(e.Offset, other.Offset))
}

// OnLogEnds takes the answers to a message's LogEndQueries, in the same order.
func (p *Planner) OnLogEnds(now time.Time, m Message, ends []LogEnd) Effects {
	if !p.isCurrent(m) {
		return Effects{}
	}
	for i, probe := range m.LogEndQueries {
		part := p.topics[probe.Topic].partition(probe.Partition)
		if part == nil || part.state.LeaderEpoch != probe.LeaderEpoch || part.logEndPoll[m.Broker] == nil {
			continue
		}
		part.logEndPoll[m.Broker] = &polledLogEnd{end: ends[i], failed: !ends[i].Known}
		p.updateLeaderAndISR(part, updateOptions{})
	}
	return p.finish(now)
}

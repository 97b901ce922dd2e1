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

// polledLogEnd is one replica's response to a Probe in the current leader epoch.
type polledLogEnd struct {
	end    LogEnd
	failed bool
}

// electMostComplete polls the replicas and elects the one with the most complete log. It waits for
// every replica, since any may hold the only copy of an acknowledged write. If unclean election is
// enabled it waits only for the live ones, except after a restore, when the others are about to start.
// If forced by an operator it waits for none.
func (p *Planner) electMostComplete(r *partition, forced bool) {
	candidates := p.eligible(r, r.Replicas)
	if len(candidates) == 0 {
		return
	}
	responded := 0
	for _, id := range candidates {
		if r.logEndPoll[id] == nil {
			if r.logEndPoll == nil {
				r.logEndPoll = map[int32]*polledLogEnd{}
			}
			r.logEndPoll[id] = &polledLogEnd{}
			pending := p.pendingFor(r)
			pending.probed = append(pending.probed, id)
			pending.leaderAndISR = pending.leaderAndISR || r.state.Restored // none was sent while the election went by inventories
		}
		if r.logEndPoll[id].end.Known {
			responded++
		}
	}
	best := slices.MaxFunc(candidates, func(a, b int32) int { return r.electableLogEnd(a).compare(r.electableLogEnd(b)) })
	next := r.state
	next.Leader, next.ISR, next.Recovering = best, []int32{best}, responded < len(r.Replicas)
	next.Restored, next.Searching = false, false
	switch {
	case !next.Recovering:
		p.warn("broker %d has the most complete log of %s, ending at offset %d, and leads it", best, r, r.logEndPoll[best].end.Offset)
	case forced || (responded == len(candidates) && !r.state.Restored && p.config.UncleanElection(r.topic.name)):
		p.warn("unclean election: broker %d leads %s although only %d of %d replicas reported their logs; acknowledged writes may be lost",
			best, r, responded, len(r.Replicas))
		p.step.UncleanElections++
	default:
		p.step.retry = true
		return
	}
	p.beginLeaderEpoch(r, next)
}

// electableLogEnd returns the log end by which a replica is ranked. It is the lowest possible if the
// replica has not responded, or in two cases where its log looks better than it is.
//
// First, the log ends in an epoch that one of the last ISR members never reached, although that member
// was in sync later. Then no record of that epoch was committed, and the member may hold older records
// at those offsets that a later leader did commit. Second, the log followed a leader that was removed
// for lacking committed records.
func (r *partition) electableLogEnd(id int32) LogEnd {
	end, members := r.logEndPoll[id].end, r.state.LastISRMembers
	unelectable := end.Epoch < members.LeaderEpoch && slices.ContainsFunc(members.Brokers, func(member int32) bool {
		a := r.logEndPoll[member]
		return a != nil && a.end.Known && a.end.Offset > 0 && a.end.Epoch < end.Epoch
	})
	if deposed := r.state.DeposedEpoch; !end.Known || unelectable || deposed > 0 && end.Epoch >= deposed {
		return LogEnd{Epoch: -1, Offset: -1}
	}
	return end
}

// lastISRMembers returns the list to store with the partition's next state: the replicas that left when
// the ISR last shrank below two members, except those that may have lost writes. electableLogEnd uses
// it.
func (p *Planner) lastISRMembers(r *partition, next znode.State) znode.LastISRMembers {
	w := r.state.LastISRMembers
	if len(r.state.ISR) > 1 {
		w = znode.LastISRMembers{Brokers: r.state.ISR, LeaderEpoch: r.state.LeaderEpoch}
	}
	w.Brokers = intersection(difference(w.Brokers, slices.Concat(next.ISR, p.step.lostWrites)), r.Replicas)
	// With two replicas there is no third log that could be ranked wrongly.
	if len(next.ISR) > 1 || next.Recovering || next.Restored || len(r.Replicas) < 3 || !w.Exist() {
		return znode.LastISRMembers{}
	}
	if !r.state.LastISRMembers.Exist() && p.lastISRBytes > maxLastISRBytes {
		return znode.LastISRMembers{}
	}
	return w
}

// maxLastISRBytes keeps the child list of /klamm/witnesses within ZooKeeper's reply limit of 1 MB. The
// entries matter only for replicas that do not record when they catch up, such as Java brokers.
const maxLastISRBytes = 999_000

func (r *partition) lastISRBytes() int {
	if !r.state.LastISRMembers.Exist() {
		return 0
	}
	return 4 + len(r.String())
}

// compare puts the epoch first: a longer log of an older epoch ends in writes that a later leader never had.
func (e LogEnd) compare(other LogEnd) int {
	return cmp.Or(cmp.Compare(e.Epoch, other.Epoch), cmp.Compare(e.Offset, other.Offset))
}

// OnLogEnds takes the answers to a message's Probes, in the same order.
func (p *Planner) OnLogEnds(now time.Time, m Message, ends []LogEnd) Effects {
	if !p.isCurrent(m) {
		return Effects{}
	}
	for i, probe := range m.Probes {
		r := p.topics[probe.Topic].partition(probe.Partition)
		if r == nil || r.state.LeaderEpoch != probe.LeaderEpoch || r.logEndPoll[m.Broker] == nil {
			continue
		}
		r.logEndPoll[m.Broker] = &polledLogEnd{end: ends[i], failed: !ends[i].Known}
		p.reconcile(r, reconcileOptions{})
	}
	return p.finish(now)
}

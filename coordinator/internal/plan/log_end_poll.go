package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

// An empty ISR means that its last member may have lost writes, so that nobody
// is known to hold everything. Electing that member would make the others cut
// their logs to match its own. Instead every replica is asked where its log
// ends. A Java controller that finds an empty ISR leaves the partition offline.

// polledLogEnd is what one replica has said under the present leader epoch.
type polledLogEnd struct {
	end    LogEnd
	failed bool
}

// electMostComplete waits for every replica, since any of them may hold the
// only copy of an acknowledged write. Where unclean election is allowed it
// waits for the live ones only, and when ordered to elect, for none. After a
// restore the setting does not count: the others are about to start.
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
			pending.leaderAndISR = pending.leaderAndISR || r.state.Restored // so far it may have been left to inventories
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
		p.warn("unclean election: broker %d leads %s although only %d of %d replicas showed their logs; acknowledged writes may be lost",
			best, r, responded, len(r.Replicas))
		p.step.UncleanElections++
	default:
		p.step.retry = true
		return
	}
	p.beginLeaderEpoch(r, next)
}

// electableLogEnd is a replica's answer, or less than any if there is none or it misleads.
//
// A log misleads if it ends in an epoch that a witness has not reached although
// it was in sync later. No record of that epoch was committed, and in their
// place the witness may hold older ones that a later leader did commit. A log also
// misleads if it has followed a leader that was deposed for what it lacked.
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

// lastISRMembers returns those of the state that follows a partition's present one.
func (p *Planner) lastISRMembers(r *partition, next znode.State) znode.LastISRMembers {
	w := r.state.LastISRMembers
	if len(r.state.ISR) > 1 {
		w = znode.LastISRMembers{Brokers: r.state.ISR, LeaderEpoch: r.state.LeaderEpoch}
	}
	w.Brokers = intersection(difference(w.Brokers, slices.Concat(next.ISR, p.step.lostWrites)), r.Replicas)
	// With two replicas there is no third log to be misled by.
	if len(next.ISR) > 1 || next.Recovering || next.Restored || len(r.Replicas) < 3 || !w.Exist() {
		return znode.LastISRMembers{}
	}
	if !r.state.LastISRMembers.Exist() && p.lastISRBytes > maxLastISRBytes {
		return znode.LastISRMembers{}
	}
	return w
}

// maxLastISRBytes keeps their list within a reply of 1 MB. Only replicas that do not note when they catch up need witnesses.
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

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

// answer is what one replica has said under the present leader epoch.
type answer struct {
	end    LogEnd
	failed bool
}

// electMostComplete waits for every replica, since any of them may hold the
// only copy of an acknowledged write. Where unclean election is allowed it
// waits for the live ones only, and when ordered to elect, for none. After a
// restore the setting does not count: the others are about to start.
func (p *Planner) electMostComplete(r *partition, ordered bool) {
	candidates := p.eligible(r, r.Replicas)
	if len(candidates) == 0 {
		return
	}
	heard := 0
	for _, id := range candidates {
		if r.inquiry[id] == nil {
			if r.inquiry == nil {
				r.inquiry = map[int32]*answer{}
			}
			r.inquiry[id] = &answer{}
			news := p.note(r)
			news.probed = append(news.probed, id)
			news.leadership = news.leadership || r.state.Restored // so far it may have been left to inventories
		}
		if r.inquiry[id].end.Known {
			heard++
		}
	}
	best := slices.MaxFunc(candidates, func(a, b int32) int { return r.worth(a).compare(r.worth(b)) })
	next := r.state
	next.Leader, next.ISR, next.Recovering = best, []int32{best}, heard < len(r.Replicas)
	next.Restored, next.Searching = false, false
	switch {
	case !next.Recovering:
		p.warn("broker %d has the most complete log of %s, ending at offset %d, and leads it", best, r, r.inquiry[best].end.Offset)
	case ordered || (heard == len(candidates) && !r.state.Restored && p.config.UncleanElection(r.topic.name)):
		p.warn("unclean election: broker %d leads %s although only %d of %d replicas showed their logs; acknowledged writes may be lost",
			best, r, heard, len(r.Replicas))
		p.step.UncleanElections++
	default:
		p.step.retry = true
		return
	}
	p.appoint(r, next)
}

// worth is a replica's answer, or less than any if there is none or it misleads.
//
// A log misleads if it ends in an epoch that a witness has not reached although
// it was in sync later. No record of that epoch was committed, and in their
// place the witness may hold older ones that a later leader did commit. A log also
// misleads if it has followed a leader that was deposed for what it lacked.
func (r *partition) worth(id int32) LogEnd {
	end, witnesses := r.inquiry[id].end, r.state.Witnesses
	misleads := end.Epoch < witnesses.LeaderEpoch && slices.ContainsFunc(witnesses.Brokers, func(witness int32) bool {
		a := r.inquiry[witness]
		return a != nil && a.end.Known && a.end.Offset > 0 && a.end.Epoch < end.Epoch
	})
	if deposed := r.state.DeposedEpoch; !end.Known || misleads || deposed > 0 && end.Epoch >= deposed {
		return LogEnd{Epoch: -1, Offset: -1}
	}
	return end
}

// witnesses returns those of the state that follows a partition's present one.
func (p *Planner) witnesses(r *partition, next znode.State) znode.Witnesses {
	w := r.state.Witnesses
	if len(r.state.ISR) > 1 {
		w = znode.Witnesses{Brokers: r.state.ISR, LeaderEpoch: r.state.LeaderEpoch}
	}
	w.Brokers = within(without(w.Brokers, slices.Concat(next.ISR, p.step.lost)), r.Replicas)
	// With two replicas there is no third log to be misled by.
	if len(next.ISR) > 1 || next.Recovering || next.Restored || len(r.Replicas) < 3 || !w.Exist() {
		return znode.Witnesses{}
	}
	if !r.state.Witnesses.Exist() && p.witnessBytes > maxWitnessBytes {
		return znode.Witnesses{}
	}
	return w
}

// maxWitnessBytes keeps their list within a reply of 1 MB. Only replicas that do not note when they catch up need witnesses.
const maxWitnessBytes = 999_000

func (r *partition) witnessBytes() int {
	if !r.state.Witnesses.Exist() {
		return 0
	}
	return 4 + len(r.String())
}

// compare puts the epoch first: a longer log of an older epoch ends in writes that a later leader never had.
func (e LogEnd) compare(other LogEnd) int {
	return cmp.Or(cmp.Compare(e.Epoch, other.Epoch), cmp.Compare(e.Offset, other.Offset))
}

// Probed takes the answers to a message's Probes, in the same order.
func (p *Planner) Probed(now time.Time, m Message, ends []LogEnd) Effects {
	if !p.current(m) {
		return Effects{}
	}
	for i, probe := range m.Probes {
		r := p.topics[probe.Topic].partition(probe.Partition)
		if r == nil || r.state.LeaderEpoch != probe.LeaderEpoch || r.inquiry[m.Broker] == nil {
			continue
		}
		r.inquiry[m.Broker] = &answer{end: ends[i], failed: !ends[i].Known}
		p.reconcile(r, cause{})
	}
	return p.finish(now)
}

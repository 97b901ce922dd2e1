package plan

import (
	"cmp"
	"time"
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
// waits for the live ones only, and when ordered to elect, for none.
func (p *Planner) electMostComplete(r *partition, ordered bool) {
	candidates := p.eligible(r, r.Replicas)
	if len(candidates) == 0 {
		return
	}
	best, heard := candidates[0], 0
	for _, id := range candidates {
		if r.inquiry[id] == nil {
			if r.inquiry == nil {
				r.inquiry = map[int32]*answer{}
			}
			r.inquiry[id] = &answer{}
			news := p.note(r)
			news.probed = append(news.probed, id)
		}
		if end := r.inquiry[id].end; end.Known {
			heard++
			if !r.inquiry[best].end.Known || end.compare(r.inquiry[best].end) > 0 {
				best = id
			}
		}
	}
	next := r.state
	next.Leader, next.ISR, next.Recovering = best, []int32{best}, heard < len(r.Replicas)
	switch {
	case !next.Recovering:
		p.warn("broker %d has the most complete log of %s, ending at offset %d, and leads it", best, r, r.inquiry[best].end.Offset)
	case ordered || (heard == len(candidates) && p.config.UncleanElection(r.topic.name)):
		p.warn("unclean election: broker %d leads %s although only %d of %d replicas showed their logs; acknowledged writes may be lost",
			best, r, heard, len(r.Replicas))
	default:
		p.step.retry = true
		return
	}
	p.appoint(r, next)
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

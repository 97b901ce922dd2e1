package plan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/rewind"
)

// step gathers what one call has changed, for finish to turn into Effects.
type step struct {
	Effects
	noted      []*partition
	reassigned []*topic
	abandoned  []*topic
	inReview   []*topic
	// lost brokers may hold less than they did.
	lost []int32
	// briefed brokers are told everything, not just what changed.
	briefed                       []int32
	brokersChanged, brokerArrived bool
	retry                         bool
	// reviewInventories says that others may be needed now than before.
	reviewInventories bool
	rewindChanged     bool
	// cuts are by broker.
	cuts map[int32][]rewind.Cut
	// rivals caches the id that each topic's logs favour.
	rivals map[*topic][16]byte
}

// news is who must hear what about one partition at the end of the step.
type news struct {
	noted bool
	// metadata is for every broker, leadership for the replicas.
	metadata, leadership, created         bool
	formerLeaders, added, stopped, probed []int32
}

func (p *Planner) note(r *partition) *news {
	if !r.news.noted {
		r.news.noted = true
		p.step.noted = append(p.step.noted, r)
	}
	return &r.news
}

func (p *Planner) finish(now time.Time) Effects {
	for _, t := range p.step.reassigned {
		p.step.Writes.Topics = append(p.step.Writes.Topics, t.describe())
		t.version++
	}
	p.recordDropped()
	p.pruneReassignment()
	if p.step.retry && p.retryAt.IsZero() {
		p.retryAt = now.Add(retryInterval)
	}
	if p.step.rewindChanged {
		p.step.Writes.Rewind = &Rewind{p.rewind.Record, p.rewind.Version}
		p.rewind.Version++
	}
	p.publish()
	p.askForInventories()
	for _, r := range p.step.noted {
		r.news = news{}
	}
	effects := p.step.Effects
	p.step = step{}
	return effects
}

func (p *Planner) publish() {
	noted := p.step.noted
	if len(noted)+len(p.step.briefed)+len(p.step.abandoned) == 0 && !p.step.brokersChanged {
		return
	}
	slices.SortFunc(noted, func(a, b *partition) int {
		return cmp.Or(cmp.Compare(a.topic.name, b.topic.name), cmp.Compare(a.index, b.index))
	})
	live := p.describeBrokers()
	changes := letter{partitions: noted}
	changes.metadata = p.describeTopics(changes)
	everything := letter{full: true}
	if len(p.step.briefed) > 0 {
		everything.partitions = slices.Collect(p.partitions())
		everything.metadata = p.describeTopics(everything)
	}
	for _, id := range slices.Sorted(maps.Keys(p.brokers)) {
		b, l := p.brokers[id], changes
		if p.owesInventory(b) {
			continue // it is told everything once that is in
		}
		if slices.Contains(p.step.briefed, id) {
			l = everything
		}
		p.sendAbandoned(b, live)
		// A broker follows only a leader that it has heard of. Otherwise leaders should know before clients do.
		if l.full || p.step.brokerArrived {
			p.sendMetadata(b, l, live)
			p.sendLeadership(b, l)
		} else {
			p.sendLeadership(b, l)
			p.sendMetadata(b, l, live)
		}
		p.sendStops(b, l)
		p.sendProbes(b)
	}
}

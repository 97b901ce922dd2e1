package balance

import (
	"cmp"
	"math"
	"slices"
)

// Load is evened out by a local search. Each broker has a target for its bytes and for its traffic, with a
// margin around it. The cost of a layout is the sum of the squares of how far brokers are outside their
// margins. A step for the sake of load must lower that cost, and a step for the sake of counts must not
// raise it. So the search ends, and a second one finds nothing to do.

// A dimension is one kind of load.
type dimension int

const (
	bytes dimension = iota
	traffic
	dimensions
)

// weight is an amount of each kind of load.
type weight [dimensions]int64

func (w weight) minus(other weight) weight {
	return weight{w[bytes] - other[bytes], w[traffic] - other[traffic]}
}

var (
	// A margin is a share of the average, and no less than what is worth a copy. Traffic has the wider one,
	// since it is only a sample.
	marginShares = [dimensions]float64{bytes: 0.05, traffic: 0.10}
	leastMargins = [dimensions]float64{bytes: 5e6, traffic: 50e3}
)

const (
	// leastGain is far above any rounding error.
	leastGain = 1e-6
	// swapCandidates is how many of each broker's heaviest replicas are tried in swaps.
	swapCandidates = 32
)

// Traffic is the bytes a second that one of a partition's replicas receives and sends. Each receives what
// is written. The leader also sends that to every follower, and serves the consumers.
func Traffic(in, out int64, replicas int, leads bool) int64 {
	if leads {
		return in*int64(replicas) + out
	}
	return in
}

func (l *layout) weightOf(p int, leads bool) weight {
	part := &l.partitions[p]
	return weight{part.Size, Traffic(part.In, part.Out, len(part.Replicas), leads)}
}

func (l *layout) weightOn(p int, b *load) weight { return l.weightOf(p, l.replicas[p][0] == b.id) }

func (l *layout) leadershipOf(p int) weight { return l.weightOf(p, true).minus(l.weightOf(p, false)) }

// setTargets gives each broker an equal share of the load.
func (l *layout) setTargets() {
	var total [dimensions]float64
	replicas := 0
	for p, ids := range l.replicas {
		for i := range ids {
			w := l.weightOf(p, i == 0)
			total[bytes], total[traffic], replicas = total[bytes]+float64(w[bytes]), total[traffic]+float64(w[traffic]), replicas+1
		}
	}
	for d := range dimensions {
		average := total[d] / float64(max(1, len(l.brokers)))
		l.margin[d] = max(leastMargins[d], marginShares[d]*average)
		l.leastShift[d] = max(1, min(l.margin[d]/5, total[d]/float64(max(1, replicas))/2))
		for _, b := range l.brokers {
			b.target[d] = average
		}
	}
}

// surplus is negative for a broker below its target.
func (b *load) surplus(d dimension) float64 { return float64(b.weight[d]) - b.target[d] }

// cost is that of one broker if it were rid of some weight.
func (l *layout) cost(b *load, less weight) (cost float64) {
	for d := range dimensions {
		outside := max(0, math.Abs(float64(b.weight[d]-less[d])-b.target[d])/l.margin[d]-1)
		cost += outside * outside
	}
	return cost
}

// gain is how much the cost falls if some weight goes from one broker to another.
func (l *layout) gain(from, to *load, w weight) float64 {
	return (l.cost(from, weight{}) - l.cost(from, w)) + (l.cost(to, weight{}) - l.cost(to, weight{}.minus(w)))
}

// imbalance is two brokers that are too far apart in one dimension.
type imbalance struct {
	from, to *load
	in       dimension
}

func (i imbalance) gap() float64 { return i.from.surplus(i.in) - i.to.surplus(i.in) }

// imbalances lists all but some, the worst first.
func (l *layout) imbalances(but map[imbalance]bool) (all []imbalance) {
	for d := range dimensions {
		for _, from := range l.brokers {
			for _, to := range l.brokers {
				if i := (imbalance{from, to, d}); i.gap() > 2*l.margin[d] && !but[i] {
					all = append(all, i)
				}
			}
		}
	}
	slices.SortStableFunc(all, func(a, b imbalance) int { return cmp.Compare(b.gap()/l.margin[b.in], a.gap()/l.margin[a.in]) })
	return all
}

// merit rates a step that shifts some weight and copies some bytes. It is zero for one that is not worth
// taking, such as that of a nearly empty replica, or one that only turns the imbalance round.
func (l *layout) merit(i imbalance, w weight, copied int64) float64 {
	if shift := float64(w[i.in]); min(shift, i.gap()-shift) < l.leastShift[i.in] {
		return 0
	}
	gain := l.gain(i.from, i.to, w)
	switch {
	case gain < leastGain:
		return 0
	case i.in == traffic:
		return gain / (1 + float64(copied)/l.margin[bytes])
	}
	return gain
}

// shiftLoad takes steps towards even load, and reports whether it could. It prefers new leaders, which
// copy nothing, to moves, and moves to swaps.
func (l *layout) shiftLoad() bool {
	return l.repeat(l.shiftLeader) || l.repeat(l.shiftReplica) || l.repeat(l.swapReplicas)
}

// repeat applies one kind of step to the worst imbalance, again and again. Where the step has failed it is
// not tried again, since each try looks at all of a broker's replicas.
func (l *layout) repeat(step func(imbalance) bool) (changed bool) {
	failed := map[imbalance]bool{}
	for {
		if !slices.ContainsFunc(l.imbalances(failed), func(i imbalance) bool {
			failed[i] = !step(i)
			return !failed[i]
		}) {
			return changed
		}
		changed = true
	}
}

// mostMerit returns the partition on a broker that has the most merit, if any has some.
func mostMerit(on *load, merit func(p int) float64) (chosen int, found bool) {
	most := 0.0
	for _, p := range on.partitions {
		if m := merit(p); m > most {
			chosen, most = p, m
		}
	}
	return chosen, most > 0
}

func (l *layout) shiftLeader(i imbalance) bool {
	if i.in != traffic {
		return false
	}
	p, found := mostMerit(i.from, func(p int) float64 {
		if l.replicas[p][0] != i.from.id || !slices.Contains(l.replicas[p], i.to.id) {
			return 0
		}
		return l.merit(i, l.leadershipOf(p), 0)
	})
	if found {
		l.lead(p, i.to.id)
	}
	return found
}

func (l *layout) shiftReplica(i imbalance) bool {
	p, found := mostMerit(i.from, func(p int) float64 {
		if merit := l.merit(i, l.weightOn(p, i.from), l.partitions[p].Size); merit > 0 && l.mayMove(p, i.from, i.to) {
			return merit
		}
		return 0
	})
	if found {
		l.move(p, i.from.id, i.to.id)
	}
	return found
}

// swapReplicas helps where every replica that could move is larger than the gap.
func (l *layout) swapReplicas(i imbalance) bool {
	var out, back int
	most, lighter := 0.0, l.heaviestMovable(i.to, i.from, i.in)
	for _, p := range l.heaviestMovable(i.from, i.to, i.in) {
		for _, q := range lighter {
			if m := l.merit(i, l.weightOn(p, i.from).minus(l.weightOn(q, i.to)), l.partitions[p].Size+l.partitions[q].Size); m > most {
				out, back, most = p, q, m
			}
		}
	}
	if most > 0 {
		l.move(out, i.from.id, i.to.id)
		l.move(back, i.to.id, i.from.id)
	}
	return most > 0
}

func (l *layout) heaviestMovable(from, to *load, d dimension) []int {
	movable := slices.DeleteFunc(slices.Clone(from.partitions), func(p int) bool { return !l.mayMove(p, from, to) })
	slices.SortFunc(movable, func(p, q int) int { return cmp.Or(cmp.Compare(l.weightOn(q, from)[d], l.weightOn(p, from)[d]), p-q) })
	return movable[:min(len(movable), swapCandidates)]
}

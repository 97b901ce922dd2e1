package groupcommit

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const (
	step      = 10 * time.Microsecond
	roundTime = 500 * time.Microsecond
)

// leader models replicas that sync all that has been released to them, one sync after another.
type leader struct {
	Gatherer
	gathers bool
	now     time.Duration
	// appendedAt has an entry for each offset.
	appendedAt               []time.Duration
	syncingTo, highWatermark int64
	syncEnds                 time.Duration
	stuck                    bool
	syncs                    int
	latencies                []time.Duration
	longestHold              time.Duration
}

func (l *leader) end() int64 { return int64(len(l.appendedAt)) }

func (l *leader) append() {
	l.appendedAt = append(l.appendedAt, l.now)
	if l.gathers {
		l.OnAppend(l.now, l.end()-1, l.end())
	}
}

// advance returns how many appends were acknowledged in one step.
func (l *leader) advance() (acknowledged int) {
	l.now += step
	if l.syncingTo > l.highWatermark && l.now >= l.syncEnds && !l.stuck {
		for ; l.highWatermark < l.syncingTo; l.highWatermark++ {
			l.latencies = append(l.latencies, l.now-l.appendedAt[l.highWatermark])
			acknowledged++
		}
		l.OnHighWatermark(l.now, l.highWatermark)
	}
	if _, deadline, held := l.Held(); held && l.now >= deadline {
		l.OnDeadline(l.now, l.end())
	}
	released := l.end()
	if from, _, held := l.Held(); held {
		released, l.longestHold = from, max(l.longestHold, l.now-l.appendedAt[from])
	}
	if l.syncingTo == l.highWatermark && released > l.syncingTo {
		l.syncingTo, l.syncEnds = released, l.now+roundTime
		l.syncs++
	}
	return acknowledged
}

func (l *leader) percentile(p int) time.Duration {
	slices.Sort(l.latencies)
	return l.latencies[(len(l.latencies)-1)*p/100]
}

// closedLoop has each producer write again within turnaround of its acknowledgement.
func closedLoop(gathers bool, producers int, turnaround time.Duration) *leader {
	l, random, due := &leader{gathers: gathers}, rand.New(rand.NewPCG(1, 1)), map[time.Duration]int{}
	for ready := producers; l.now < 2*time.Second; ready = l.advance() {
		for range ready {
			due[l.now+step*time.Duration(1+random.Int64N(int64(turnaround/step)))]++
		}
		for range due[l.now] {
			l.append()
		}
		delete(due, l.now)
	}
	return l
}

// openLoop has writes come at random, whatever is acknowledged.
func openLoop(gathers bool, perSecond float64) *leader {
	l, random := &leader{gathers: gathers}, rand.New(rand.NewPCG(1, 1))
	for ; l.now < 30*time.Second; l.advance() {
		if random.Float64() < perSecond*step.Seconds() {
			l.append()
		}
	}
	return l
}

func TestProducersThatWaitShareOneRound(t *testing.T) {
	for _, producers := range []int{2, 32, 320} {
		with, without := closedLoop(true, producers, roundTime/5), closedLoop(false, producers, roundTime/5)
		if perSync := len(with.latencies) / with.syncs; perSync < producers-1 {
			t.Errorf("%d producers: %d writes a sync", producers, perSync)
		}
		if len(with.latencies) < len(without.latencies)*3/2 {
			t.Errorf("%d producers: %d writes, and %d with no gathering", producers, len(with.latencies), len(without.latencies))
		}
	}
}

func TestALoneProducerIsNeverHeld(t *testing.T) {
	for _, turnaround := range []time.Duration{step, roundTime, 10 * maxRound} {
		if l := closedLoop(true, 1, turnaround); l.longestHold > 0 {
			t.Errorf("held for %v with a turnaround of %v", l.longestHold, turnaround)
		}
	}
}

func TestOtherProducersAreHardlyDelayed(t *testing.T) {
	compare := func(name any, with, without *leader) {
		for _, p := range []int{50, 99} {
			if with.percentile(p) > without.percentile(p)*11/10 {
				t.Errorf("%v: p%d is %v, and %v with no gathering", name, p, with.percentile(p), without.percentile(p))
			}
		}
	}
	for _, rate := range []float64{200, 2000, 20_000} {
		compare(rate, openLoop(true, rate), openLoop(false, rate))
	}
}

func TestSlowProducersLoseLittle(t *testing.T) {
	for _, turnaround := range []time.Duration{roundTime, 2 * roundTime, 4 * roundTime, 20 * roundTime} {
		with, without := closedLoop(true, 32, turnaround), closedLoop(false, 32, turnaround)
		t.Log(turnaround, len(with.latencies), len(without.latencies))
		if len(with.latencies) < len(without.latencies)*8/10 {
			t.Errorf("a turnaround of %v: %d writes, and %d with no gathering", turnaround, len(with.latencies), len(without.latencies))
		}
	}
}

func TestARoundThatNeverEndsHoldsNothingForLong(t *testing.T) {
	l := &leader{gathers: true, stuck: true}
	for ; l.now < time.Second; l.advance() {
		l.append()
	}
	if l.longestHold == 0 || l.longestHold > maxRound+maxWait {
		t.Errorf("held for %v", l.longestHold)
	}
}

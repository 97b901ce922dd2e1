package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
)

type options struct {
	java    harness.Release
	seed    uint64
	count   int
	brokers []harness.Kind
	faults  []*fault
}

func newOptions(seed uint64, count int, brokers, only string) (options, error) {
	o := options{seed: seed, count: count}
	for name := range strings.SplitSeq(brokers, ",") {
		kind := harness.Kind(name)
		if kind != harness.Klamm && kind != harness.Java {
			return o, fmt.Errorf("a broker is klamm or java, not %q", name)
		}
		o.brokers = append(o.brokers, kind)
	}
	if len(o.brokers) < 3 || count < 1 {
		return o, errors.New("a run needs three brokers or more, and at least one fault")
	}
	if only != "" {
		for name := range strings.SplitSeq(only, ",") {
			i := slices.Index(faultNames(), name)
			if i < 0 {
				return o, fmt.Errorf("there is no fault %q; choose from %s", name, strings.Join(faultNames(), ", "))
			}
			o.faults = append(o.faults, faults[i])
		}
		return o, nil
	}
	for _, f := range faults {
		// Apache Kafka may discard acknowledged writes after these.
		if !f.losesData || !slices.Contains(o.brokers, harness.Java) {
			o.faults = append(o.faults, f)
		}
	}
	return o, nil
}

// role says how a fault's victim is found when its time comes.
type role int

const (
	anyBroker role = iota
	aLeader
	theController
	roles
)

// step is one fault of a round.
type step struct {
	fault  *fault
	role   role
	choice int           // settles whatever else there is to choose
	hold   time.Duration // until the next step, or the healing
}

// round is some faults that overlap and are healed together.
type round struct {
	steps []step
	// settle waits for full ISRs and for progress after healing. Without it, the
	// next round strikes a cluster that is still recovering.
	settle bool
}

// plan deals the faults like cards, so that even a short run has a wide variety.
func plan(o options) (rounds []round) {
	random := rand.New(rand.NewPCG(o.seed, 0))
	var deck []*fault
	for left := o.count; left > 0; {
		r := round{settle: random.IntN(3) > 0}
		for size := min(left, []int{1, 1, 2, 2, 3}[random.IntN(5)]); len(r.steps) < size; left-- {
			if len(deck) == 0 {
				deck = slices.Clone(o.faults)
				random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
			}
			if deck[0].losesData && r.losesData() {
				break
			}
			// Some faults pass unnoticed by the timeouts, and some outlast them.
			hold := 50*time.Millisecond + time.Duration(random.Int64N(int64(sessionTimeout*3/2)))
			r.steps = append(r.steps, step{deck[0], role(random.IntN(int(roles))), random.IntN(1 << 20), hold})
			deck = deck[1:]
		}
		// The promises hold while at most one replica at a time has lost data.
		r.settle = r.settle || r.losesData() || left == 0
		rounds = append(rounds, r)
	}
	return rounds
}

func (r round) losesData() bool {
	return slices.ContainsFunc(r.steps, func(s step) bool { return s.fault.losesData })
}

func (r round) rewinds() bool {
	return slices.ContainsFunc(r.steps, func(s step) bool { return s.fault.name == rewindZooKeeper })
}

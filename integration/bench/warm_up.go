package main

import (
	"fmt"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	// warmUpTurns is how many measured turns one warm-up turn is as long as.
	warmUpTurns = 4
	// settledShare is the part of its CPU time that a warm JVM may still spend compiling.
	settledShare = 0.1
)

// warmUp gives turns until the JVM has all but stopped compiling, and two in a row
// bring no gain in the first figure. Flat figures alone prove nothing: with few
// cores the compiler holds them down for a minute.
func (c *contest) warmUp(load string, contestant int, turn func(label string) []figure) {
	s := c.sides[contestant]
	best, flat, share := 0.0, 0, 0.0
	for n := 1; n <= c.o.warmUps; n++ {
		cpu, compiling := s.cpu(), s.compiling()
		first := turn(fmt.Sprint("warm-up ", n))[0]
		if s.Brokers[0].Kind == harness.Klamm {
			return // one turn fills its buffers
		}
		value := first.value
		if !higherIsBetter(first.name) {
			value = 1 / value
		}
		if flat++; value > 1.05*best {
			flat = 0
		}
		best, share = max(best, value), float64(s.compiling()-compiling)/float64(s.cpu()-cpu)
		if flat >= 2 && share < settledShare {
			return
		}
	}
	if c.o.warmUps > 0 {
		c.results.note("%s had not settled under the %s load after %d turns; compiling took %.0f%% of the last.", s.name, load, c.o.warmUps, 100*share)
	}
}

// compiling is the time that the side's JVMs have spent in their compiler threads.
func (s *side) compiling() (total time.Duration) {
	for _, b := range s.Brokers {
		total += compilerTime(b.Pid())
	}
	return total
}

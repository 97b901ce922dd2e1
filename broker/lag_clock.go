package broker

import (
	"sync/atomic"
	"time"
)

// lagClock is the time by which leaders judge their followers. It stands still while
// this process is frozen or waits for a disk, so that neither counts as their lag.
type lagClock struct {
	last atomic.Pointer[lagReading]
	// A disk that stays slow for longer than a stall takes to be declared does answer, and
	// must not keep a dead follower in the ISR. slowFor belongs to the goroutine that ticks.
	slowFor, longestStop time.Duration
}

type lagReading struct {
	at      time.Time
	elapsed time.Duration
	stopped bool
}

// lagTick is how often the clock is looked after. It stands still once it has missed one.
const lagTick = 100 * time.Millisecond

func newLagClock(stallTimeout time.Duration) *lagClock {
	c := &lagClock{longestStop: 2 * stallTimeout}
	c.last.Store(&lagReading{at: time.Now()})
	return c
}

func (c *lagClock) now() time.Duration {
	last := c.last.Load()
	if last.stopped {
		return last.elapsed
	}
	return last.elapsed + min(time.Since(last.at), 2*lagTick)
}

func (c *lagClock) tick(diskIsSlow bool) {
	c.slowFor += lagTick
	if !diskIsSlow {
		c.slowFor = 0
	}
	c.last.Store(&lagReading{time.Now(), c.now(), diskIsSlow && c.slowFor <= c.longestStop})
}

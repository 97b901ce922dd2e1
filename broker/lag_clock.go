package broker

import (
	"sync/atomic"
	"time"
)

// lagClock is the clock against which leaders measure replica.lag.time.max.ms. It stops while this
// process is frozen or waits for a disk, so that followers are not blamed for the leader's pause.
type lagClock struct {
	last atomic.Pointer[lagReading]
	// interval is the time between calls of tick. The clock stops once it has missed one.
	interval time.Duration
	// longestStop bounds one stop. A disk that is slow for longer without being declared stalled is still
	// working, and must not keep a dead follower in the ISR. slowFor belongs to the goroutine that ticks.
	slowFor, longestStop time.Duration
}

type lagReading struct {
	at      time.Time
	elapsed time.Duration
	stopped bool
}

func newLagClock(maxLag, stallTimeout time.Duration) *lagClock {
	c := &lagClock{interval: min(max(maxLag/60, 100*time.Millisecond), 500*time.Millisecond), longestStop: 2 * stallTimeout}
	c.last.Store(&lagReading{at: time.Now()})
	return c
}

func (c *lagClock) now() time.Duration {
	last := c.last.Load()
	if last.stopped {
		return last.elapsed
	}
	return last.elapsed + min(time.Since(last.at), 2*c.interval)
}

func (c *lagClock) tick(diskIsSlow bool) {
	c.slowFor += c.interval
	if !diskIsSlow {
		c.slowFor = 0
	}
	c.last.Store(&lagReading{time.Now(), c.now(), diskIsSlow && c.slowFor <= c.longestStop})
}

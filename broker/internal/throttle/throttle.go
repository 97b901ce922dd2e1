// Package throttle limits how fast replicas outside the ISR catch up (KIP-73). A broker has one
// Throttle for what it sends as leader and one for what it fetches as follower.
//
// An in-sync replica is never held back, but its traffic uses up the rate, as in Kafka. A Throttle is
// safe for concurrent use, and a nil one is never active.
package throttle

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/log"
)

const (
	// Off is the rate of a throttle that limits nothing.
	Off = -1
	// savedSeconds is how much unused rate can be saved up.
	savedSeconds = 1
	// owedSeconds bounds the debt run up by replicas in sync, which nothing slows.
	owedSeconds = 10
	// longestDelay has waiters look again soon, since the rate may be raised.
	longestDelay = 500 * time.Millisecond
)

// Throttle is a budget of bytes that refills at a rate.
type Throttle struct {
	covers func(log.TopicPartition) bool
	active atomic.Bool

	mu      sync.Mutex
	rate    float64
	balance float64
	updated time.Time
}

// New returns a throttle, still off, for the replicas that covers names.
func New(covers func(log.TopicPartition) bool) *Throttle { return &Throttle{covers: covers} }

// SetRate sets the bytes a second, or Off.
func (t *Throttle) SetRate(now time.Time, rate int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refill(now)
	if rate == Off {
		t.balance = 0
	}
	t.rate = float64(max(rate, 0))
	t.active.Store(rate != Off)
}

// Active reports whether a rate is set. It takes no lock.
func (t *Throttle) Active() bool { return t != nil && t.active.Load() }

// Covers reports whether this broker's replica of a partition is throttled.
func (t *Throttle) Covers(id log.TopicPartition) bool { return t.Active() && t.covers(id) }

// Delay returns how long to hold back, if that many bytes are about to be spent. Zero means go on.
func (t *Throttle) Delay(now time.Time, pending int) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refill(now)
	debt := float64(pending) - t.balance
	if debt <= 0 {
		return 0
	}
	return time.Duration(min(debt/t.rate, longestDelay.Seconds())*float64(time.Second)) + time.Millisecond
}

// Spend counts bytes that a covered replica sent or took.
func (t *Throttle) Spend(now time.Time, bytes int, inSync bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refill(now)
	balance := t.balance - float64(bytes)
	if inSync {
		balance = max(balance, min(t.balance, -owedSeconds*t.rate))
	}
	t.balance = balance
}

func (t *Throttle) refill(now time.Time) {
	if now.After(t.updated) {
		t.balance += now.Sub(t.updated).Seconds() * t.rate
		t.updated = now
	}
	t.balance = min(t.balance, savedSeconds*t.rate)
}

package session

import (
	"time"
)

// Backoff paces the retries of one goroutine: 10 ms at first, doubling up to Limit.
type Backoff struct {
	Limit time.Duration
	last  time.Duration
}

// Next is how long to wait this time.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, 10*time.Millisecond), b.Limit)
	return b.last
}

// Reset starts again from the shortest wait.
func (b *Backoff) Reset() { b.last = 0 }

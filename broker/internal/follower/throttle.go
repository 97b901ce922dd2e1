package follower

import (
	"math"
	"time"
)

// recordThrottled counts the records of a throttled replica (KIP-73). One below the leader's high
// watermark cannot be in sync, so holding it back delays no producer.
func (f *fetcher) recordThrottled(state *partitionState, bytes int, highWatermark int64) {
	state.behind = state.partition.Log().EndOffset() < highWatermark
	if f.config.Throttle.Covers(state.id) {
		f.config.Throttle.Spend(f.sched.Now(), bytes, !state.behind)
	}
}

// delayThrottled suspends the throttled replicas that are behind while the rate is used
// up, and returns how long until they may try again.
func (f *fetcher) delayThrottled(now time.Time) time.Duration {
	next, delay := time.Duration(math.MaxInt64), f.config.Throttle.Delay(now, 0)
	if delay == 0 {
		return next
	}
	for _, state := range f.session.changed {
		if state.behind && !state.delayed && !state.removed && f.config.Throttle.Covers(state.id) {
			f.session.delay(state, now.Add(delay))
			next = delay
		}
	}
	return next
}

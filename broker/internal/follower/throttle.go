package follower

import (
	"math"
	"time"
)

// recordThrottled counts the records of a throttled replica (KIP-73). One below the leader's high
// watermark cannot be in sync, so holding it back delays no producer.
func (f *fetcher) recordThrottled(c *partitionState, bytes int, highWatermark int64) {
	c.behind = c.partition.Log().EndOffset() < highWatermark
	if f.config.Throttle.Covers(c.id) {
		f.config.Throttle.Spend(f.sched.Now(), bytes, !c.behind)
	}
}

// suspendThrottled suspends the throttled replicas that are behind while the rate is used
// up, and returns how long until they may try again.
func (f *fetcher) suspendThrottled(now time.Time) time.Duration {
	next, delay := time.Duration(math.MaxInt64), f.config.Throttle.Delay(now, 0)
	if delay == 0 {
		return next
	}
	for _, c := range f.session.changed {
		if c.behind && !c.suspended && !c.removed && f.config.Throttle.Covers(c.id) {
			f.session.suspend(c, now.Add(delay))
			next = delay
		}
	}
	return next
}

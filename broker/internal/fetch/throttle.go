package fetch

import (
	"slices"
	"time"

	"github.com/klamm/klamm/log"
)

// throttled reports whether the leader's throttle counts what a follower reads of an entry.
func (f *delayedFetch) throttled(e *cachedPartition) (counted, inSync bool) {
	if e.result.Len() == 0 || !f.options.Throttle.Covers(e.partition.ID()) {
		return false, false
	}
	return true, slices.Contains(e.partition.ISR(), f.reader.Replica)
}

// applyThrottle withholds an entry's records from a follower outside the ISR if the throttle is used
// up. pending is the throttled bytes already in the response, and the new total is returned.
func (f *delayedFetch) applyThrottle(e *cachedPartition, pending int) int {
	counted, inSync := f.throttled(e)
	if !counted {
		return pending
	}
	if delay := f.options.Throttle.Delay(time.Now(), pending); delay > 0 && !inSync {
		f.throttleDelay = delay
		dropRecords(e)
	}
	return pending + e.result.Len()
}

// dropRecords drops what was read, and has the next request look at the entry first.
func dropRecords(e *cachedPartition) {
	e.result.Span.Release()
	e.result.Span, e.result.Aborted, e.result.More = log.Span{}, nil, true
}

// recordThrottled counts the records that are about to be sent.
func (f *delayedFetch) recordThrottled() {
	for _, e := range f.session.active {
		if counted, inSync := f.throttled(e); counted {
			f.options.Throttle.Spend(time.Now(), e.result.Len(), inSync)
		}
	}
}

package accounting

import "time"

const micros, millis = time.Microsecond, time.Millisecond

// Bounds are the upper ends of a Histogram's buckets. One lies just above 500 ms, the usual wait of a fetch.
var Bounds = [...]time.Duration{
	100 * micros, 250 * micros, 500 * micros, millis, 2 * millis, 3 * millis, 5 * millis, 7500 * micros,
	10 * millis, 15 * millis, 25 * millis, 40 * millis, 60 * millis, 100 * millis, 150 * millis, 250 * millis,
	400 * millis, 550 * millis, 750 * millis, time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second,
}

// Histogram counts durations. Its owner locks it.
type Histogram struct {
	// Buckets are not cumulative. The last has no upper end.
	Buckets [len(Bounds) + 1]int64
	// Seconds is the sum. As a Duration, the waits of 10,000 consumers would overflow it in eleven days.
	Seconds float64
}

// Observe counts one duration.
func (h *Histogram) Observe(took time.Duration) {
	bucket := 0
	for bucket < len(Bounds) && took > Bounds[bucket] {
		bucket++
	}
	h.Buckets[bucket]++
	h.Seconds += float64(took) * 1e-9
}

func (h *Histogram) add(other *Histogram) {
	for i, count := range other.Buckets {
		h.Buckets[i] += count
	}
	h.Seconds += other.Seconds
}

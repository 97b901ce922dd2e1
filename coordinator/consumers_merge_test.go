package coordinator

import (
	"testing"
	"testing/synctest"
	"time"
)

// The clock is virtual, so the durations are exact.
func TestHowLongAMultiWaitsForCompany(t *testing.T) {
	const gap, took = time.Millisecond, 3 * time.Millisecond
	three := []int{3, 3, 3}
	for name, c := range map[string]struct {
		answered []int
		took     time.Duration
		// arrivals are the sizes of jobs. The first is there at once, and the others come a gap apart.
		arrivals []int
		wait     time.Duration
		jobs     int
	}{
		"the first ever":        {nil, 0, []int{3}, 0, 1},
		"a lone committer":      {[]int{floodOps}, took, []int{3}, 0, 1},
		"the crowd returns":     {three, took, []int{3, 3, 3}, 2 * gap, 3},
		"some of it stays away": {three, took, []int{3, 3}, took, 2},
		"a flood ebbs":          {[]int{floodOps - 1, 1}, took, []int{3}, floodPatience * took, 1},
		"a slow ZooKeeper":      {three, time.Minute, []int{3}, maxHold, 1},
		"enough has come":       {three, took, []int{3, worthOverlapping}, gap, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := newMultiMerger(t.Context())
			var answered []*multiJob
			for _, count := range c.answered {
				answered = append(answered, &multiJob{count: count})
			}
			m.expectCrowd(answered, c.took)
			m.enqueue(&multiJob{ctx: t.Context(), count: c.arrivals[0]})
			go func() {
				for _, count := range c.arrivals[1:] {
					time.Sleep(gap)
					m.enqueue(&multiJob{ctx: t.Context(), count: count})
				}
			}()
			began := time.Now()
			if jobs := m.next(); time.Since(began) != c.wait || len(jobs) != c.jobs {
				t.Errorf("%s: %d jobs left after %v, not %d after %v", name, len(jobs), time.Since(began), c.jobs, c.wait)
			}
		})
	}
}

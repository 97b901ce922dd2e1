package coordinator

import (
	"testing"
	"time"
)

func TestEachControllerWithABadLinkStaysLongerThanTheLast(t *testing.T) {
	var c connectivityState
	now := time.Now()
	for _, step := range []struct {
		term         int64
		badLink, won bool
		stays        time.Duration
	}{
		{1, false, true, 0}, {1, true, true, 0}, {2, true, true, 10 * time.Second}, {3, true, false, 0},
		{4, true, true, 40 * time.Second}, {4, false, true, 0}, {5, true, true, 10 * time.Second},
	} {
		now = now.Add(time.Minute)
		c.noteElection(step.term, step.badLink, step.won, now)
		if got := max(c.nextResignation.Sub(now), 0); got != step.stays {
			t.Fatalf("%+v: it stays for %s", step, got)
		}
	}
}

package broker

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestASlowDiskStopsTheLagClockForAWhileOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := newLagClock(30*time.Second, 10*time.Second)
		for _, step := range []struct {
			slow        bool
			lasts, want time.Duration
		}{{false, time.Second, time.Second}, {true, 20 * time.Second, time.Second}, {true, 5 * time.Second, 6 * time.Second}, {false, time.Second, 7 * time.Second}, {true, time.Second, 7 * time.Second}} {
			for range step.lasts / clock.interval {
				clock.tick(step.slow)
				time.Sleep(clock.interval)
			}
			if got := clock.now(); got != step.want {
				t.Fatalf("after %+v it shows %s", step, got)
			}
		}
	})
}

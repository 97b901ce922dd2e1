package throttle

import (
	"testing"
	"time"

	"github.com/klamm/klamm/log"
)

var start = time.Unix(1e9, 0)

func at(rate int64) *Throttle {
	t := New(func(log.TopicPartition) bool { return true })
	t.SetRate(start, rate)
	return t
}

// wait returns when the throttle next lets bytes pass, or gives up after an hour.
func wait(t *Throttle, now time.Time) time.Time {
	for delay := t.Delay(now, 0); delay > 0 && now.Sub(start) < time.Hour; delay = t.Delay(now, 0) {
		now = now.Add(delay)
	}
	return now
}

func TestTheRateHoldsWhateverTheSizeOfAFetch(t *testing.T) {
	for _, size := range []int{100, 5000, 100_000} {
		throttle, now := at(1000), start
		for range 200_000 / size {
			throttle.Spend(now, size, false)
			now = wait(throttle, now)
		}
		if took := now.Sub(start).Round(time.Second); took != 200*time.Second {
			t.Errorf("200 kB in fetches of %d bytes took %s at 1 kB/s", size, took)
		}
	}
}

func TestSavingsAndTheDebtOfReplicasInSyncAreBounded(t *testing.T) {
	throttle, later := at(1000), start.Add(time.Minute)
	if throttle.Delay(later, 1000) != 0 || throttle.Delay(later, 1001) == 0 {
		t.Error("an idle minute should save one second's bytes")
	}
	throttle.Spend(later, 1<<30, true)
	if took := wait(throttle, later).Sub(later).Round(time.Second); took != owedSeconds*time.Second {
		t.Errorf("held back for %s", took)
	}
}

func TestANewRateAppliesToWhatIsOwed(t *testing.T) {
	throttle := at(0)
	throttle.Spend(start, 1<<20, false)
	if wait(throttle, start).Sub(start) < time.Hour {
		t.Error("a rate of zero let bytes pass")
	}
	later := start.Add(2 * time.Hour)
	throttle.SetRate(later, 1<<20)
	if throttle.Delay(later, 0) == 0 || throttle.Delay(later.Add(time.Second), 0) != 0 {
		t.Error("1 MiB should take a second at 1 MiB/s")
	}
	if throttle.SetRate(later, Off); throttle.Covers(log.TopicPartition{}) {
		t.Error("a throttle that is off covers a replica")
	}
}

package session

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/coordinator/sched"
)

func TestOnlySilenceIsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newOutageMonitor(sched.Of(t.Context()))
		k := &Keeper{monitor: m}
		after := func(d time.Duration, what string, want bool) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			if answering, _ := k.Outage(); (answering.Err() != nil) != want {
				t.Fatalf("%s: away is %v", what, !want)
			}
		}
		after(time.Hour, "idle", false)
		m.sent()
		for range 10 {
			m.sent()
			after(OutagePatience-1, "busy, but answering", false)
			m.returned(true)
		}
		_, over := k.Outage()
		after(OutagePatience, "frozen", true)
		m.setOffline(true)
		m.returned(false)
		after(time.Hour, "disconnected", true)
		m.setOffline(false)
		<-over
		after(time.Hour, "back", false)
		m.setOffline(true)
		after(OutagePatience-1, "electing a leader", false)
		after(1, "gone", true)
	})
}

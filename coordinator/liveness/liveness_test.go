package liveness

import "testing"

// run lets ticks pass in which only these peers answer their pings.
func run(v *View, ticks int, heard ...int32) {
	for tick := range ticks {
		if v.Tick(); tick%PingEvery == 0 {
			for _, id := range heard {
				v.OnPingResponse(id)
			}
		}
	}
}

func viewOf(peers ...int32) *View {
	v := NewView()
	for _, id := range peers {
		v.Add(id)
	}
	return v
}

func TestOnlyABrokerThatHearsOthersSuspects(t *testing.T) {
	v := viewOf(2, 3)
	if run(v, suspectAfter-1, 3); v.Suspects(2) {
		t.Error("it suspects too soon")
	}
	if run(v, 1, 3); !v.Suspects(2) || v.Suspects(3) || v.SuspicionsNeeded() != 2 {
		t.Error("it does not suspect just the silent peer, with a second opinion")
	}
	if run(v, TimeoutTicks); v.Suspects(2) || v.Suspects(3) {
		t.Error("it suspects though it hears nobody")
	}
}

func TestABrokerLeavesOnlyOnTheWordOfTwoAndReturnsWithAnyAnswer(t *testing.T) {
	v := viewOf(2, 3)
	run(v, TimeoutTicks)
	v.OnSuspectedBy([]int32{2})
	if run(v, 1); v.Isolated() {
		t.Error("one peer was enough")
	}
	v.OnSuspectedBy([]int32{3})
	if run(v, 100); !v.Isolated() {
		t.Error("it has not stayed away")
	}
	if run(v, 1, 3); v.Isolated() {
		t.Error("it has not returned")
	}
}

func TestALinkIsBadOnceItHasStayedSo(t *testing.T) {
	v := viewOf(2, 3)
	run(v, suspectAfter, 3)
	v.OnZooKeeperResponse(2)
	v.OnSuspectedBy([]int32{2})
	if run(v, 1, 3); v.HasBadLink() {
		t.Error("at once")
	}
	if run(v, badLinkAfter, 3); !v.HasBadLink() {
		t.Error("never")
	}
	if run(v, 2*suspicionTTL, 2, 3); v.HasBadLink() {
		t.Error("for ever")
	}
}

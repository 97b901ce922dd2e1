package offsets

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// The clock is virtual, so the durations are exact.
func TestWhatEndsAGathering(t *testing.T) {
	const event, round = time.Millisecond, 5 * time.Millisecond
	add := func(kind writeKind) func(*Ledger) {
		return func(l *Ledger) { l.enqueue(&Write{kind: kind}) }
	}
	published := func(commits, barriers int) func(*Ledger) {
		return func(l *Ledger) {
			r := copyRound{began: time.Now().Add(-round)}
			for i := range commits + barriers {
				r.writes = append(r.writes, &Write{changes: make([]Change, max(0, commits-i))})
			}
			l.expectCrowd(r)
			l.publishing = false
			l.stir()
		}
	}
	for name, c := range map[string]struct {
		publishing bool
		events     []func(*Ledger)
		want       time.Duration
	}{
		"an idle ledger":          {false, nil, 0},
		"ZooKeeper is away":       {true, []func(*Ledger){add(kindChange)}, maxGather},
		"a rebalance":             {true, []func(*Ledger){add(kindMembership)}, event},
		"a marker":                {true, []func(*Ledger){add(kindMarker)}, event},
		"an OffsetFetch":          {true, []func(*Ledger){add(kindMirror)}, event},
		"closing":                 {true, []func(*Ledger){func(l *Ledger) { l.stop() }}, event},
		"only barriers came last": {true, []func(*Ledger){published(0, 2)}, event},
		"the crowd returns":       {true, []func(*Ledger){published(2, 0), add(kindChange), add(kindChange)}, 3 * event},
		"the crowd stays away":    {true, []func(*Ledger){published(2, 0)}, event + round},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := &Ledger{stirred: make(chan struct{}, 1), publishing: c.publishing, replicating: true, queue: []*Write{{}}}
			l.life, l.stop = context.WithCancel(t.Context())
			defer l.stop()
			go func() {
				for _, happen := range c.events {
					time.Sleep(event)
					l.mu.Lock()
					happen(l)
					l.mu.Unlock()
				}
			}()
			began := time.Now()
			l.mu.Lock()
			defer l.mu.Unlock()
			if l.gather(); time.Since(began) != c.want {
				t.Errorf("%s: it took %v, not %v", name, time.Since(began), c.want)
			}
		})
	}
}

package rewind

import (
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
)

func TestAHistoryCoversOnlyItsOwnWrites(t *testing.T) {
	h := History{Terms: []Term{{1, 10}, {2, 20}}, Count: 30}
	wrapped := History{Terms: []Term{{1, math.MaxInt32 - 1}}, Count: math.MinInt32 + 1}
	partial := h
	partial.Partial = true
	for name, c := range map[string]struct {
		history History
		stamp   Stamp
		want    bool
	}{
		"no write":                            {History{}, Stamp{}, true},
		"the last write":                      {h, Stamp{2, 30}, true},
		"a later write":                       {h, Stamp{2, 31}, false},
		"the end of an earlier term":          {h, Stamp{1, 20}, true},
		"a count that another term has taken": {h, Stamp{1, 21}, false},
		"another term":                        {h, Stamp{3, 5}, false},
		"an empty history":                    {History{}, Stamp{1, 0}, false},
		"a term that was left out":            {partial, Stamp{3, 10}, true},
		"a term that cannot have been":        {partial, Stamp{3, 11}, false},
		"a count that has wrapped around":     {wrapped, Stamp{1, math.MaxInt32}, true},
	} {
		if got := c.history.Covers(c.stamp); got != c.want {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestAHistoryIsBounded(t *testing.T) {
	var h History
	for id := range uint64(10 * maxTerms) {
		h = h.Begin(id + 1)
		h.Count++
	}
	if len(h.Terms) != maxTerms || len(h.Recent().Terms) != recentTerms || !h.Recent().Covers(Stamp{1, 1}) {
		t.Errorf("%d terms, of which %d are recent", len(h.Terms), len(h.Recent().Terms))
	}
}

func TestFork(t *testing.T) {
	log := func(end int64, epochs ...Epoch) Log { return Log{End: end, Epochs: epochs} }
	first := Epoch{0, 0, 7}
	for name, c := range map[string]struct {
		a, b Log
		want int64
	}{
		"a prefix":                         {log(5, first), log(20, first, Epoch{1, 10, 8}), 5},
		"a tail that was never copied":     {log(12, first), log(20, first, Epoch{1, 10, 8}), 10},
		"two leaders of one epoch":         {log(13, first, Epoch{1, 10, 9}), log(20, first, Epoch{1, 10, 8}), 10},
		"the same, from different offsets": {log(13, first, Epoch{1, 8, 9}), log(20, first, Epoch{1, 10, 8}), 8},
		"a compacted first batch":          {log(13, first, Epoch{1, 10, 0}), log(20, first, Epoch{1, 10, 8}), 13},
		"retention on one":                 {log(15, Epoch{1, 12, 0}), log(20, first, Epoch{1, 10, 8}), 15},
		"one ends before the other starts": {log(5, first), log(20, Epoch{3, 15, 0}), 5},
		"nothing in common":                {log(5, first), log(20, Epoch{0, 0, 8}), 0},
		"an empty log":                     {log(0), log(20, first), 0},
	} {
		if there, back := DivergenceOffset(c.a, c.b), DivergenceOffset(c.b, c.a); there != c.want || back != c.want {
			t.Errorf("%s: %d and %d, not %d", name, there, back, c.want)
		}
	}
}

func TestAMemoryThatIsAheadWaitsForANewGeneration(t *testing.T) {
	var saved Seen
	m := NewDetector(Seen{}, func(seen Seen) { saved = seen })
	then, now := History{Terms: []Term{{1, 0}}, Count: 5}, History{Terms: []Term{{1, 0}}, Count: 9}
	if !m.AcceptRequest(1, &ZooKeeperPosition{History: now}, false) || !m.AcceptRequest(1, &ZooKeeperPosition{History: then}, false) || saved.Stamp != now.Latest() {
		t.Fatalf("two orders of one term leave %+v", saved)
	}

	m = NewDetector(saved, func(seen Seen) { saved = seen })
	rewound := then.Begin(2)
	if m.AcceptRequest(2, &ZooKeeperPosition{History: rewound}, false) || m.Verify(m.Seen(), Reading{History: rewound}) == "" || m.AcceptRequest(2, nil, false) || m.Verified() {
		t.Fatal("a ZooKeeper that lacks a write is trusted")
	}
	generation, err := NextGeneration(time.Time{}, 2)
	filed := Reading{History: rewound, Record: Record{Generation: generation}}
	if reason := m.Verify(m.Seen(), filed); err != nil || reason != "" || !m.Ahead() || m.Verified() {
		t.Fatalf("once there is a record: %q, %v", reason, err)
	}
	if allowed, ahead, _ := m.AcceptQuery(ZooKeeperPosition{generation, rewound}); !allowed || !ahead {
		t.Fatal("the new controller is not told")
	}
	if !m.AcceptRequest(generation+1, &ZooKeeperPosition{generation, rewound}, false) || m.Verify(m.Seen(), filed) != "" || !m.Verified() || m.AcceptRequest(3, nil, false) {
		t.Fatalf("after the recovery it remembers %+v", saved)
	}
	if m.Verify(m.Seen(), Reading{History: rewound}) == "" {
		t.Error("the loss of the record goes unnoticed")
	}
}

func TestAMarkThatFellBackIsNoticed(t *testing.T) {
	for _, c := range []struct {
		now  Reading
		lost bool
	}{{Reading{Marked: true, Mark: 4}, false}, {Reading{Marked: true, Mark: 3}, false}, {Reading{Marked: true, Mark: 2}, true}, {Reading{}, true}} {
		m := NewUnsavedDetector()
		m.Marked(0, 3)
		if reason := m.Verify(m.Seen(), c.now); (reason != "") != c.lost {
			t.Errorf("%+v: %q", c.now, reason)
		}
	}
}

func TestAWrongClockDoesNotUseUpTheEpochs(t *testing.T) {
	for _, year := range []int{1970, 2100} {
		if generation, err := NextGeneration(time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC), 5); err != nil || generation != 5+epochMargin {
			t.Errorf("in %d: %d, %v", year, generation, err)
		}
	}
	if _, err := NextGeneration(time.Now(), MaxEpoch); err == nil {
		t.Error("an epoch passes the limit")
	}
}

func FuzzOrigin(f *testing.F) {
	var tags kmsg.Tags
	SetPosition(&tags, ZooKeeperPosition{7, History{Terms: []Term{{1, 2}, {3, 4}}, Partial: true, Count: 5}})
	f.Add(tagged.Origin.Bytes(&tags))
	f.Add([]byte{1})
	f.Fuzz(func(t *testing.T, value []byte) {
		var in, out kmsg.Tags
		tagged.Origin.SetBytes(&in, value)
		if origin := PositionOf(&in); origin != nil {
			if SetPosition(&out, *origin); !reflect.DeepEqual(PositionOf(&out), origin) {
				t.Errorf("%+v comes back as %+v", origin, PositionOf(&out))
			}
		}
	})
}

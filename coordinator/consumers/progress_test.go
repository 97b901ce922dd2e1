package consumers

import (
	"math"
	"reflect"
	"testing"

	"github.com/klamm/klamm/coordinator/internal/session"
)

const (
	atSeven         = `{"version":1,"leader_epoch":2,"offset":7}`
	restoredAtSeven = `{"version":1,"leader_epoch":2,"offset":7,"restored":true}`
	atNine          = `{"version":1,"leader_epoch":2,"offset":9}`
)

// Offset znodes that are no newer than the position can pass for orphans, and a restore creates them just after it.
func TestCatchingUpDoesNotMakeARestoredPositionNewer(t *testing.T) {
	for data, want := range map[string]int64{restoredAtSeven: 10, atSeven: 20} {
		node := session.Node{Exists: true, Data: []byte(data), Stat: session.Stat{Version: 1, Czxid: 10, Mzxid: 20}}
		if got := newProgressNode(node, false).zxid; got != want {
			t.Errorf("%s dates from %d, not %d", data, got, want)
		}
	}
}

func TestWhatTheMultisOfOneWriteLeaveInTheProgressZnode(t *testing.T) {
	for name, c := range map[string]struct {
		found, meanwhile string
		first, second    int32
	}{
		"new":                  {"", "", 0, 1},
		"in use":               {atSeven, atSeven, 4, 5},
		"restored":             {atSeven, restoredAtSeven, 0, 1},
		"partly caught up":     {restoredAtSeven, restoredAtSeven, 1, 2},
		"unreadable":           {"seven", "seven", 0, 1},
		"as its version wraps": {atSeven, atSeven, math.MaxInt32, math.MinInt32},
		"after it has wrapped": {atSeven, atSeven, math.MinInt32, math.MinInt32 + 1},
	} {
		node := session.Node{Exists: true, Data: []byte(c.found), Stat: session.Stat{Version: c.first}}
		l := &Fence{progressPath: "/p", progress: newProgressNode(node, false)}
		next := progressRecord{Position: Position{LeaderEpoch: 2, Offset: 9}}.encode()

		got := []session.Op{l.fenceOps(nil)[1]}
		l.recordWrite(nil)
		got = append(got, l.fenceOps(next)[1])
		want := []session.Op{session.Set("/p", []byte(c.meanwhile), c.first), session.Set("/p", []byte(atNine), c.second)}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestAnEarlierProgressShowsARewindWhateverItsVersion(t *testing.T) {
	at := func(epoch int32, offset int64, version int32) session.Node {
		position := Position{epoch, offset}
		return session.Node{Exists: true, Data: newProgressRecord(Progress{position, position}).encode(), Stat: session.Stat{Version: version}}
	}
	known := newProgressNode(at(7, 100, 50), false)
	for name, c := range map[string]struct {
		stored  session.Node
		rewound bool
	}{
		"a copy from before an earlier rewind": {at(3, 90, 900), true},
		"an earlier offset":                    {at(7, 99, 50), true},
		"the same":                             {at(7, 100, 50), false},
		"a write that timed out and landed":    {at(7, 101, 51), false},
		"a later leader with a shorter log":    {at(8, 20, 51), false},
	} {
		if got := known.isAheadOf(c.stored); got != c.rewound {
			t.Errorf("%s: rewound is %v", name, got)
		}
	}
}

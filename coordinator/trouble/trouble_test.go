package trouble

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestTroubleStandsUntilItIsClearedOrLapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var board Board
		expect := func(want ...Entry) {
			t.Helper()
			if got := board.Entries(); !slices.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
		one, other := board.For("one"), board.For("other")
		one.Report(Away, "kdc", errors.New("first"))
		one.Report(Slow, "kdc", nil)
		other.Report(Away, "kdc", errors.New("other"))
		time.Sleep(Lapse / 2)
		one.Report(Away, "kdc", errors.New("second"))
		one.Clear("kdc", Slow)
		expect(Entry{Away, "one", "kdc", "second", Lapse / 2, 0}, Entry{Away, "other", "kdc", "other", Lapse / 2, Lapse / 2})
		time.Sleep(Lapse)
		expect(Entry{Away, "one", "kdc", "second", Lapse * 3 / 2, Lapse})
		one.Clear("kdc")
		expect()
	})
}

func TestOneKindCannotFillTheBoard(t *testing.T) {
	var board Board
	r, long := board.For("login"), strings.Repeat("é", 5000)
	r.Report(Refused, "ZooKeeper", nil)
	for i := range 10 * MaxEntries {
		r.Report(ClockSkew, fmt.Sprint(i, long), errors.New(long))
	}
	entries := board.Entries()
	if len(entries) > MaxEntries || entries[len(entries)-1].Peer != "ZooKeeper" || len(entries[0].Peer)+len(entries[0].Cause) > 1000 {
		t.Errorf("%d entries, from %+v to %+v", len(entries), entries[0], entries[len(entries)-1])
	}
}

func TestNoBoardDiscards(t *testing.T) {
	var board *Board
	for _, r := range []Reporter{{}, board.For("login")} {
		r.Report(Away, "kdc", errors.New("away"))
		r.Clear("kdc")
	}
	if got := board.Entries(); len(got) != 0 {
		t.Errorf("got %v", got)
	}
}

package status

import (
	"fmt"
	"testing"
	"time"
)

func lagging(committed, starts, ends Offsets) Group {
	var g Group
	g.SetCommitted(committed)
	g.SetLag(starts, ends)
	return g
}

func TestAnUnknownLagInSecondsIsNeverZero(t *testing.T) {
	now, a, b := time.UnixMilli(1_000_000), ID{"t", 0}, ID{"t", 1}
	for name, c := range map[string]struct {
		times Times
		want  string
	}{
		"the oldest counts":          {Times{{a, 7}: 990_000, {b, 5}: 998_500}, "10 1.5 10"},
		"one is not found":           {Times{{a, 7}: 990_000}, "10 -1 -1"},
		"only markers are left":      {Times{{a, 7}: NothingToRead, {b, 5}: 1_000_500}, "0 0 0"},
		"a record is from next year": {Times{{a, 7}: 1 << 40, {b, 5}: 999_000}, "-1 1 -1"},
	} {
		g := lagging(Offsets{a: 2, b: 5}, Offsets{a: 7, b: 0}, Offsets{a: 9, b: 9})
		g.SetLagSeconds(c.times, now)
		if got := fmt.Sprint(g.Partitions[0].LagSeconds, g.Partitions[1].LagSeconds, g.LagSeconds); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestLookUpsAreBoundedAndReachEveryGroupInTheEnd(t *testing.T) {
	groups, known := make([]Group, 20_000), Times{}
	for i := range groups {
		committed, starts, ends := Offsets{}, Offsets{}, Offsets{}
		for p := range int32(3) {
			committed[ID{"t", p}], starts[ID{"t", p}], ends[ID{"t", p}] = int64(i), 0, 1e6
		}
		groups[i] = lagging(committed, starts, ends)
	}
	for round := range 3 {
		for id, offsets := range WantedTimes(groups, known) {
			for _, offset := range offsets {
				known[Position{id, offset}] = 0
			}
		}
		if _, worst := known[groups[0].Partitions[0].Next()]; !worst || len(known) != (round+1)*MaxTimeLookUps {
			t.Fatalf("%d times are known after round %d; that of the group furthest behind: %v", len(known), round, worst)
		}
	}
}

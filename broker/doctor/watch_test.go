package doctor

import (
	"slices"
	"testing"
	"time"
)

func TestOnlyWhatLastsIsFound(t *testing.T) {
	start := time.Unix(1000, 0)
	down := func(broker string) Finding { return Finding{Kind: "down", subject: broker, check: "brokers"} }
	failed := Finding{Kind: unchecked, subject: "brokers", check: "brokers"}
	old := Finding{Kind: "old", since: start.Add(-time.Hour)}
	move := func(backlog int64) Finding { return Finding{Kind: "move", backlog: backlog} }
	group := func(eventCount int64) Finding { return Finding{Kind: "group", eventCount: eventCount} }
	// Looks are 30 s apart, and the last is the one that settles it.
	for name, c := range map[string]struct {
		looks [][]Finding
		want  []string
	}{
		"a lasting fault":           {[][]Finding{{down("1")}, {down("1")}, {down("1")}}, []string{"down"}},
		"one broker after another":  {[][]Finding{{down("1")}, {down("2")}}, nil},
		"an old fault, seen twice":  {[][]Finding{{old}, {old}}, []string{"old"}},
		"an old fault that passes":  {[][]Finding{{old}, {}}, nil},
		"a look that fails":         {[][]Finding{{down("1")}, {failed}, {down("1")}}, []string{"down"}},
		"looks that go on failing":  {[][]Finding{{down("1")}, {failed}, {failed}}, []string{unchecked}},
		"a move that gains":         {[][]Finding{{move(9)}, {move(8)}}, nil},
		"a move that loses ground":  {[][]Finding{{move(9)}, {move(11)}, {move(10)}}, []string{"move"}},
		"a group that has settled":  {[][]Finding{{group(5)}, {group(5)}, {group(5)}}, nil},
		"a group that is still off": {[][]Finding{{group(5)}, {group(6)}}, []string{"group"}},
	} {
		w := newWatch(c.looks[0], start, time.Minute)
		for i, scan := range c.looks[1:] {
			if done := w.update(scan, start.Add(time.Duration(i+1)*30*time.Second)); done != (i == len(c.looks)-2) {
				t.Errorf("%s: after look %d, settled is %v", name, i+2, done)
			}
		}
		var got []string
		for _, f := range w.findings() {
			got = append(got, f.Kind)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: found %v, want %v", name, got, c.want)
		}
	}
}

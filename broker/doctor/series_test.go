package doctor

import (
	"fmt"
	"testing"
	"time"
)

func TestASeriesCountsOnlyWhatLasts(t *testing.T) {
	down, disk := Finding{Kind: "down", subject: "2"}, Finding{Kind: "disk", since: longAgo}
	move := func(backlog int64) Finding { return Finding{Kind: stuckReassignment, backlog: backlog} }
	kinds := func(findings []Finding) (names []string) {
		for _, f := range findings {
			names = append(names, f.Kind)
		}
		return names
	}
	var series Series
	began := time.Now()
	for _, step := range []struct {
		second int
		found  []Finding
		want   string
	}{
		{0, []Finding{disk, down, move(90)}, "[disk] [down]"},
		{59, []Finding{down, move(90)}, "[] [down]"},
		{60, []Finding{down, move(80)}, "[down] []"},
		{70, []Finding{move(80)}, "[] []"},
		{120, []Finding{down, move(85)}, "[stuck-reassignment] [down]"},
	} {
		counted, young := series.add(step.found, began.Add(time.Duration(step.second)*time.Second), time.Minute)
		if got := fmt.Sprint(kinds(counted), kinds(young)); got != step.want {
			t.Errorf("after %d s the findings are %s, want %s", step.second, got, step.want)
		}
	}
}

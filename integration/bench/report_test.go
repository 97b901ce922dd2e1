package main

import (
	"strings"
	"testing"
)

func TestReportShowsMediansSpreadAndTheRatioToTheBetterKafka(t *testing.T) {
	r := report{contestants: []contestant{klamm, kafka39, kafka4}}
	for _, value := range []float64{9e6, 2e6, 3e6} {
		r.add("bulk", 0, figure{"records/s", value})
	}
	for _, value := range []float64{400e3, 800e3} {
		r.add("bulk", 1, figure{"records/s", value})
	}
	r.add("bulk", 2, figure{"records/s", 500e3}, figure{"ms", 2})
	r.add("bulk", 1, figure{"ms", 4}, figure{"MiB", 0.04567})
	r.add("bulk", 0, figure{"ms", 1})
	var out strings.Builder
	r.print(&out)
	got := strings.Join(strings.Fields(out.String()), " ")
	want := "| bulk | records/s | 3.00 M (2.00 M to 9.00 M) | 600 k (400 k to 800 k) | 500 k | 5.00 | at least 1.5: met | " +
		"| | ms | 1.00 | 4.00 | 2.00 | 0.500 | | | | MiB | - | 0.0457 | - | - | |"
	if !strings.HasSuffix(got, want) {
		t.Errorf("got\n%s\nwant it to end with\n%s", got, want)
	}
}

func TestAMissedTargetShowsInTableAndChart(t *testing.T) {
	r := report{contestants: []contestant{klamm, kafka39}}
	r.add("groups", 0, figure{statusTime, 6})
	r.add("start", 0, figure{"ms", 200})
	r.add("start", 1, figure{"ms", 2000})
	var table, chart strings.Builder
	r.print(&table)
	r.chart(&chart)
	if !strings.Contains(table.String(), "at most 0.05: **missed**") || !strings.Contains(table.String(), "at most 5: **missed**") ||
		!strings.Contains(chart.String(), `fill="#e8833a"`) || !strings.Contains(chart.String(), ">10.0×<") {
		t.Errorf("got\n%s\n%s", &table, &chart)
	}
}

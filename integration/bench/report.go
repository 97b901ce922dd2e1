package main

import (
	"fmt"
	"io"
	"math"
	"slices"
)

// figure is one reading from one turn.
type figure struct {
	name  string
	value float64
}

type row struct {
	load, figure string
	samples      [2][]float64 // by contestant
}

// report collects readings into rows, in the order they first appear.
type report struct {
	rows  []*row
	notes []string
	// againstKlamm says that the second contestant is another build of klamm, against which there are no targets.
	againstKlamm bool
}

func (r *report) add(load string, contestant int, figures ...figure) {
	for _, f := range figures {
		i := slices.IndexFunc(r.rows, func(row *row) bool { return row.load == load && row.figure == f.name })
		if i < 0 {
			i, r.rows = len(r.rows), append(r.rows, &row{load: load, figure: f.name})
		}
		r.rows[i].samples[contestant] = append(r.rows[i].samples[contestant], f.value)
	}
}

func (r *report) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *report) print(w io.Writer) {
	table := [][6]string{{"Load", "Figure", "klamm", "Kafka 3.9", "klamm / Kafka", "Target"}, {"---", "---", "---", "---", "---", "---"}}
	if r.againstKlamm {
		table[0][3], table[0][4] = "other", "klamm / other"
	}
	for i, row := range r.rows {
		load, ratio := row.load, "-"
		if i > 0 && r.rows[i-1].load == load {
			load = ""
		}
		if ours, theirs := row.samples[0], row.samples[1]; len(ours) > 0 && len(theirs) > 0 {
			ratio = number(median(ours) / median(theirs))
		}
		target := ""
		if v, ok := row.verdict(); ok && !r.againstKlamm {
			target = v.String()
		}
		table = append(table, [6]string{load, row.figure, summary(row.samples[0]), summary(row.samples[1]), ratio, target})
	}
	var widths [6]int
	for _, line := range table {
		for i, cell := range line {
			widths[i] = max(widths[i], len(cell))
		}
	}
	for _, line := range table {
		for i, cell := range line {
			fmt.Fprintf(w, "| %-*s ", widths[i], cell)
		}
		fmt.Fprintln(w, "|")
	}
	for _, note := range r.notes {
		fmt.Fprintf(w, "\n%s\n", note)
	}
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func summary(samples []float64) string {
	switch len(samples) {
	case 0:
		return "-"
	case 1:
		return number(samples[0])
	}
	return fmt.Sprintf("%s (%s to %s)", number(median(samples)), number(slices.Min(samples)), number(slices.Max(samples)))
}

// number keeps three digits, which is more than a shared machine repeats.
func number(x float64) string {
	unit := ""
	switch {
	case x >= 1e6:
		x, unit = x/1e6, " M"
	case x >= 1e4:
		x, unit = x/1e3, " k"
	case x <= 0:
		return "0"
	}
	return fmt.Sprintf("%.*f%s", max(0, 2-int(math.Floor(math.Log10(x)))), x, unit)
}

package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/klamm/klamm/integration/internal/harness"
)

// figure is one reading from one turn.
type figure struct {
	name  string
	value float64
}

// higherIsBetter tells rates from costs.
func higherIsBetter(figure string) bool {
	return strings.Contains(figure, "records") || strings.Contains(figure, "MB/s")
}

type row struct {
	load, figure string
	samples      [][]float64 // by contestant
}

// bestRival returns the best median among the contestants other than klamm.
func (r *row) bestRival() (best float64, ok bool) {
	for _, samples := range r.samples[1:] {
		if len(samples) > 0 && (!ok || median(samples) > best == higherIsBetter(r.figure)) {
			best, ok = median(samples), true
		}
	}
	return best, ok
}

// ratio returns klamm's median divided by the best of the others.
func (r *row) ratio() (float64, bool) {
	best, ok := r.bestRival()
	if !ok || len(r.samples[0]) == 0 {
		return 0, false
	}
	return median(r.samples[0]) / best, true
}

// report collects readings into rows, in the order they first appear.
type report struct {
	contestants []contestant
	rows        []*row
	notes       []string
}

// againstKlamm says that the rival is another build of klamm, against which there are no targets.
func (r *report) againstKlamm() bool { return r.contestants[1].kind == harness.Klamm }

// row finds a row, or adds it.
func (r *report) row(load, figure string) *row {
	i := slices.IndexFunc(r.rows, func(row *row) bool { return row.load == load && row.figure == figure })
	if i < 0 {
		i, r.rows = len(r.rows), append(r.rows, &row{load, figure, make([][]float64, len(r.contestants))})
	}
	return r.rows[i]
}

func (r *report) add(load string, contestant int, figures ...figure) {
	for _, f := range figures {
		row := r.row(load, f.name)
		row.samples[contestant] = append(row.samples[contestant], f.value)
	}
}

func (r *report) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

// print writes a table of the rows that compare, one of the rows about klamm alone, and the notes.
func (r *report) print(w io.Writer) {
	header := []string{"Load", "Figure"}
	for _, c := range r.contestants {
		header = append(header, c.name)
	}
	ratioTitle := "klamm / the better"
	if len(r.contestants) == 2 {
		ratioTitle = "klamm / " + r.contestants[1].name
	}
	compared, alone := [][]string{append(header, ratioTitle, "Target")}, [][]string{{"Work", "Figure", "klamm", "Target"}}
	for i, row := range r.rows {
		line := []string{row.load, row.figure}
		if i > 0 && r.rows[i-1].load == row.load {
			line[0] = ""
		}
		if _, ok := row.bestRival(); !ok {
			alone = append(alone, append(line, summary(row.samples[0]), row.limitVerdict()))
			continue
		}
		for _, samples := range row.samples {
			line = append(line, summary(samples))
		}
		ratio, target := "-", ""
		if x, ok := row.ratio(); ok {
			ratio = number(x)
		}
		if v, ok := row.verdict(); ok && !r.againstKlamm() {
			target = v.String()
		}
		compared = append(compared, append(line, ratio, target))
	}
	printTable(w, compared)
	printTable(w, alone)
	for _, note := range r.notes {
		fmt.Fprintf(w, "%s\n\n", note)
	}
}

// printTable writes nothing for a table that has only its header.
func printTable(w io.Writer, table [][]string) {
	if len(table) == 1 {
		return
	}
	table = slices.Insert(table, 1, slices.Repeat([]string{"---"}, len(table[0])))
	widths := make([]int, len(table[0]))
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
	fmt.Fprintln(w)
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

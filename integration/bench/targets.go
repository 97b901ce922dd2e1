package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
)

// target is what klamm should reach in one row: so many times as good as Kafka.
type target struct {
	load, figure  string
	times         float64
	lowerIsBetter bool
}

const (
	perSecond    = "records/s"
	perCPUSecond = "records per broker CPU second"
)

var targets = []target{
	{"single", perSecond, 1.5, false}, {"single", perCPUSecond, 2, false},
	{"default", perSecond, 1.5, false}, {"default", perCPUSecond, 2, false},
	{"lz4", perSecond, 1.5, false}, {"lz4", perCPUSecond, 2, false},
	{"bulk", perSecond, 1.5, false}, {"bulk", perCPUSecond, 2, false},
	{"consume", perSecond, 1, false}, {"consume", perCPUSecond, 1.1, false},
	{"start", "ms", 20, true},
	{memoryLoad(1), idleMemory, 10, true}, {memoryLoad(1), peakMemory, 10, true},
	{"replicated", perSecond, 3, false}, {"replicated", perCPUSecond, 3, false},
	{"latency", "ms, p50", 2, true}, {"latency", "ms, p99", 2, true},
	{memoryLoad(3), idleMemory, 10, true}, {memoryLoad(3), peakMemory, 10, true},
	{partitionsLoad, createTime, 2, true}, {partitionsLoad, rollTime, 3, true},
	{partitionsLoad, idleCPU, 5, true}, {partitionsLoad, idleMemory, 5, true},
}

// verdict is a target with how many times as good as Kafka klamm was.
type verdict struct {
	target
	reached float64
}

func (r *row) verdict() (verdict, bool) {
	i := slices.IndexFunc(targets, func(t target) bool { return t.load == r.load && t.figure == r.figure })
	if i < 0 || len(r.samples[0]) == 0 || len(r.samples[1]) == 0 {
		return verdict{}, false
	}
	v := verdict{targets[i], median(r.samples[0]) / median(r.samples[1])}
	if v.lowerIsBetter {
		v.reached = 1 / v.reached
	}
	return v, true
}

func (v verdict) met() bool { return v.reached >= v.times }

// String gives the target as a ratio to Kafka's figure, like the column before it.
func (v verdict) String() string {
	bound, outcome := fmt.Sprint("at least ", v.times), "met"
	if v.lowerIsBetter {
		bound = "at most " + strings.TrimRight(number(1/v.times), "0")
	}
	if !v.met() {
		outcome = "**missed**"
	}
	return bound + ": " + outcome
}

// chart draws one bar for each target, on a logarithmic scale with Kafka at 1.
func (r *report) chart(w io.Writer) {
	const left, top, pitch, perDoubling, doublings = 340, 56, 22, 62, 7
	var verdicts []verdict
	for _, row := range r.rows {
		if v, ok := row.verdict(); ok {
			verdicts = append(verdicts, v)
		}
	}
	if len(verdicts) == 0 {
		return
	}
	x := func(times float64) float64 { return left + perDoubling*min(max(math.Log2(times)+1, 0), doublings) }
	bottom := top + pitch*len(verdicts)
	fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`+"\n", left+perDoubling*doublings+60, bottom+10)
	fmt.Fprintln(w, `<rect width="100%" height="100%" fill="#fff"/>`)
	fmt.Fprintln(w, `<text x="10" y="20" font-size="14">How many times as good as Apache Kafka 3.9. The black mark is the target; orange missed it.</text>`)
	for times := 0.5; times <= 64; times *= 2 {
		fmt.Fprintf(w, `<path d="M%.0f %dV%d" stroke="#ddd"/><text x="%.0[1]f" y="%d" text-anchor="middle">%[5]v×</text>`+"\n", x(times), top-4, bottom, top-10, times)
	}
	for i, v := range verdicts {
		y, colour := top+pitch*i, "#2b7bba"
		if !v.met() {
			colour = "#e8833a"
		}
		from, to := min(x(1), x(v.reached)), max(x(1), x(v.reached))
		fmt.Fprintf(w, `<text x="%d" y="%d" text-anchor="end">%s: %s</text>`, left-8, y+13, v.load, v.figure)
		fmt.Fprintf(w, `<rect x="%.0f" y="%d" width="%.0f" height="16" fill="%s"/>`, from, y, to-from, colour)
		fmt.Fprintf(w, `<path d="M%.0f %dv20" stroke="#000" stroke-width="2"/>`, x(v.times), y-2)
		fmt.Fprintf(w, `<text x="%.0f" y="%d">%s×</text>`+"\n", max(to, x(v.times))+6, y+13, number(v.reached))
	}
	fmt.Fprintln(w, "</svg>")
}

package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
)

// target is what klamm should reach in one row: so many times as good as the better Kafka.
type target struct {
	load, figure string
	times        float64
}

const (
	perSecond     = "records/s"
	readPerSecond = "records/s read"
	perCPUSecond  = "records per broker CPU second"
)

var targets = []target{
	{"single", perSecond, 1.5}, {"single", perCPUSecond, 2},
	{"default", perSecond, 1.5}, {"default", perCPUSecond, 2},
	{"lz4", perSecond, 1.5}, {"lz4", perCPUSecond, 2},
	{"bulk", perSecond, 1.5}, {"bulk", perCPUSecond, 2},
	{"consume", perSecond, 1}, {"consume", perCPUSecond, 1.1},
	{"cold", readPerSecond, 1.2},
	{"start", "ms", 20},
	{memoryLoad(1), idleMemory, 10}, {memoryLoad(1), peakMemory, 10},
	{replicatedLoad, perSecond, 3}, {replicatedLoad, perCPUSecond, 3},
	{"latency", "ms, p50", 2}, {"latency", "ms, p99", 2},
	{"synced", perSecond, 10},
	{steadyLoad, "ms, p99", 3}, {steadyLoad, "ms, p99.9", 3},
	{memoryLoad(3), idleMemory, 10}, {memoryLoad(3), peakMemory, 10},
	{partitionsLoad, createTime, 2}, {partitionsLoad, rollTime, 3},
	{partitionsLoad, idleCPU, 5}, {partitionsLoad, idleMemory, 5},
}

// verdict is a target with how many times as good as Kafka klamm was.
type verdict struct {
	target
	reached float64
}

func (r *row) verdict() (verdict, bool) {
	i := slices.IndexFunc(targets, func(t target) bool { return t.load == r.load && t.figure == r.figure })
	ratio, ok := r.ratio()
	if i < 0 || !ok {
		return verdict{}, false
	}
	if !higherIsBetter(r.figure) {
		ratio = 1 / ratio
	}
	return verdict{targets[i], ratio}, true
}

// limits are the most that klamm alone may take, by figure.
var limits = map[string]float64{
	timesTheCPU: 12, timesTheMemory: 12,
	largestBroker: 150, controllerFailover: 2, cleanStop: 3, idleShare: 2,
	statusTime: 5, scrapeTime: 2,
}

func (r *row) limitVerdict() string {
	limit, ok := limits[r.figure]
	if !ok {
		return ""
	}
	return fmt.Sprint("at most ", limit, ": ", outcome(median(r.samples[0]) <= limit))
}

func outcome(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

func (v verdict) met() bool { return v.reached >= v.times }

// String gives the target as a ratio to Kafka's figure, like the column before it.
func (v verdict) String() string {
	bound := fmt.Sprint("at least ", v.times)
	if !higherIsBetter(v.figure) {
		bound = "at most " + strings.TrimRight(number(1/v.times), "0")
	}
	return bound + ": " + outcome(v.met())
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
	fmt.Fprintln(w, `<text x="10" y="20" font-size="14">How many times as good as the better of Kafka 3.9 and Kafka 4. The black mark is the target; orange missed it.</text>`)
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

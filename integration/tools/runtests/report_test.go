package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestReport(t *testing.T) {
	const (
		passes = `{"Action":"output","Package":"p","Test":"TestA","Output":"chatter\n"}
{"Action":"pass","Package":"p","Test":"TestA"}
{"Action":"output","Package":"p","Output":"ok  \tp\t1s\n"}
`
		skips = `{"Action":"output","Package":"p","Test":"TestB","Output":"  b_test.go:1: no kcat\n"}
{"Action":"output","Package":"p","Test":"TestB","Output":"--- SKIP: TestB\n"}
{"Action":"skip","Package":"p","Test":"TestB"}
`
		fails = `{"Action":"output","Package":"p","Test":"TestC","Output":"    c_test.go:1: lost a record\n"}
{"Action":"output","Package":"p","Test":"TestC","Output":"        its details\n"}
{"Action":"fail","Package":"p","Test":"TestC"}
`
		hangs = `{"Action":"output","Package":"p","Test":"TestD","Output":"panic: test timed out\n"}
{"Action":"fail","Package":"p"}
`
	)
	for _, c := range []struct {
		name, events, want string
		ci, failure        bool
	}{
		{"a pass shows the closing line only", passes, "ok  \tp\t1s\n\n1 passed, 0 failed, 0 skipped\n", true, false},
		{"a skip is named", skips, "skipped: p TestB: b_test.go:1: no kcat\n", false, false},
		{"a skip fails in CI", skips, "skipped: p TestB", true, true},
		{"a failure shows its output", fails, "lost a record\n        its details\n", false, true},
		{"the totals repeat its cause", fails, "failed:  p TestC\n    c_test.go:1: lost a record\n", false, true},
		{"a timeout shows its trace", hangs, "panic: test timed out\n", false, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			var out strings.Builder
			r := newReport(&out)
			if err := r.read(strings.NewReader(c.events)); err != nil {
				t.Fatal(err)
			}
			if err := r.finish(c.ci); (err != nil) != c.failure {
				t.Errorf("finish returned %v, want failure %v", err, c.failure)
			}
			if !strings.Contains(out.String(), c.want) || strings.Contains(out.String(), "chatter") {
				t.Errorf("printed %q, want %q in it", out.String(), c.want)
			}
		})
	}
}

func TestTotalsRepeatOnlyTheHeadsOfTheLastMessages(t *testing.T) {
	var out strings.Builder
	r := newReport(&out)
	want := "failed:  p TestA\n"
	for i := range maxHeads + 2 {
		head := fmt.Sprintf("    a_test.go:%d: message\n", i)
		r.add(event{Action: "output", Package: "p", Test: "TestA", Output: head})
		r.add(event{Action: "output", Package: "p", Test: "TestA", Output: "        its details\n"})
		if i >= 2 {
			want += head
		}
	}
	r.add(event{Action: "fail", Package: "p", Test: "TestA"})
	if err := r.finish(false); err == nil {
		t.Error("the run passed")
	}
	if _, totals, _ := strings.Cut(out.String(), " skipped\n"); totals != want {
		t.Errorf("the totals are\n%swant\n%s", totals, want)
	}
}

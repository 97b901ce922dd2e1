package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
)

// maxHeads is how many of a failed test's last messages the totals repeat. Stopping a
// cluster logs several after the one that names the cause.
const maxHeads = 12

var messageStart = regexp.MustCompile(`^(\s+\w+\.go:\d+: |panic: )`)

// event is one line of go test -json.
type event struct{ Action, Package, Test, Output string }

type testName struct{ pkg, test string }

// report turns events into what a person wants to read.
type report struct {
	out     io.Writer
	pending map[testName][]string // output of tests that have not ended
	passed  int
	failed  []string
	skipped []string
}

func newReport(out io.Writer) *report {
	return &report{out: out, pending: map[testName][]string{}}
}

func (r *report) read(events io.Reader) error {
	lines := bufio.NewReader(events)
	for {
		line, err := lines.ReadBytes('\n')
		var e event
		if json.Unmarshal(line, &e) == nil {
			r.add(e)
		} else {
			r.print(string(line))
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (r *report) add(e event) {
	if e.Test == "" {
		r.addPackageEvent(e)
		return
	}
	name := testName{e.Package, e.Test}
	switch e.Action {
	case "output":
		if !strings.HasPrefix(e.Output, "=== ") {
			r.pending[name] = append(r.pending[name], e.Output)
		}
		return
	case "pass":
		r.passed++
	case "fail":
		r.fail(name)
	case "skip":
		r.skipped = append(r.skipped, e.Package+" "+e.Test+skipReason(r.pending[name]))
	default:
		return
	}
	delete(r.pending, name)
}

func (r *report) addPackageEvent(e event) {
	switch {
	case e.Action == "fail":
		// A panic or a timeout leaves its trace with a test that never ended.
		for name := range r.pending {
			if name.pkg == e.Package {
				r.fail(name)
				delete(r.pending, name)
			}
		}
	case e.Output != "PASS\n" && !strings.HasSuffix(e.Output, "[no test files]\n"):
		r.print(e.Output)
	}
}

// fail prints a test's output, and keeps the first line of its last messages for the
// totals, since the end of a long run may be all that is read.
func (r *report) fail(name testName) {
	r.print(r.pending[name]...)
	var heads []string
	for _, line := range r.pending[name] {
		if messageStart.MatchString(line) {
			heads = append(heads, fmt.Sprintf("\n    %.300s", strings.TrimSpace(line)))
		}
	}
	r.failed = append(r.failed, name.pkg+" "+name.test+strings.Join(heads[max(0, len(heads)-maxHeads):], ""))
}

// skipReason is the last thing a test logged before its "--- SKIP" line.
func skipReason(output []string) string {
	if len(output) < 2 {
		return ""
	}
	return ": " + strings.TrimSpace(output[len(output)-2])
}

// finish prints the totals and says whether the run counts as a failure.
func (r *report) finish(skipsFail bool) error {
	r.print(fmt.Sprintf("\n%d passed, %d failed, %d skipped\n", r.passed, len(r.failed), len(r.skipped)))
	for _, name := range r.failed {
		r.print("failed:  ", name, "\n")
	}
	for _, name := range r.skipped {
		r.print("skipped: ", name, "\n")
	}
	switch {
	case len(r.failed) > 0:
		return errors.New("tests failed")
	case skipsFail && len(r.skipped) > 0:
		return errors.New("under CI=true no test may be skipped")
	}
	return nil
}

func (r *report) print(text ...string) {
	_, _ = io.WriteString(r.out, strings.Join(text, ""))
}

package console

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/broker/doctor"
	"github.com/klamm/klamm/broker/status"
)

const (
	// After a scan the doctor rests restFactor times as long as it took, within these bounds. A change in the
	// cluster's troubles cuts the rest to minRest.
	restFactor       = 20
	minRest, maxRest = 2 * time.Second, time.Minute
	usualRest        = 15 * time.Second
	// maxPause is how long a report is kept. A fault that is seen after a longer pause may be another one.
	maxPause = 3 * time.Minute
)

// Scan has the doctor scan the cluster once.
type Scan func(context.Context, *doctor.Series) (report doctor.Report, young []doctor.Finding, err error)

type doctorView struct {
	// Done is false until there is a report or an Error.
	Done  bool   `json:"done"`
	Error string `json:"error,omitempty"`
	doctor.Report
	// Young are the findings that may yet pass.
	Young []doctor.Finding `json:"young"`
	// AgeSeconds counts from the start of the scan. Outdated says that the cluster's troubles have changed since.
	AgeSeconds float64 `json:"ageSeconds"`
	Outdated   bool    `json:"outdated"`
}

// examiner runs one scan at a time, in the background, and only while someone asks for the result.
type examiner struct {
	scan    Scan
	ctx     context.Context
	running sync.WaitGroup
	series  doctor.Series // belongs to the running scan

	mu           sync.Mutex
	scanning     bool
	last         doctorView
	troubles     []status.Trouble // those at the start of the last scan
	began, ended time.Time
}

// report returns the last report at once, and starts a scan if one is due.
func (e *examiner) report(troubles []status.Trouble) doctorView {
	e.mu.Lock()
	defer e.mu.Unlock()
	rested, changed := time.Since(e.ended), !slices.Equal(troubles, e.troubles)
	rest := min(max(restFactor*e.ended.Sub(e.began), usualRest), maxRest)
	if changed {
		rest = minRest
	}
	if !e.scanning && rested > rest && e.ctx.Err() == nil {
		if e.scanning = true; rested > maxPause {
			e.series = doctor.Series{}
		}
		e.running.Go(func() { e.run(troubles) })
	}
	if rested > maxPause {
		return doctorView{}
	}
	view := e.last
	view.AgeSeconds, view.Outdated = time.Since(e.began).Seconds(), changed
	return view
}

func (e *examiner) run(troubles []status.Trouble) {
	began := time.Now()
	report, young, err := e.scan(e.ctx, &e.series)
	view := doctorView{Done: true, Report: report, Young: young}
	if err != nil {
		view.Error = err.Error()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.scanning, e.last, e.troubles, e.began, e.ended = false, view, troubles, began, time.Now()
}

// wait returns once no scan runs. ctx must have ended, so that none starts.
func (e *examiner) wait() {
	e.mu.Lock()
	scanning := e.scanning
	e.mu.Unlock()
	if scanning {
		e.running.Wait()
	}
}

func (c *console) doctor(r *http.Request) (doctorView, error) {
	view, err := c.cluster(r)
	if err != nil {
		return doctorView{}, err
	}
	return c.examiner.report(view.Troubles), nil
}

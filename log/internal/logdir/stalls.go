package logdir

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/log/internal/vfs"
)

// A dir is stalled once a read or a write has not returned for the stall timeout. A sync may take longer than
// that on a healthy disk, so a slow one only starts a probe, which writes and syncs one sector and is timed instead.
//
// A call that hangs cannot be cancelled, and it holds its log's locks. So new work on a stalled dir fails at
// once, and work that the controller's requests depend on runs on another goroutine, which is abandoned on a stall.

const (
	// slowAge is the age of a call from which a disk counts as slow. Ages are in ticks of a hundredth of the timeout.
	slowAge = 3
	// probeEvery is the ticks from one probe to the next. A probe that takes longer does not count as quick.
	probeEvery = 10
	// probesToRecover is how many quick probes in a row end a stall.
	probesToRecover = 3
	probeFile       = "klamm.probe"

	awaitPoll = 20 * time.Millisecond
	// changeTimeout is how long a creation or deletion is waited for while any dir is stalled.
	changeTimeout = time.Second
)

// ErrStalled is an ErrStorage that ends when the disk responds again.
var ErrStalled = fmt.Errorf("%w: a log dir does not answer", ErrStorage)

// health is how promptly a dir's disk responds.
type health struct {
	vfs.Watch
	slow, stalled, probing atomic.Bool
	// abandoned counts the tasks that are still running with no caller waiting.
	abandoned atomic.Int32

	// Only checkHealth uses these.
	sinceProbe, quickProbes int
	probed                  bool
}

// watchFor returns the function that maps a path to its dir's Watch, or else to outside.
func (s *Set) watchFor(outside *vfs.Watch) func(string) *vfs.Watch {
	return func(path string) *vfs.Watch {
		watch, longest := outside, 0
		for _, d := range s.Dirs {
			if rest, inside := strings.CutPrefix(path, d.Path); inside && (rest == "" || rest[0] == '/') && len(d.Path) > longest {
				watch, longest = &d.health.Watch, len(d.Path)
			}
		}
		return watch
	}
}

// ScheduleHealthChecks starts the job that detects stalls.
func (s *Set) ScheduleHealthChecks(stallTimeout time.Duration) {
	s.Scheduler.Every(stallTimeout/vfs.MaxAge, func() {
		for _, d := range s.Dirs {
			d.checkHealth()
		}
	})
}

func (d *Dir) checkHealth() {
	h := &d.health
	quick, bulk := h.Quick.Tick(), h.Bulk.Tick()
	probe := d.tickProbe(bulk >= slowAge || h.stalled.Load())
	h.slow.Store(quick >= slowAge || probe > 0)
	switch {
	case d.Offline() != nil:
	case !h.stalled.Load() && max(quick, probe+slowAge) >= vfs.MaxAge:
		d.SetStalled(true)
	case h.stalled.Load() && h.quickProbes >= probesToRecover && max(quick, bulk) < slowAge && h.abandoned.Load()+d.set.abandonedChanges.Load() == 0:
		d.SetStalled(false)
	}
}

// tickProbe starts a probe if one is wanted and due, and returns the age of the one in flight.
func (d *Dir) tickProbe(wanted bool) (age int) {
	h := &d.health
	h.sinceProbe++
	if h.probing.Load() {
		return h.sinceProbe
	}
	if h.probed {
		h.probed = false
		h.quickProbes++
		if h.sinceProbe > probeEvery {
			h.quickProbes = 0
		}
	}
	if wanted && h.sinceProbe >= probeEvery {
		h.sinceProbe, h.probed = 0, true
		h.probing.Store(true)
		d.set.Scheduler.Go(func() {
			defer h.probing.Store(false)
			files, path := d.set.host.FS, filepath.Join(d.Path, probeFile)
			_ = errors.Join(vfs.WriteFile(files, path, make([]byte, 512), true), files.Remove(path)) // Only the duration matters.
		})
	}
	return 0
}

// SetStalled begins or ends a stall. The simulator calls it in place of the health checks.
func (d *Dir) SetStalled(stalled bool) {
	d.health.quickProbes = 0
	d.health.stalled.Store(stalled)
	if stalled {
		d.set.Logger.Error().Str("dir", d.Path).Msg("a log dir has stopped answering; its replicas are offline until it answers again")
	} else {
		d.set.Logger.Warn().Str("dir", d.Path).Msg("a log dir answers again")
	}
	if d.set.OnStall != nil {
		d.set.OnStall()
	}
}

// SuspendStall lets the simulator's checker read a stalled dir, until it calls restore.
func (d *Dir) SuspendStall() (restore func()) {
	d.health.stalled.Store(false)
	return func() { d.health.stalled.Store(true) }
}

// Stalled reports whether the disk has stopped responding.
func (d *Dir) Stalled() bool { return d.health.stalled.Load() }

// Unusable returns why the dir is offline or stalled, or nil.
func (d *Dir) Unusable() error {
	if err := d.Offline(); err != nil || !d.Stalled() {
		return err
	}
	return fmt.Errorf("%w: %s", ErrStalled, d.Path)
}

// StalledPaths returns the online dirs that are stalled.
func (s *Set) StalledPaths() (paths []string) {
	for _, d := range s.Dirs {
		if errors.Is(d.Unusable(), ErrStalled) {
			paths = append(paths, d.Path)
		}
	}
	return paths
}

// Slow reports whether a disk is slow to respond, but not yet stalled.
func (s *Set) Slow() bool {
	return slices.ContainsFunc(s.Dirs, func(d *Dir) bool { return d.health.slow.Load() && d.Unusable() == nil })
}

// await runs a task, and fails with ErrStalled if giveUp returns true first. The task then keeps running, counted in abandoned.
func (s *Set) await(abandoned *atomic.Int32, giveUp func() bool, task func() error) error {
	if giveUp() {
		return ErrStalled
	}
	if s.host.Manual {
		return task()
	}
	done := make(chan error, 1)
	go func() { done <- task() }()
	poll := time.NewTicker(awaitPoll)
	defer poll.Stop()
	for {
		select {
		case err := <-done:
			return err
		case <-poll.C:
		}
		if giveUp() {
			abandoned.Add(1)
			go func() {
				<-done
				abandoned.Add(-1)
			}()
			return ErrStalled
		}
	}
}

// UnlessStalled runs a task, but fails with ErrStalled instead of waiting for it while the dir is stalled.
func (d *Dir) UnlessStalled(task func() error) error {
	return d.set.await(&d.health.abandoned, d.Stalled, task)
}

// RunChange runs the creation or deletion of a replica, which may wait for a lock that a stalled call
// holds. No change begins while an abandoned one is running, so that they take effect in order.
func (s *Set) RunChange(task func() error) error {
	began := time.Now()
	return s.await(&s.abandonedChanges, func() bool {
		return s.abandonedChanges.Load() > 0 || time.Since(began) > changeTimeout && len(s.StalledPaths()) > 0
	}, task)
}

// InEachDir calls do with the path of a file in each online dir. It waits for a slow dir
// only if no dir is responsive, and fails with ErrStalled if it has skipped one.
func (s *Set) InEachDir(name string, do func(path string) error) (err error) {
	responsive := func(d *Dir) bool { return d.Unusable() == nil && !d.health.slow.Load() }
	for _, d := range s.Dirs {
		giveUp := func() bool {
			return d.Stalled() || d.health.abandoned.Load() > 0 || !responsive(d) && slices.ContainsFunc(s.Dirs, responsive)
		}
		if d.Offline() == nil {
			err = errors.Join(err, d.HandleError(s.await(&d.health.abandoned, giveUp, func() error { return do(filepath.Join(d.Path, name)) })))
		}
	}
	return err
}

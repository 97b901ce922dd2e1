package log

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/log/internal/vfs"
)

// A dir is stalled once a read or a write has not returned for Options.StallTimeout. A sync may rightly take
// longer than that, so it only starts a probe, which writes and syncs one sector and is timed in its place.
//
// The calls that hang cannot be taken back, and they hold their logs' locks. So new work on a stalled dir
// fails at once, and whatever the controller's orders need of a disk is waited for only until then.

const (
	// slowAge is the age of a call, in ticks of a hundredth of the timeout, from which a disk counts as slow.
	slowAge = 3
	// probeEvery is the ticks from one probe to the next. One that takes longer is no sign of health.
	probeEvery = 10
	// probesToRecover is how many quick probes in a row end a stall.
	probesToRecover = 3
	probeFile       = "klamm.probe"

	awaitPoll = 20 * time.Millisecond
	// changePatience is how long a creation or deletion waits while another dir is stalled, which may hold the lock.
	changePatience = time.Second
)

// ErrStalled is an ErrStorage that passes when the disk answers again.
var ErrStalled = fmt.Errorf("%w: a log dir does not answer", ErrStorage)

// health is how a dir's disk answers.
type health struct {
	vfs.Watch
	slow, stalled, probing atomic.Bool
	// abandoned counts the tasks that are still running though nobody waits for them.
	abandoned atomic.Int32

	// These belong to the goroutine that ticks.
	sinceProbe, quickProbes int
	probed                  bool
}

// watch returns the filesystem with its calls counted for each dir.
func (m *Manager) watch(files vfs.FS) vfs.FS {
	outside := new(vfs.Watch)
	return vfs.Watched{FS: files, Of: func(path string) *vfs.Watch {
		watch, longest := outside, 0
		for _, d := range m.dirs {
			if rest, inside := strings.CutPrefix(path, d.path); inside && (rest == "" || rest[0] == '/') && len(d.path) > longest {
				watch, longest = &d.health.Watch, len(d.path)
			}
		}
		return watch
	}}
}

func (m *Manager) tickHealth() {
	for _, d := range m.dirs {
		h := &d.health
		quick, bulk := h.Quick.Tick(), h.Bulk.Tick()
		probe := m.tickProbe(d, bulk >= slowAge || h.stalled.Load())
		h.slow.Store(quick >= slowAge || probe > 0)
		switch {
		case d.failed() != nil:
		case !h.stalled.Load() && max(quick, probe+slowAge) >= vfs.MaxAge:
			m.setStalled(d, true)
		case h.stalled.Load() && h.quickProbes >= probesToRecover && max(quick, bulk) < slowAge && h.abandoned.Load()+m.abandonedChanges.Load() == 0:
			m.setStalled(d, false)
		}
	}
}

// tickProbe starts a probe if one is wanted and due, and returns the age of the one in flight.
func (m *Manager) tickProbe(d *dir, wanted bool) (age int) {
	h := &d.health
	if h.sinceProbe++; h.probing.Load() {
		return h.sinceProbe
	}
	if h.probed {
		if h.probed, h.quickProbes = false, h.quickProbes+1; h.sinceProbe > probeEvery {
			h.quickProbes = 0
		}
	}
	if wanted && h.sinceProbe >= probeEvery {
		h.sinceProbe, h.probed = 0, true
		h.probing.Store(true)
		m.worker.running.Go(func() {
			defer h.probing.Store(false)
			path := filepath.Join(d.path, probeFile)
			_ = errors.Join(vfs.WriteFile(m.unwatched, path, make([]byte, 512), true), m.unwatched.Remove(path)) // an error is an answer too
		})
	}
	return 0
}

func (m *Manager) setStalled(d *dir, stalled bool) {
	d.health.quickProbes = 0
	d.health.stalled.Store(stalled)
	if stalled {
		m.env.logger.Error().Str("dir", d.path).Msg("a log dir has stopped answering; its replicas are offline until it answers again")
	} else {
		m.env.logger.Warn().Str("dir", d.path).Msg("a log dir answers again")
	}
	if m.options.OnStall != nil {
		m.options.OnStall()
	}
}

// unusable returns why the dir is offline or stalled, or nil.
func (d *dir) unusable() error {
	if err := d.failed(); err != nil || !d.health.stalled.Load() {
		return err
	}
	return fmt.Errorf("%w: %s", ErrStalled, d.path)
}

// StalledDirs returns the log dirs that do not answer.
func (m *Manager) StalledDirs() (paths []string) {
	for _, d := range m.dirs {
		if errors.Is(d.unusable(), ErrStalled) {
			paths = append(paths, d.path)
		}
	}
	return paths
}

// Slow reports whether a disk is keeping this broker waiting, without being stalled yet.
func (m *Manager) Slow() bool {
	return slices.ContainsFunc(m.dirs, func(d *dir) bool { return d.health.slow.Load() && d.unusable() == nil })
}

// Stalled reports whether the log's dir is.
func (l *Log) Stalled() bool { return l.home.Load().health.stalled.Load() }

// await runs a task, and fails with ErrStalled if giveUp says so first. The task then runs on, counted in abandoned.
func (e *environment) await(abandoned *atomic.Int32, giveUp func() bool, task func() error) error {
	if giveUp() {
		return ErrStalled
	}
	if e.manual {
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

func (d *dir) unlessStalled(task func() error) error {
	return d.env.await(&d.health.abandoned, d.health.stalled.Load, task)
}

// change runs a creation or deletion. None begins while an abandoned one runs, so that they keep their order.
func (m *Manager) change(task func() error) error {
	began := time.Now()
	return m.env.await(&m.abandonedChanges, func() bool {
		return m.abandonedChanges.Load() > 0 || time.Since(began) > changePatience && len(m.StalledDirs()) > 0
	}, task)
}

// LockUnlessStalled takes a lock that others hold while they write to this log. It reports whether it did.
func (l *Log) LockUnlessStalled(lock *sync.Mutex) (locked bool) {
	if lock.TryLock() {
		return true
	}
	// Whichever side comes second finds this set.
	var decided atomic.Bool
	err := l.home.Load().unlessStalled(func() error {
		if lock.Lock(); decided.Swap(true) {
			lock.Unlock()
		}
		return nil
	})
	return err == nil || decided.Swap(true)
}

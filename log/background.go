package log

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/klamm/klamm/log/internal/vfs"
)

const (
	// retryMs is the wait before work that met a full disk is tried again.
	retryMs = 1000
	// restInterval is how long a log must be idle to lose its buffers, at least.
	restInterval = 30 * time.Second
	// trustInterval is how long written or checked bytes are served unchecked, at least.
	trustInterval = 10 * time.Minute
)

// worker runs the background jobs, each on its own goroutine so that a slow one delays no other.
type worker struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	manual  bool
	jobs    []func() // For tick.
}

func (w *worker) stop() {
	w.cancel()
	w.running.Wait()
}

// every runs a job with a pause between runs.
func (w *worker) every(pause time.Duration, job func()) {
	if w.jobs = append(w.jobs, job); w.manual {
		return
	}
	w.running.Go(func() {
		for sleep(w.ctx, pause, nil) {
			job()
		}
	})
}

// sleep waits for the pause or a signal. It returns false if ctx has ended.
func sleep(ctx context.Context, pause time.Duration, signal <-chan struct{}) bool {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	case <-signal:
	}
	return ctx.Err() == nil
}

// follow runs each task of an agenda when it is due.
func follow[T comparable](w *worker, env *environment, tasks *agenda[T], run func(T)) {
	job := func() {
		for _, task := range tasks.take(env.nowMs()) {
			if w.ctx.Err() == nil {
				run(task)
			}
		}
	}
	if w.jobs = append(w.jobs, job); w.manual {
		return
	}
	w.running.Go(func() {
		for {
			due, sooner := tasks.next()
			// The cap keeps a step of the wall clock from stalling the tasks for long.
			if !sleep(w.ctx, time.Duration(min(due-env.nowMs(), 60_000))*time.Millisecond, sooner) {
				return
			}
			job()
		}
	})
}

func (m *Manager) schedule() {
	w, o := &m.worker, &m.options
	expiration := cmp.Or(o.ProducerIDExpiration, 24*time.Hour)

	follow(w, m.env, &m.env.flushes, m.flush)
	w.every(cmp.Or(o.RetentionCheckInterval, 5*time.Minute), func() {
		m.eachLogUnlessStalled(func(l *Log) error { return l.maintain(l.applyRetention) })
	})
	if o.CleanerEnabled {
		w.every(cmp.Or(o.CleanerBackoff, 15*time.Second), newCleaner(m).run)
	}
	m.scheduleScrubs()
	if o.StallTimeout > 0 {
		w.every(o.StallTimeout/vfs.MaxAge, m.tickHealth)
	}
	follow(w, m.env, &m.mover.agenda, m.move)
	w.every(cmp.Or(o.HighWatermarkCheckpointInterval, 5*time.Second), func() {
		m.checkpoint(highWatermarks, startOffsets)
		m.eachLogUnlessStalled(func(l *Log) error {
			if !l.metadataUnsaved() || !l.upkeep.TryLock() {
				return nil
			}
			defer l.upkeep.Unlock()
			if err := l.usable(); err != nil {
				return err
			}
			return errors.Join(l.saveMetadata(), l.claims.save(false))
		})
	})
	w.every(cmp.Or(o.RecoveryCheckpointInterval, time.Minute), func() { m.checkpoint(recoveryPoints, cleanedOffsets) })
	w.every(min(expiration, 10*time.Minute), func() {
		m.eachLog(func(l *Log) error {
			l.expireProducers(m.env.nowMs() - expiration.Milliseconds())
			return nil
		})
	})
	w.every(restInterval, func() { m.eachLog((*Log).rest) })
	w.every(trustInterval, func() { m.eachLog((*Log).distrust) })
	follow(w, m.env, &m.env.trash, func(task trashTask) {
		if errors.Is(task.dir.unusable(), ErrStalled) {
			m.env.trash.add(task, m.env.nowMs()+retryMs)
		} else if task.dir.failed() == nil {
			_ = task.dir.failure(m.env.files.Remove(task.path)) // Logged there; the next start tries again.
		}
	})
	follow(w, m.env, &m.env.failures, m.dirFailed)
}

// eachLog runs a background step on every online log. An I/O error is logged by
// the dir and the step comes round again, so there is no one else to tell.
func (m *Manager) eachLog(step func(*Log) error) {
	for _, d := range m.dirs {
		m.eachLogIn(d, step)
	}
}

func (m *Manager) eachLogIn(d *dir, step func(*Log) error) {
	for _, l := range d.list() {
		if m.worker.ctx.Err() == nil && l.usable() == nil {
			_ = l.failure(step(l))
		}
	}
}

// eachLogUnlessStalled is eachLog for a step that shares nothing between logs, so that one dir's stall leaves the others' alone.
func (m *Manager) eachLogUnlessStalled(step func(*Log) error) {
	for _, d := range m.dirs {
		_ = d.unlessStalled(func() error { m.eachLogIn(d, step); return nil })
	}
}

func (m *Manager) checkpoint(kinds ...checkpointKind) {
	for _, d := range m.dirs {
		_ = d.failure(d.unlessStalled(func() error { return d.checkpoint(kinds...) })) // Logged there, and tried again at the next interval.
	}
}

func (m *Manager) flush(task flushTask) {
	l := task.log
	err := l.home.Load().unlessStalled(func() error { return l.maintain(func() error { return l.flush(task.all) }) })
	if errors.Is(err, ErrStalled) || errors.Is(err, ErrStorage) && l.usable() == nil {
		m.env.flushes.add(task, m.env.nowMs()+retryMs)
	}
}

func (m *Manager) dirFailed(d *dir) {
	names := m.takeOffline(d)
	if m.options.OnDirFailure != nil {
		// Close does not wait for this goroutine, since the callback may be what calls Close.
		if m.manual {
			m.options.OnDirFailure(d.path, names, d.failed())
		} else {
			go m.options.OnDirFailure(d.path, names, d.failed())
		}
	}
	for _, l := range d.list() {
		l.upkeep.Lock()
		if l.home.Load() == d {
			l.shut()
		}
		l.upkeep.Unlock()
	}
	// A failed sync may have dropped pages. If even this cannot be written, the checkpoints will tell.
	_ = d.setLost(true)
}

func (l *Log) rest() error {
	l.shape.RLock()
	defer l.shape.RUnlock()
	segments := l.currentSegments()
	return segments[len(segments)-1].Rest()
}

func (l *Log) distrust() error {
	for _, s := range l.currentSegments() {
		s.Distrust()
	}
	return nil
}

// tick runs every background job once, for a Manager without goroutines.
func (m *Manager) tick() {
	for _, job := range m.worker.jobs {
		job()
	}
}

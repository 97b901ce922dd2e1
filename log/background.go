package log

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/klamm/klamm/log/internal/background"
	"github.com/klamm/klamm/log/internal/cleaner"
	"github.com/klamm/klamm/log/internal/logdir"
	"github.com/klamm/klamm/log/internal/maintenance"
)

const (
	// idleBufferInterval is the least time for which a log must be idle to lose its buffers.
	idleBufferInterval = 30 * time.Second
	// checksumCacheInterval is the least time for which written or verified bytes are served without verifying them again.
	checksumCacheInterval = 10 * time.Minute
)

// schedule starts the background jobs. A manual scheduler runs them in this order.
func (m *Manager) schedule() {
	s, o := m.dirs.Scheduler, &m.env.Options
	m.cleanerConfig = background.NewVariable(s, o.Cleaner)
	m.producerIDExpiration = background.NewVariable(s, cmp.Or(o.ProducerIDExpiration, 24*time.Hour))

	background.Consume(s, &m.env.flushes, m.flush)
	s.Every(cmp.Or(o.RetentionCheckInterval, 5*time.Minute), func() {
		m.eachLogUnlessStalled(func(l *Log) error { return l.withMaintenanceLock(logEditor{logHandle{l}}.applyRetention) })
	})
	if o.CleanerEnabled {
		c := &cleaner.Cleaner{
			Dirs: m.dirs, Figures: &m.cleanerFigures, AllReplicasInSync: o.AllReplicasInSync,
			EachLog: func(visit func(cleaner.Log) error) { m.eachLog(func(l *Log) error { return visit(logHandle{l}) }) },
		}
		backoff := func(config CleanerConfig) time.Duration { return cmp.Or(config.Backoff, 15*time.Second) }
		m.cleanerConfig.Every(backoff, func(ctx context.Context, config CleanerConfig) {
			c.BufferBytes, c.BytesPerSecond = config.BufferBytes, config.BytesPerSecond
			c.Run(ctx)
		})
	}
	if o.ScrubInterval > 0 {
		m.scrubber.Schedule(m.dirs, o.ScrubInterval, o.ScrubBytesPerSecond, func(visit func(maintenance.Log)) {
			m.eachLog(func(l *Log) error { visit(logHandle{l}); return nil })
		})
	}
	if o.StallTimeout > 0 {
		m.dirs.ScheduleHealthChecks(o.StallTimeout)
	}
	m.mover.Schedule()
	s.Every(cmp.Or(o.HighWatermarkCheckpointInterval, 5*time.Second), func() {
		m.checkpoint(logdir.HighWatermarks, logdir.StartOffsets)
		m.eachLogUnlessStalled((*Log).saveMetadataIfIdle)
	})
	s.Every(cmp.Or(o.RecoveryCheckpointInterval, time.Minute), func() { m.checkpoint(logdir.RecoveryPoints, logdir.CleanedOffsets) })
	checkInterval := func(expiration time.Duration) time.Duration { return min(expiration, 10*time.Minute) }
	m.producerIDExpiration.Every(checkInterval, func(_ context.Context, expiration time.Duration) {
		m.eachLog(func(l *Log) error {
			l.expireProducers(m.env.nowMs() - expiration.Milliseconds())
			return nil
		})
	})
	s.Every(idleBufferInterval, func() { m.eachLog((*Log).releaseIdleBuffers) })
	s.Every(checksumCacheInterval, func() { m.eachLog((*Log).expireChecksumCache) })
	m.dirs.ScheduleDeletions()
	m.dirs.ScheduleKeptChecks()
	background.Consume(s, &m.dirs.Failures, m.dirFailed)
}

// CleanerFigures say how the cleaner is doing.
type CleanerFigures = cleaner.Figures

// CleanerFigures returns nil if the cleaner is off.
func (m *Manager) CleanerFigures() *CleanerFigures {
	if !m.env.CleanerEnabled {
		return nil
	}
	return &m.cleanerFigures
}

// SetCleanerConfig replaces Options.Cleaner. As in Kafka, a change makes a pass that is under way begin again.
func (m *Manager) SetCleanerConfig(config CleanerConfig) { m.cleanerConfig.Set(config) }

// SetProducerIDExpiration replaces Options.ProducerIDExpiration (KIP-854). It must be positive.
func (m *Manager) SetProducerIDExpiration(expiration time.Duration) {
	m.producerIDExpiration.Set(expiration)
}

// eachLog runs a background step on every usable log. It returns no error,
// because the dir logs an I/O error and the step runs again at its next interval.
func (m *Manager) eachLog(step func(*Log) error) {
	for _, d := range m.dirs.Dirs {
		m.eachLogIn(d, step)
	}
}

func (m *Manager) eachLogIn(d *logdir.Dir, step func(*Log) error) {
	for l := range logsIn(d) {
		if m.dirs.Scheduler.Context().Err() == nil && l.checkUsable() == nil {
			_ = l.handleError(step(l))
		}
	}
}

// eachLogUnlessStalled is eachLog, but goes on to the next dir if one stalls. So step may run concurrently with itself.
func (m *Manager) eachLogUnlessStalled(step func(*Log) error) {
	for _, d := range m.dirs.Dirs {
		_ = d.UnlessStalled(func() error { m.eachLogIn(d, step); return nil })
	}
}

func (m *Manager) checkpoint(kinds ...logdir.Checkpoint) {
	for _, d := range m.dirs.Dirs {
		_ = d.HandleError(d.UnlessStalled(func() error { return d.WriteCheckpoints(kinds...) })) // Tried again at the next interval.
	}
}

func (m *Manager) flush(task flushTask) {
	l := task.log
	err := l.dir.Load().UnlessStalled(func() error { return l.withMaintenanceLock(func() error { return l.flush(task.all) }) })
	if errors.Is(err, ErrStalled) || errors.Is(err, ErrStorage) && l.checkUsable() == nil {
		m.env.flushes.Add(task, m.env.nowMs()+background.RetryMs)
	}
}

func (m *Manager) dirFailed(d *logdir.Dir) {
	names := m.takeOffline(d)
	if m.env.OnDirFailure != nil {
		if m.dirs.Manual() {
			m.env.OnDirFailure(d.Path, names, d.Offline())
		} else {
			// Close does not wait for this goroutine, since the callback may be what calls Close.
			go m.env.OnDirFailure(d.Path, names, d.Offline())
		}
	}
	for l := range logsIn(d) {
		l.abortIfIn(d)
	}
	// A failed sync may have dropped pages. If the flag cannot be written either, recovery detects the loss from the checkpoints.
	_ = d.SetLostWrites(true)
}

package log

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/klamm/klamm/log/internal/segment"
)

const (
	defaultCleanerBuffer = 128 << 20
	// quarantineMs is how long the cleaner leaves a log alone after failing on its content.
	quarantineMs = 10 * 60 * 1000
)

// cleaner picks the logs that need compacting. It runs on one goroutine.
type cleaner struct {
	manager *Manager
	notes   map[*Log]cleanerNote
}

type cleanerNote struct {
	// due is when a tombstone or marker that the last pass kept may go.
	due         int64
	quarantined int64 // Until then.
	unfinished  bool  // The last pass stopped short for lack of memory.
}

func newCleaner(m *Manager) *cleaner { return &cleaner{manager: m} }

// run compacts every log that needs it, the dirtiest first, until none does.
func (c *cleaner) run() {
	for again := true; again && c.manager.worker.ctx.Err() == nil; {
		again = false
		for _, job := range c.plan() {
			again = c.clean(job) || again
		}
	}
}

func (c *cleaner) plan() []*compaction {
	var jobs []*compaction
	notes, now := map[*Log]cleanerNote{}, c.manager.env.nowMs()
	c.manager.eachLog(func(l *Log) error {
		if !l.config.Load().Compact {
			return nil
		}
		note, known := c.notes[l]
		if !known {
			// Horizons are kept only in the batches, so one pass must look for them after a start.
			note.due = addMs(now, l.config.Load().DeleteRetentionMs)
		}
		if notes[l] = note; now < note.quarantined {
			return nil
		}
		inSync := c.manager.options.AllReplicasInSync
		hold := inSync != nil && !inSync(l.tp)
		job, err := l.planCompaction(note.unfinished || now >= note.due && !hold)
		if job != nil {
			job.hold = hold
			jobs = append(jobs, job)
		}
		return err
	})
	c.notes = notes
	slices.SortStableFunc(jobs, func(a, b *compaction) int { return cmp.Compare(b.ratio, a.ratio) })
	return jobs
}

// clean runs one pass, and reports whether it stopped short for lack of memory.
func (c *cleaner) clean(job *compaction) (unfinished bool) {
	m, l := c.manager, job.log
	job.pace = pacer{ctx: m.worker.ctx, bytesPerSecond: m.options.CleanerBytesPerSecond}
	before := l.Size()
	err := job.run(cmp.Or(m.options.CleanerBufferBytes, defaultCleanerBuffer))
	switch {
	case err == nil:
		unfinished = job.pass.End < job.end
		c.notes[l] = cleanerNote{due: job.pass.NextHorizon, unfinished: unfinished}
		m.env.logger.Info().Stringer("partition", l.tp).Int64("to", job.pass.End).Int64("before", before).Int64("after", l.Size()).Msg("log compacted")
	case errors.Is(err, context.Canceled), errors.Is(err, errOvertaken), job.overtaken():
	case errors.Is(l.failure(err), ErrCorruptBatch):
		c.notes[l] = cleanerNote{due: math.MaxInt64, quarantined: m.env.nowMs() + quarantineMs}
		m.env.logger.Error().Stringer("partition", l.tp).Err(err).Msg("cannot compact this log; the others go on")
	}
	return unfinished
}

// planCompaction returns a pass over the log, or nil if it is neither due nor dirty enough.
func (l *Log) planCompaction(due bool) (*compaction, error) {
	config, now := l.config.Load(), l.env.nowMs()
	if !config.Compact || !l.mayDiscard() || l.claims.faulty.Load() {
		return nil, nil
	}
	if err := l.rollForCompaction(config, now); err != nil {
		return nil, err
	}
	l.shape.RLock()
	defer l.shape.RUnlock()
	segments, stable := l.currentSegments(), l.stable.Load()
	job := &compaction{log: l, config: config, cuts: l.cuts, folder: l.folder, dirty: max(l.cleanedTo.Load(), l.start.Load())}
	var cleanBytes, dirtyBytes int64
	overdue, n := false, 0
	for ; n < len(segments)-1 && segments[n+1].Base <= stable; n++ {
		s := segments[n]
		if segments[n+1].Base <= job.dirty {
			cleanBytes += s.Size()
			continue
		}
		oldest, newest, err := timeSpan(s)
		if err != nil {
			return nil, err
		}
		if config.MinCompactionLagMs > 0 && newest > now-config.MinCompactionLagMs {
			break
		}
		dirtyBytes += s.Size()
		overdue = overdue || now-oldest > config.MaxCompactionLagMs
	}
	if n == 0 {
		return nil, nil
	}
	job.ratio = float64(dirtyBytes) / float64(max(cleanBytes+dirtyBytes, 1))
	if !due && (dirtyBytes == 0 || !overdue && job.ratio <= config.MinCleanableDirtyRatio) {
		return nil, nil
	}
	job.segments, job.end = segments[:n+1], segments[n].Base
	return job, nil
}

// timeSpan returns a segment's first and highest timestamps, or without them its modification time.
func timeSpan(s *segment.Segment) (oldest, newest int64, err error) {
	oldest, newest, modified, err := s.Times()
	if newest < 0 {
		newest = modified
	}
	if oldest < 0 {
		oldest = newest
	}
	return oldest, newest, err
}

// rollForCompaction keeps max.compaction.lag.ms for a log that nobody writes to.
func (l *Log) rollForCompaction(config *Config, now int64) error {
	if config.MaxCompactionLagMs == math.MaxInt64 {
		return nil
	}
	l.writer.Lock()
	defer l.writer.Unlock()
	if err := l.usable(); err != nil {
		return err
	}
	oldest, _, err := timeSpan(l.active())
	if err != nil || now-oldest <= config.MaxCompactionLagMs {
		return err
	}
	return l.roll(l.end.Load())
}

// pacer holds background I/O to a rate, and ends it when the Manager closes.
type pacer struct {
	ctx            context.Context
	bytesPerSecond float64
	began          time.Time
	bytes          float64
}

func (p *pacer) spend(bytes int) error {
	if p.bytesPerSecond > 0 {
		if p.began.IsZero() {
			p.began = time.Now()
		}
		p.bytes += float64(bytes)
		if ahead := p.bytes/p.bytesPerSecond - time.Since(p.began).Seconds(); ahead > 0.01 {
			sleep(p.ctx, time.Duration(min(ahead, 3600)*float64(time.Second)), nil)
		}
	}
	return p.ctx.Err()
}

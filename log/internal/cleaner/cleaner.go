// Package cleaner compacts logs: it picks those that need it, and rewrites their
// sealed segments with the records that package compact keeps.
//
// It never touches the active segment, offsets at or above the last stable offset,
// or a log with damage. A crash at any point leaves either the old segments or the new one.
//
// A Cleaner is for one goroutine.
package cleaner

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"github.com/klamm/klamm/log/internal/background"
	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/codec"
	"github.com/klamm/klamm/log/internal/logdir"
	"github.com/klamm/klamm/log/internal/maintenance"
	"github.com/klamm/klamm/log/internal/segment"
)

const (
	defaultBufferBytes = 128 << 20
	// uncleanableMs is how long the cleaner skips a log after finding a corrupt batch in it.
	uncleanableMs = 10 * 60 * 1000
)

// Policy is a topic's compaction settings.
type Policy struct {
	Compact                               bool
	DeleteRetentionMs, MinLagMs, MaxLagMs int64
	MinDirtyRatio                         float64
	SegmentBytes, SegmentIndexBytes       int64
	Levels                                codec.Levels
}

// Log is a log that may need compacting.
type Log interface {
	maintenance.Log
	CompactionPolicy() Policy
	// MayDiscard reports whether records may be removed now. It is asked after the policy is read.
	MayDiscard() bool
}

// Cleaner compacts the logs of one broker.
type Cleaner struct {
	Dirs *logdir.Set
	// EachLog visits the usable logs, and handles the errors.
	EachLog func(visit func(Log) error)
	// AllReplicasInSync may be nil, which means always.
	AllReplicasInSync func(logdir.TopicPartition) bool
	// BufferBytes bounds the key map, and BytesPerSecond the I/O. Zero is the default, and no limit.
	BufferBytes    int64
	BytesPerSecond float64

	Figures *Figures

	states map[Log]logState
}

// Figures say how the cleaner is doing. Any goroutine may read them.
type Figures struct {
	Passes, RemovedBytes atomic.Int64
	// LastRunMs is when it last began to look for work or ended a pass, in Unix time, or 0.
	LastRunMs atomic.Int64
	// These are as of its last look: the logs that damage keeps it from, and the dirtiest of those that it had to compact.
	Uncleanable, MaxDirtyPercent atomic.Int64
}

// logState is what the cleaner remembers of a log between passes.
type logState struct {
	// nextHorizon is when a tombstone or marker that the last pass kept may be removed.
	nextHorizon      int64
	uncleanableUntil int64
	// unfinished means that the last pass stopped early because the key map was full.
	unfinished bool
}

// Run compacts every log that needs it, the dirtiest first, until none does.
func (c *Cleaner) Run(ctx context.Context) {
	for again := true; again && ctx.Err() == nil; {
		again = false
		for _, job := range c.plan() {
			again = c.clean(ctx, job) || again
		}
	}
}

func (c *Cleaner) plan() (jobs []*compaction) {
	states, now := map[Log]logState{}, c.Dirs.NowMs()
	var uncleanable, dirtiest int64
	c.EachLog(func(l Log) error {
		policy := l.CompactionPolicy()
		if !policy.Compact {
			return nil
		}
		state, known := c.states[l]
		if !known {
			// Delete horizons are stored only in the batches, so one pass must look for them after a start.
			state.nextHorizon = background.AddMs(now, policy.DeleteRetentionMs)
		}
		states[l] = state
		if now < state.uncleanableUntil || l.Manifest().HasFaults.Load() {
			uncleanable++
			return nil
		}
		keepTombstones := c.AllReplicasInSync != nil && !c.AllReplicasInSync(l.TopicPartition())
		job, err := planLog(l, c.Dirs.NowMs(), state.unfinished || now >= state.nextHorizon && !keepTombstones)
		if job != nil {
			job.keepTombstones = keepTombstones
			jobs, dirtiest = append(jobs, job), max(dirtiest, int64(100*job.dirtyRatio))
		}
		return err
	})
	c.states = states
	c.Figures.Uncleanable.Store(uncleanable)
	c.Figures.MaxDirtyPercent.Store(dirtiest)
	c.Figures.LastRunMs.Store(now)
	slices.SortStableFunc(jobs, func(a, b *compaction) int { return cmp.Compare(b.dirtyRatio, a.dirtyRatio) })
	return jobs
}

// clean runs one pass, and reports whether it stopped early because the key map was full.
func (c *Cleaner) clean(ctx context.Context, job *compaction) (unfinished bool) {
	l := job.log
	job.throttler.BytesPerSecond = c.BytesPerSecond
	before := l.SegmentList().Size()
	err := l.WithRewriteLock(func() error { return job.run(ctx, cmp.Or(c.BufferBytes, defaultBufferBytes), c.Dirs.NowMs) })
	switch {
	case err == nil:
		unfinished = job.pass.End < job.segments.Active().Base
		c.states[l] = logState{nextHorizon: job.pass.NextHorizon, unfinished: unfinished}
		c.Figures.Passes.Add(1)
		c.Figures.RemovedBytes.Add(max(before-l.SegmentList().Size(), 0))
		c.Figures.LastRunMs.Store(c.Dirs.NowMs())
		c.Dirs.Logger.Info().Stringer("partition", l.TopicPartition()).Int64("to", job.pass.End).
			Int64("before", before).Int64("after", l.SegmentList().Size()).Msg("log compacted")
	case errors.Is(err, context.Canceled), errors.Is(err, maintenance.ErrLogChanged), job.stale(l.View()):
	case errors.Is(l.HandleError(err), batch.ErrCorrupt):
		c.states[l] = logState{nextHorizon: math.MaxInt64, uncleanableUntil: c.Dirs.NowMs() + uncleanableMs}
		c.Dirs.Logger.Error().Stringer("partition", l.TopicPartition()).Err(err).Msg("cannot compact this log; the others go on")
	}
	return unfinished
}

// planLog returns a pass over the log, or nil if it is neither due nor dirty enough.
func planLog(l Log, now int64, due bool) (job *compaction, err error) {
	policy := l.CompactionPolicy()
	if !policy.Compact || !l.MayDiscard() || l.Manifest().HasFaults.Load() {
		return nil, nil
	}
	if policy.MaxLagMs != math.MaxInt64 {
		// max.compaction.lag.ms (KIP-354) also applies to a log that nobody writes to.
		err := l.RollIf(func(segments segment.List) (bool, error) {
			oldest, _, err := segments.Active().TimeSpan()
			return now-oldest > policy.MaxLagMs, err
		})
		if err != nil {
			return nil, err
		}
	}
	err = l.WithView(func(v maintenance.View) error {
		firstDirty := max(l.Manifest().Cleaned.Load(), v.Start)
		var cleanBytes, dirtyBytes int64
		overdue, n := false, 0
		for ; n < len(v.Segments)-1 && v.Segments[n+1].Base <= v.LastStable; n++ {
			s := v.Segments[n]
			if v.Segments[n+1].Base <= firstDirty {
				cleanBytes += s.Size()
				continue
			}
			oldest, newest, err := s.TimeSpan()
			if err != nil {
				return err
			}
			if policy.MinLagMs > 0 && newest > now-policy.MinLagMs {
				break
			}
			dirtyBytes += s.Size()
			overdue = overdue || now-oldest > policy.MaxLagMs
		}
		ratio := float64(dirtyBytes) / float64(max(cleanBytes+dirtyBytes, 1))
		if n > 0 && (due || dirtyBytes > 0 && (overdue || ratio > policy.MinDirtyRatio)) {
			job = &compaction{log: l, policy: policy, view: v, segments: v.Segments[:n+1], firstDirty: firstDirty, dirtyRatio: ratio}
		}
		return nil
	})
	return job, err
}

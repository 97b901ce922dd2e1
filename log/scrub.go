package log

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/epoch"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// Scrubbed is what a scrub of one segment has found.
type Scrubbed struct {
	// Next is where the next segment begins, or the log's end.
	Next, Bytes int64
	// Digest adds up the same on every replica, over the batches within the window, unless the log is Compacted.
	Digest             uint64
	Compacted, Damaged bool
	// Log is what the log held afterwards.
	Log Extent
}

// Scrub checks the segment that holds an offset, now and at full speed. Damage is then listed by Damaged.
func (m *Manager) Scrub(ctx context.Context, tp TopicPartition, offset int64, window Extent) (Scrubbed, error) {
	l, err := m.find(tp)
	if l == nil || err != nil {
		return Scrubbed{}, cmp.Or(err, ErrClosed)
	}
	for {
		segments := l.currentSegments()
		i := segmentFor(segments, offset)
		found := Scrubbed{Next: l.EndOffset(), Compacted: l.claims.compacted()}
		if i+1 < len(segments) {
			found.Next = segments[i+1].Base
		}
		err := scrub(l, segments[i], &pacer{ctx: ctx}, func(h *batch.Header) {
			if found.Bytes += int64(h.Size); h.LastOffset >= window.From && h.LastOffset < window.To {
				found.Digest += segment.Fingerprint(h)
			}
		})
		found.Log = Extent{From: l.StartOffset(), To: l.EndOffset()}
		if found.Damaged = segments[i].Faults() != 0; !errors.Is(err, errOvertaken) {
			return found, err
		}
	}
}

// scrub also holds the leader epoch checkpoint, which has no checksum, against the batches.
func scrub(l *Log, s *segment.Segment, pace *pacer, visit func(*batch.Header)) error {
	l.shape.RLock()
	cuts := l.cuts
	l.shape.RUnlock()
	epochsDiffer := false
	err := s.Scrub(func(h *batch.Header) error {
		visit(h)
		epochsDiffer = epochsDiffer || h.LeaderEpoch >= 0 && h.BaseOffset >= l.StartOffset() && h.LastOffset < l.EndOffset() && l.EpochForOffset(h.BaseOffset) != h.LeaderEpoch
		return pace.spend(h.Size)
	})
	if err == nil {
		err = l.maintain(func() error { return checkAborts(l, s) })
	}
	switch {
	case pace.ctx.Err() != nil:
		return pace.ctx.Err()
	case errors.Is(err, segment.ErrTruncated), errors.Is(err, vfs.ErrRetired), !slices.Contains(l.currentSegments(), s):
		return cmp.Or(l.usable(), errOvertaken)
	case vfs.IsMissing(err): // it is being replaced; a read of a file that is really gone will tell
		return cmp.Or(l.maintain(func() error { return nil }), missingUnlessReplaced(l, s, err))
	case err != nil:
		return l.failure(err)
	case epochsDiffer && s.Faults() == 0:
		return l.maintain(func() error { return rebuildEpochs(l, cuts) })
	}
	l.claims.unsaved.Store(true) // it may have its first digest
	return nil
}

func missingUnlessReplaced(l *Log, s *segment.Segment, err error) error {
	if !slices.Contains(l.currentSegments(), s) {
		return errOvertaken
	}
	return l.failure(err)
}

// rebuildEpochs derives the epochs from every batch. The caller holds upkeep, and appends go on.
func rebuildEpochs(l *Log, cuts int64) error {
	if l.cuts != cuts {
		return errOvertaken
	}
	l.env.logger.Warn().Stringer("partition", l.tp).Msg("the leader epoch checkpoint does not match the log; rebuilding it")
	end := l.EndOffset()
	rebuilt, err := epochsOf(l.currentSegments(), end)
	if err != nil {
		return err
	}
	l.view.Lock()
	for _, e := range l.epochs.Entries() {
		if e.StartOffset >= end && e.Epoch >= rebuilt.Latest() {
			rebuilt.Assign(e.Epoch, e.StartOffset)
		}
	}
	rebuilt.DropBefore(l.start.Load())
	l.epochs = rebuilt
	l.view.Unlock()
	return l.saveEpochs()
}

// epochsOf reads the epochs from the intact batches below an offset.
func epochsOf(segments []*segment.Segment, end int64) (epoch.History, error) {
	epochs := epoch.History{Changed: true}
	for _, s := range segments {
		err := s.Survey(func(c *segment.Cursor) error {
			if c.BaseOffset < end && c.LeaderEpoch != epochs.Latest() {
				epochs.Assign(c.LeaderEpoch, c.BaseOffset)
			}
			return nil
		})
		if err != nil {
			return epochs, err
		}
	}
	return epochs, nil
}

// scrubber reads each segment once in every interval, at a moment that its name decides.
// So it needs no memory across restarts, and spreads its work evenly. It runs on one goroutine.
type scrubber struct {
	manager *Manager
	// doneUntil is the time up to which every segment that fell due has been read.
	doneUntil int64
}

// scrubTicks is how many times in an interval the scrubber looks for work.
const scrubTicks = 10_000

func (m *Manager) scheduleScrubs() {
	if interval := m.options.ScrubInterval; interval > 0 {
		m.worker.every(max(interval/scrubTicks, 50*time.Millisecond), (&scrubber{m, m.env.nowMs()}).run)
	}
}

func (r *scrubber) run() {
	m, from := r.manager, r.doneUntil
	r.doneUntil = m.env.nowMs()
	interval := m.options.ScrubInterval.Milliseconds()
	m.eachLog(func(l *Log) error {
		for _, s := range l.currentSegments() {
			phase := int64(l.hash(s.Base) % uint64(interval))
			if wait := (phase - from%interval + interval) % interval; wait >= r.doneUntil-from || s.Size() == 0 {
				continue
			}
			// An error has taken the dir offline, or the segment has been replaced.
			_ = scrub(l, s, &pacer{ctx: m.worker.ctx, bytesPerSecond: m.options.ScrubBytesPerSecond}, func(*batch.Header) {})
			m.scrubbed.Add(s.Size())
		}
		return nil
	})
}

// ScrubbedBytes counts what the background scrub has read.
func (m *Manager) ScrubbedBytes() int64 { return m.scrubbed.Load() }

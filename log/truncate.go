package log

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/klamm/klamm/log/internal/epoch"
	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// CheckTruncation fails with ErrCorruptBatch if the last committed record before offset is damaged, since the log
// would then end at the last sound batch. It passes once a repair has mended that, or found every record on peers.
func (l *Log) CheckTruncation(offset int64) error {
	return l.maintain(func() error {
		segments, committed := l.currentSegments(), min(l.HighWatermark(), offset)
		s := segments[segmentFor(segments, offset)]
		if offset >= l.end.Load() || committed <= max(s.Base, s.RepairableBelow()) {
			return nil
		}
		c, err := s.CursorAt(committed - 1)
		if c != nil {
			c.Close()
		}
		return err
	})
}

// TruncateTo drops the batches that reach offset or lie beyond it, so the log may end below offset.
func (l *Log) TruncateTo(offset int64) error {
	if offset < 0 {
		return fmt.Errorf("%w: cannot truncate %s to %d", ErrOffsetOutOfRange, l.tp, offset)
	}
	l.view.Lock()
	end := l.end.Load()
	if offset >= end {
		l.epochs.DropFrom(end)
	}
	l.view.Unlock()
	if offset >= end {
		return l.usable()
	}
	return l.maintain(func() error {
		return l.exclusively(func() error {
			if offset < l.segments[0].Base {
				return l.reset(offset)
			}
			return l.truncate(offset)
		})
	})
}

func (l *Log) truncate(offset int64) error {
	oldEnd := l.end.Load()
	if offset >= oldEnd {
		return nil
	}
	n := segmentFor(l.segments, offset)
	last := l.segments[n]
	position, first, err := last.PositionOf(offset)
	if err != nil {
		return err
	}
	// The cut may fall lower than first, if a gap or damage precedes it.
	if err := l.retreat(last.Base, first); err != nil {
		return err
	}
	// From here on a failure leaves files and memory apart.
	err = l.dropSnapshots(func(at int64) bool { return at > first })
	if err == nil {
		err = l.removeSegments(l.segments[n+1:])
	}
	if err == nil {
		err = last.Cut(position, first, segment.Unsealed)
	}
	if err != nil {
		return vfs.Fatal(err)
	}
	end := last.Next()
	l.view.Lock()
	l.setSegments(slices.Clip(l.segments[:n+1]))
	l.start.Store(min(l.start.Load(), end))
	l.settle(min(l.highWatermark.Load(), end))
	l.end.Store(end)
	l.epochs.DropFrom(end)
	l.view.Unlock()
	l.cleanedTo.Store(min(l.cleanedTo.Load(), last.Base))
	if err := l.dropSnapshots(func(at int64) bool { return at > end }); err != nil {
		return vfs.Fatal(err)
	}
	if l.producers.DependsOn(end) {
		if err := l.replayProducers(end); err != nil {
			return vfs.Fatal(err)
		}
	}
	l.env.logger.Info().Stringer("partition", l.tp).Int64("from", oldEnd).Int64("to", end).Msg("log truncated")
	return l.saveTruncation()
}

// retreat lowers the checkpoints before the files are cut, so that after a
// crash none of them vouches for offsets that are about to be reused.
func (l *Log) retreat(base, highWatermark int64) error {
	l.cuts++
	l.unsyncedFrom = min(l.unsyncedFrom, base)
	l.cleanedTo.Store(min(l.cleanedTo.Load(), base))
	if l.recoveryPoint.Load() > highWatermark {
		l.recoveryPoint.Store(base)
	}
	l.view.Lock()
	l.settle(min(l.highWatermark.Load(), highWatermark))
	l.view.Unlock()
	if err := l.claims.beforeCut(base, highWatermark); err != nil {
		return err
	}
	return l.home.Load().retract(l)
}

// saveTruncation records what a truncation changed, before anything is appended.
func (l *Log) saveTruncation() error {
	err := l.saveEpochs()
	if vfs.IsFull(err) {
		// No file is better than a wrong one: a missing one is rebuilt.
		l.namesUnsynced.Store(true)
		err = l.env.files.Remove(filepath.Join(l.folder.Path, epochFile))
	}
	if err == nil {
		err = l.syncNames()
	}
	if err == nil {
		err = l.home.Load().retract(l)
	}
	return vfs.Fatal(err)
}

// removeSegments durably deletes segments, newest first so that a crash leaves a prefix of the log.
func (l *Log) removeSegments(segments []*segment.Segment) error {
	for _, s := range slices.Backward(segments) {
		if err := l.discard(s, 0); err != nil {
			return err
		}
	}
	return l.syncNames()
}

// discard takes a segment's files out of the log, and removes them after a delay.
func (l *Log) discard(s *segment.Segment, delayMs int64) error {
	s.Retire()
	l.namesUnsynced.Store(true)
	for _, suffix := range s.Files().Suffixes() {
		if err := l.home.Load().discard(l.folder.File(s.Base, suffix), delayMs); err != nil {
			return err
		}
	}
	return nil
}

// Reset empties the log and restarts it at an offset.
func (l *Log) Reset(startOffset int64) error {
	if startOffset < 0 {
		return fmt.Errorf("%w: cannot restart %s at %d", ErrOffsetOutOfRange, l.tp, startOffset)
	}
	return l.maintain(func() error { return l.exclusively(func() error { return l.reset(startOffset) }) })
}

func (l *Log) reset(start int64) error {
	if err := l.retreat(0, 0); err != nil {
		return err
	}
	l.recoveryPoint.Store(0)
	err := l.dropSnapshots(func(int64) bool { return true })
	if err == nil {
		err = l.removeSegments(l.segments)
	}
	if err != nil {
		return vfs.Fatal(err)
	}
	fresh, err := l.folder.Create(start, "", l.env.nowMs())
	if err != nil {
		return vfs.Fatal(err)
	}
	l.namesUnsynced.Store(true)
	l.producers = producer.State{}
	l.view.Lock()
	l.setSegments([]*segment.Segment{fresh})
	l.epochs, l.unstable = epoch.History{Changed: true}, unstable{open: math.MaxInt64}
	l.start.Store(start)
	l.end.Store(start)
	l.settle(start)
	l.view.Unlock()
	l.env.logger.Info().Stringer("partition", l.tp).Int64("start", start).Msg("log emptied")
	if err := l.saveTruncation(); err != nil {
		return err
	}
	if err := l.saveMetadata(); err != nil && !vfs.IsFull(err) {
		return err
	}
	l.claims.purged.Store(0)
	l.recoveryPoint.Store(start)
	return nil
}

// AdvanceStartOffset hides the records below an offset, which may not exceed
// the high watermark. A lower offset changes nothing. It does no I/O: the next
// checkpoint records it, and retention removes the segments.
func (l *Log) AdvanceStartOffset(offset int64) error {
	if err := l.usable(); err != nil || offset <= min(l.start.Load(), l.DeletedBefore()) {
		return err
	}
	l.view.Lock()
	defer l.view.Unlock()
	if highWatermark := l.highWatermark.Load(); offset > highWatermark {
		return fmt.Errorf("%w: cannot move the start of %s to %d, past its high watermark %d", ErrOffsetOutOfRange, l.tp, offset, highWatermark)
	}
	l.advanceStart(offset)
	return nil
}

// advanceStart raises the start offset. The caller holds view.
func (l *Log) advanceStart(offset int64) {
	l.claims.deleted.Store(max(l.claims.deleted.Load(), offset))
	l.claims.unsaved.Store(true)
	if offset > l.start.Load() {
		l.start.Store(offset)
		l.epochs.DropBefore(offset)
		l.settle(l.highWatermark.Load())
	}
}

// DeleteRecordsBefore is AdvanceStartOffset made durable, as DeleteRecords needs
// it. On a full disk it frees the segments first.
func (l *Log) DeleteRecordsBefore(offset int64) error {
	if err := l.AdvanceStartOffset(offset); err != nil {
		return err
	}
	return l.maintain(func() error {
		if err := l.claims.save(false); err != nil {
			return err
		}
		d := l.home.Load()
		err := d.checkpoint(highWatermarks, startOffsets)
		if vfs.IsFull(err) {
			_ = d.failure(err) // Notes that the disk is full, so that files go without delay.
			if err = l.applyRetention(); err == nil {
				err = d.checkpoint(highWatermarks, startOffsets)
			}
		}
		return err
	})
}

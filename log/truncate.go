package log

import (
	"fmt"
	"math"
	"slices"

	"github.com/klamm/klamm/log/internal/logdir"

	"github.com/klamm/klamm/log/internal/epoch"
	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// CheckTruncation returns ErrCorruptBatch if the last committed record before offset is corrupt, because
// truncating would drop it too. It passes once the record is repaired, or known to be on another replica.
func (l *Log) CheckTruncation(offset int64) error {
	return l.withMaintenanceLock(func() error {
		segments, committed := l.currentSegments(), min(l.HighWatermark(), offset)
		s := segments.At(offset)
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
	l.stateMu.Lock()
	end := l.end.Load()
	if offset >= end {
		l.epochs.DropFrom(end)
	}
	l.stateMu.Unlock()
	if offset >= end {
		return l.checkUsable()
	}
	return l.withMaintenanceLock(func() error {
		return l.withIOBlocked(func() error {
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
	n := l.segments.Index(offset)
	last := l.segments[n]
	position, first, err := last.PositionOf(offset)
	if err != nil {
		return err
	}
	// The log may end below first, if a gap or damage precedes it.
	if err := l.lowerCheckpoints(last.Base, first); err != nil {
		return err
	}
	// From here on a failure leaves the files and memory inconsistent, so it is fatal.
	err = l.snapshots.Drop(l.folder, func(at int64) bool { return at > first })
	if err == nil {
		err = l.folder.RemoveSegments(l.segments[n+1:])
	}
	if err == nil {
		err = last.Truncate(position, first, segment.Unsealed)
	}
	if err != nil {
		return vfs.Fatal(err)
	}
	end := last.Next()
	l.flushDueTo.Store(min(l.flushDueTo.Load(), end))
	l.stateMu.Lock()
	l.setSegments(slices.Clip(l.segments[:n+1]))
	l.start.Store(min(l.start.Load(), end))
	l.setHighWatermark(min(l.highWatermark.Load(), end))
	l.end.Store(end)
	l.epochs.DropFrom(end)
	l.stateMu.Unlock()
	l.manifest.Cleaned.Store(min(l.manifest.Cleaned.Load(), last.Base))
	if err := l.snapshots.Drop(l.folder, func(at int64) bool { return at > end }); err != nil {
		return vfs.Fatal(err)
	}
	if l.producers.DependsOn(end) {
		if err := l.replayProducers(end); err != nil {
			return vfs.Fatal(err)
		}
	}
	l.env.Logger.Info().Stringer("partition", l.tp).Int64("from", oldEnd).Int64("to", end).Msg("log truncated")
	return l.saveTruncation()
}

// lowerCheckpoints runs before the files are truncated, so that after a
// crash none of them covers offsets that are about to be reused.
func (l *Log) lowerCheckpoints(base, truncateAt int64) error {
	l.generation++
	l.unsyncedFrom = min(l.unsyncedFrom, base)
	l.manifest.Cleaned.Store(min(l.manifest.Cleaned.Load(), base))
	if l.recoveryPoint.Load() > truncateAt {
		l.recoveryPoint.Store(base)
	}
	l.stateMu.Lock()
	l.setHighWatermark(min(l.highWatermark.Load(), truncateAt))
	l.stateMu.Unlock()
	if err := l.manifest.BeforeTruncation(l.folder, base, truncateAt); err != nil {
		return err
	}
	return l.dir.Load().LowerCheckpoints(logHandle{l})
}

// saveTruncation records what a truncation changed, before anything is appended.
func (l *Log) saveTruncation() error {
	err := l.saveEpochs()
	if vfs.IsFull(err) {
		// Remove the stale file. Recovery rebuilds a missing one.
		l.folder.MarkDirUnsynced()
		err = l.env.files.Remove(l.folder.Named(segment.EpochFile))
	}
	if err == nil {
		err = l.folder.SyncDir()
	}
	if err == nil {
		err = l.dir.Load().LowerCheckpoints(logHandle{l})
	}
	return vfs.Fatal(err)
}

// TruncateFullyAndStartAt empties the log and restarts it at an offset.
func (l *Log) TruncateFullyAndStartAt(startOffset int64) error {
	if startOffset < 0 {
		return fmt.Errorf("%w: cannot restart %s at %d", ErrOffsetOutOfRange, l.tp, startOffset)
	}
	return l.withMaintenanceLock(func() error { return l.withIOBlocked(func() error { return l.reset(startOffset) }) })
}

func (l *Log) reset(start int64) error {
	if err := l.lowerCheckpoints(0, 0); err != nil {
		return err
	}
	l.recoveryPoint.Store(0)
	err := l.snapshots.Drop(l.folder, func(int64) bool { return true })
	if err == nil {
		err = l.folder.RemoveSegments(l.segments)
	}
	if err != nil {
		return vfs.Fatal(err)
	}
	fresh, err := l.folder.Create(start, "", l.env.nowMs())
	if err != nil {
		return vfs.Fatal(err)
	}
	l.folder.MarkDirUnsynced()
	l.producers = producer.State{}
	l.flushDueTo.Store(0)
	l.stateMu.Lock()
	l.setSegments(segment.List{fresh})
	l.epochs, l.unstable = epoch.History{Changed: true}, producer.Unstable{FirstOpen: math.MaxInt64}
	l.start.Store(start)
	l.end.Store(start)
	l.setHighWatermark(start)
	l.stateMu.Unlock()
	l.env.Logger.Info().Stringer("partition", l.tp).Int64("start", start).Msg("log fully truncated")
	if err := l.saveTruncation(); err != nil {
		return err
	}
	if err := l.saveMetadata(); err != nil && !vfs.IsFull(err) {
		return err
	}
	l.manifest.ResetPurged()
	l.recoveryPoint.Store(start)
	return nil
}

// AdvanceStartOffset hides the records below an offset, which may not exceed
// the high watermark. A lower offset changes nothing. It does no I/O: the next
// checkpoint records it, and retention removes the segments.
func (l *Log) AdvanceStartOffset(offset int64) error {
	if err := l.checkUsable(); err != nil || offset <= min(l.start.Load(), l.DeletedBefore()) {
		return err
	}
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	if highWatermark := l.highWatermark.Load(); offset > highWatermark {
		return fmt.Errorf("%w: cannot move the start of %s to %d, past its high watermark %d", ErrOffsetOutOfRange, l.tp, offset, highWatermark)
	}
	l.advanceStart(offset)
	return nil
}

// advanceStart raises the start offset. The caller holds stateMu.
func (l *Log) advanceStart(offset int64) {
	l.manifest.Deleted.Store(max(l.manifest.Deleted.Load(), offset))
	l.manifest.Dirty.Store(true)
	if offset > l.start.Load() {
		l.start.Store(offset)
		l.epochs.DropBefore(offset)
		l.setHighWatermark(l.highWatermark.Load())
	}
}

// DeleteRecordsBefore is AdvanceStartOffset made durable, as DeleteRecords (KIP-107)
// requires. On a full disk it frees the segments first.
func (l *Log) DeleteRecordsBefore(offset int64) error {
	if err := l.AdvanceStartOffset(offset); err != nil {
		return err
	}
	return l.withMaintenanceLock(func() error {
		if err := l.saveManifest(false); err != nil {
			return err
		}
		d := l.dir.Load()
		err := d.WriteCheckpoints(logdir.HighWatermarks, logdir.StartOffsets)
		if vfs.IsFull(err) {
			_ = d.HandleError(err) // Marks the dir as full, so that files are removed without delay.
			err = logEditor{logHandle{l}}.applyRetention()
			if err == nil {
				err = d.WriteCheckpoints(logdir.HighWatermarks, logdir.StartOffsets)
			}
		}
		return err
	})
}

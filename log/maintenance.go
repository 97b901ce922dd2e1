package log

import (
	"slices"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/cleaner"
	"github.com/klamm/klamm/log/internal/epoch"
	"github.com/klamm/klamm/log/internal/logdir"
	"github.com/klamm/klamm/log/internal/maintenance"
	"github.com/klamm/klamm/log/internal/manifest"
	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/retention"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/snapshot"
	"github.com/klamm/klamm/log/internal/vfs"
)

// logHandle is a Log with the methods of maintenance.Log, which the Log's own callers should not see.
type logHandle struct{ *Log }

func (l logHandle) Dir() *logdir.Dir            { return l.dir.Load() }
func (l logHandle) Manifest() *manifest.File    { return &l.manifest }
func (l logHandle) SegmentList() segment.List   { return l.currentSegments() }
func (l logHandle) Compacted() bool             { return l.config.Load().Compact || l.manifest.EverCompacted() }
func (l logHandle) FileDeleteDelayMs() int64    { return l.config.Load().FileDeleteDelayMs }
func (l logHandle) MayDiscard() bool            { return l.env.MayDiscard == nil || l.env.MayDiscard(l.tp) }
func (l logHandle) Usable() error               { return l.checkUsable() }
func (l logHandle) HandleError(err error) error { return l.handleError(err) }

func (l logHandle) Checkpointed(kind logdir.Checkpoint) (offset int64, listed bool) {
	switch kind {
	case logdir.RecoveryPoints:
		return l.recoveryPoint.Load(), true
	case logdir.HighWatermarks:
		return l.highWatermark.Load(), true
	case logdir.StartOffsets:
		offset = l.start.Load()
		return offset, offset > l.firstBase.Load()
	default:
		offset = l.manifest.Cleaned.Load()
		return offset, offset > 0
	}
}

func (l logHandle) CompactionPolicy() cleaner.Policy {
	c := l.config.Load()
	return cleaner.Policy{
		Compact: c.Compact, DeleteRetentionMs: c.DeleteRetentionMs, MinLagMs: c.MinCompactionLagMs, MaxLagMs: c.MaxCompactionLagMs,
		MinDirtyRatio: c.MinCleanableDirtyRatio, SegmentBytes: c.SegmentBytes, SegmentIndexBytes: c.SegmentIndexBytes, Levels: c.levels(),
	}
}

func (l logHandle) Epochs() []checkpoint.Epoch {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	return l.epochs.Entries()
}

func (l logHandle) LiveProducers() []producer.Producer {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	return l.producers.All()
}

func (l logHandle) Snapshots() (snapshot.List, segment.List) {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	return slices.Clone(l.snapshots), l.segments
}

// view needs segmentsMu or maintenanceMu, either of which keeps folder and generation from changing.
func (l logHandle) view() maintenance.View {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	return maintenance.View{
		Segments: l.segments, Folder: l.folder, Generation: l.generation, Closed: l.closed.Load(),
		Start: l.start.Load(), LastStable: l.stable.Load(), HighWatermark: l.highWatermark.Load(), End: l.end.Load(), Size: l.size.Load(),
	}
}

func (l logHandle) View() maintenance.View {
	l.segmentsMu.RLock()
	defer l.segmentsMu.RUnlock()
	return l.view()
}

func (l logHandle) WithView(read func(maintenance.View) error) error {
	l.segmentsMu.RLock()
	defer l.segmentsMu.RUnlock()
	return read(l.view())
}

func (l logHandle) Maintain(edit func(maintenance.Editor) error) error {
	return l.withMaintenanceLock(func() error { return edit(logEditor{l}) })
}

func (l logHandle) WithRewriteLock(job func() error) error {
	l.rewriteMu.Lock()
	defer l.rewriteMu.Unlock()
	return job()
}

func (l logHandle) Abandon(r *maintenance.Rewrite) {
	l.maintenanceMu.Lock()
	defer l.maintenanceMu.Unlock()
	// In an offline dir the files may be partly renamed. The .cleaned ones then tell recovery that the swap is incomplete.
	if l.Dir().Offline() != nil {
		return
	}
	for _, path := range r.CleanedPaths() {
		_ = l.handleError(l.env.files.Remove(path))
	}
}

func (l logHandle) RollIf(due func(segment.List) (bool, error)) error {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	if err := l.checkUsable(); err != nil {
		return err
	}
	if roll, err := due(l.segments); !roll || err != nil {
		return err
	}
	return l.roll(l.end.Load())
}

// logEditor is a Log whose maintenanceMu is held, with the methods of maintenance.Editor.
type logEditor struct{ logHandle }

func (l logEditor) View() maintenance.View { return l.view() }
func (l logEditor) UnsyncedFrom() int64    { return l.unsyncedFrom }
func (l logEditor) FlushSealed() error     { return l.flush(false) }
func (l logEditor) SaveManifest() error    { return l.saveManifest(false) }

func (l logEditor) applyRetention() error {
	c := l.config.Load()
	policy := retention.Policy{Delete: l.MayDiscard() && c.Delete, Bytes: c.RetentionBytes, Ms: c.RetentionMs, FileDeleteDelayMs: c.FileDeleteDelayMs}
	if l.env.SuspendsExpiry != nil && l.env.SuspendsExpiry(l.TopicID()) {
		policy.Ms = -1
	}
	return retention.Apply(l, policy, l.env.nowMs)
}

func (l logEditor) DeleteOldest(n int, delayMs int64, reason string) error {
	d, start := l.Dir(), l.currentSegments()[n].Base
	// The segment and producer state that remain must be durable before the older ones are deleted.
	err := l.flush(false)
	if err == nil {
		if snapshots, _ := l.Snapshots(); !snapshots.Has(start) {
			err = d.WriteCheckpoints(logdir.RecoveryPoints) // Lets recovery use a later snapshot.
		}
	}
	if vfs.IsFull(err) {
		_ = d.HandleError(err) // Marks the dir as full, so that the files are removed without delay.
		err = l.folder.SyncDir()
	}
	if err == nil {
		err = l.manifest.BeforeRetention(l.folder, l.TopicID(), start)
	}
	if err != nil {
		return err
	}
	var deleted segment.List
	_ = l.withIOBlocked(func() error {
		l.stateMu.Lock()
		defer l.stateMu.Unlock()
		deleted = l.segments[:n]
		l.setSegments(slices.Clone(l.segments[n:]))
		l.advanceStart(start)
		return nil
	})
	l.recoveryPoint.Store(max(l.recoveryPoint.Load(), start))
	for _, s := range deleted {
		if err := d.DeleteSegment(s, delayMs); err != nil {
			return vfs.Fatal(err)
		}
	}
	l.env.Logger.Info().Stringer("partition", l.tp).Int("segments", n).Int64("start", l.start.Load()).Str("reason", reason).Msg("segments deleted")
	if err := l.folder.SyncDir(); err != nil {
		return err
	}
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	return l.snapshots.Drop(l.folder, func(at int64) bool { return at < start })
}

func (l logEditor) Swap(old segment.List, with *maintenance.Rewrite) error {
	final, err := with.Commit()
	if err != nil {
		return err
	}
	delayMs := max(l.FileDeleteDelayMs(), 1) // Unlinking is slow, and appends are waiting.
	err = l.withIOBlocked(func() error {
		for _, s := range old {
			if err := l.Dir().DeleteSegment(s, delayMs); err != nil {
				return vfs.Fatal(err)
			}
		}
		if err := with.Install(); err != nil {
			return vfs.Fatal(err)
		}
		first := l.segments.Index(with.Base)
		l.stateMu.Lock()
		l.setSegments(slices.Concat(l.segments[:first], segment.List{final}, l.segments[first+len(old):]))
		l.stateMu.Unlock()
		return vfs.Fatal(l.snapshots.Drop(l.folder, func(at int64) bool { return at > with.Base && at < with.Limit }))
	})
	if err == nil {
		err = l.folder.SyncDir()
	}
	if err != nil {
		return err
	}
	return l.saveManifest(false)
}

func (l logEditor) InvalidateViews() error {
	return l.withIOBlocked(func() error {
		l.generation++
		return nil
	})
}

func (l logEditor) ReplayProducers(base int64) error {
	if err := l.withIOBlocked(func() error { return vfs.Fatal(l.replayProducers(base)) }); err != nil {
		return err
	}
	l.unsyncedFrom = min(l.unsyncedFrom, base)
	l.folder.MarkDirUnsynced()
	return l.flush(false)
}

func (l logEditor) ReplaceEpochs(rebuilt epoch.History, end int64) error {
	l.stateMu.Lock()
	for _, e := range l.epochs.Entries() {
		if e.StartOffset >= end && e.Epoch >= rebuilt.Latest() {
			rebuilt.Assign(e.Epoch, e.StartOffset)
		}
	}
	rebuilt.DropBefore(l.start.Load())
	l.epochs = rebuilt
	l.stateMu.Unlock()
	return l.saveEpochs()
}

func (l logEditor) Relocate(do func(maintenance.Relocator) error) error {
	return l.withIOBlocked(func() error { return do(l) })
}

func (l logEditor) SetDir(d *logdir.Dir) { l.dir.Store(d) }

func (l logEditor) SetSegments(folder *segment.Folder, segments segment.List) {
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.folder = folder
	l.setSegments(segments)
}

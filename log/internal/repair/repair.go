// Package repair replaces a damaged segment with a sound copy, made from its intact batches and those
// of other replicas. It copies by offset, since the replicas of a compacted log differ in their bytes.
//
// It invents no record, and skips none unless it is told to accept the loss.
// Run is safe for concurrent use; repairs of one log take turns with each other and with the cleaner.
package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/klamm/klamm/log/internal/logdir"
	"github.com/klamm/klamm/log/internal/maintenance"
	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// Result is what the repair of a segment has done.
type Result struct {
	// Replaced is false if the segment no longer needed repair.
	Replaced bool
	// Fetched spans what came from peers.
	Fetched      Extent
	FetchedBytes int64
	Lost         []Extent
}

// job is the repair of one segment.
type job struct {
	copier
	log  maintenance.Log
	view maintenance.View
}

// Run repairs the segment that begins at base. It fails with a *NoCopy if no replica has some
// offsets, unless acceptLoss is set. It then keeps the old file beside the log, named .damaged.
func Run(ctx context.Context, l maintenance.Log, base int64, peers []Peer, acceptLoss bool, nowMs func() int64) (result Result, err error) {
	j := job{log: l, copier: copier{topic: l.TopicPartition().Topic, peers: peers, acceptLoss: acceptLoss, epochAt: l.EpochForOffset}}
	err = l.WithRewriteLock(func() error {
		if err := l.Maintain(func(e maintenance.Editor) error { return j.begin(e, base) }); err != nil || j.old == nil {
			return err
		}
		err := j.run(ctx, nowMs)
		j.output.Retire()
		if err == nil {
			result = Result{true, j.fetched, j.fetchedBytes, j.lost}
			return nil
		}
		l.Abandon(j.output)
		if missing, noCopy := errors.AsType[*NoCopy](err); noCopy {
			j.old.SetRepairableBelow(missing.From)
		} else if ctx.Err() == nil && !j.stale(l.View()) {
			err = l.HandleError(err)
		}
		return err
	})
	return result, err
}

// begin leaves old nil if there is nothing to repair.
func (j *job) begin(e maintenance.Editor, base int64) error {
	// Only a sealed segment can be replaced.
	err := e.RollIf(func(segments segment.List) (bool, error) { return segments.Active().Base == base, nil })
	// Recovery must not scan the new segment as if it were unflushed.
	if err = cmp.Or(err, e.FlushSealed(), e.Dir().WriteCheckpoints(logdir.RecoveryPoints)); err != nil {
		return err
	}
	j.view = e.View()
	i := j.view.Segments.Index(base)
	s := j.view.Segments[i]
	if s.Base != base || s.Faults() == 0 {
		return nil
	}
	if s == j.view.Segments.Active() {
		s.ClearFaults(s.Faults()) // It did not roll, so it has been truncated to nothing.
		return nil
	}
	j.start, j.limit, j.highWatermark, j.compacted = j.view.Start, j.view.Segments[i+1].Base, j.view.HighWatermark, e.Compacted()
	if j.output, err = maintenance.NewRewrite(j.view.Folder, base, j.limit); err == nil {
		j.old = s
	}
	return err
}

func (j *job) stale(now maintenance.View) bool {
	return j.view.Stale(now) || !slices.Contains(now.Segments, j.old)
}

func (j *job) run(ctx context.Context, nowMs func() int64) error {
	if err := j.copyAll(ctx); err != nil {
		return err
	}
	if err := j.fillTxnIndex(); err != nil {
		return err
	}
	if err := j.output.Finish(j.old.Files().Modified); err != nil {
		return err
	}
	return j.log.Maintain(func(e maintenance.Editor) error {
		if j.stale(e.View()) {
			return maintenance.ErrLogChanged
		}
		if len(j.lost) > 0 && j.old.Size() > 0 {
			if err := j.old.CopyAside(0, j.view.Folder.File(j.old.Base, fmt.Sprintf(".0.%d.damaged", nowMs()))); err != nil {
				return err
			}
		}
		return j.commit(e)
	})
}

func (j *job) commit(e maintenance.Editor) error {
	if err := j.markNeighbours(e); err != nil {
		return err
	}
	j.output.AddFaults(j.old.Faults() & segment.ReplayIncomplete)
	// The manifest keeps the old entry until the swap is over. A crash in between costs another repair, and hides no loss.
	if err := e.Swap(segment.List{j.old}, j.output); err != nil {
		return vfs.Fatal(err)
	}
	if j.start > e.StartOffset() && j.old.Base <= e.StartOffset() {
		_ = e.AdvanceStartOffset(min(j.start, e.HighWatermark())) // It fails only if the log is unusable.
	}
	// A compaction that was planned before the swap must not run.
	if err := e.InvalidateViews(); err != nil || j.output.Faults() == 0 {
		return err
	}
	// The producer state was derived without the damaged batches, which can now be read.
	if err := e.ReplayProducers(j.old.Base); err != nil {
		return err
	}
	e.SegmentList().At(j.old.Base).ClearFaults(segment.ReplayIncomplete)
	return e.SaveManifest()
}

// fillTxnIndex copies the old transaction index if it is still valid, and otherwise replays the producers from the last intact snapshot.
func (j *job) fillTxnIndex() error {
	if j.old.Faults()&(segment.BadAborts|segment.ReplayIncomplete) == 0 && (!j.compacted || j.fetched == Extent{}) {
		_, err := j.old.Aborts(0, math.MaxInt64, j.output.AddAbort)
		return err
	}
	snapshots, segments := j.log.Snapshots()
	state, from := producer.State{}, segments[0].Base
	for _, s := range slices.Backward(snapshots) {
		if s.Offset > j.old.Base || s.Offset < from {
			continue
		}
		content, _ := vfs.ReadFile(j.view.Folder.Pool, j.view.Folder.File(s.Offset, segment.SnapshotSuffix)) // An earlier one will do.
		if restored, err := producer.Restore(content, s.Offset); err == nil {
			state, from = restored, s.Offset
			break
		}
	}
	for _, s := range append(slices.Clip(segments[segments.Index(from):segments.Index(j.old.Base)]), j.output.Segment) {
		err := s.Walk(max(from, s.Base), func(c *segment.Cursor) (bool, error) {
			marker, err := c.Marker()
			if err != nil {
				return false, err
			}
			if ended, isEnd := state.Apply(&c.Header, marker); isEnd && ended.Aborted && s == j.output.Segment {
				s.AddAbort(ended.AbortEntry())
			}
			return true, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// VisitDamaged visits the segments that await repair. If there is none, it clears the log's HasFaults flag.
func VisitDamaged(l maintenance.Log, visit func(offsets Extent, file string)) {
	hasFaults := &l.Manifest().HasFaults
	if !hasFaults.Load() {
		return
	}
	_ = l.WithView(func(v maintenance.View) error {
		found := false
		for i, s := range v.Segments {
			if s.Faults() != 0 {
				found = true
				visit(Extent{s.Base, v.Segments.Limit(i, v.End)}, v.Folder.File(s.Base, segment.LogSuffix))
			}
		}
		if !found && hasFaults.Swap(false) && l.SegmentList().HasFault(segment.AnyFault) {
			v.Folder.OnFault() // A reader found damage since the loop.
		}
		return nil
	})
}

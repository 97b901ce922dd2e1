package cleaner

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/klamm/klamm/log/internal/background"
	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/compact"
	"github.com/klamm/klamm/log/internal/index"
	"github.com/klamm/klamm/log/internal/logdir"
	"github.com/klamm/klamm/log/internal/maintenance"
	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

const writeBytes = 256 << 10

// compaction is one pass over a log.
type compaction struct {
	log    Log
	policy Policy
	view   maintenance.View
	// segments is those that may be compacted, followed by the first that may not.
	segments   segment.List
	firstDirty int64
	dirtyRatio float64
	// keepTombstones means that a replica may not have the tombstones and markers yet.
	keepTombstones bool

	pass      *compact.Pass
	throttler background.Throttler
}

// stale is View.Stale, and also true after retention or once damage is found.
func (c *compaction) stale(now maintenance.View) bool {
	return c.view.Stale(now) || c.log.Manifest().HasFaults.Load() || now.Segments[0].Base != c.segments[0].Base
}

// commit runs edit unless the pass is stale.
func (c *compaction) commit(edit func(maintenance.Editor) error) error {
	return c.log.Maintain(func(e maintenance.Editor) error {
		if c.stale(e.View()) {
			return maintenance.ErrLogChanged
		}
		return edit(e)
	})
}

func (c *compaction) run(ctx context.Context, bufferBytes int64, nowMs func() int64) error {
	l := c.log
	// Recovery must never scan a compacted segment as if it were unflushed, nor
	// lose a marker in the active segment that the pass has acted on.
	if err := l.Flush(); err != nil {
		return err
	}
	if err := l.Dir().WriteCheckpoints(logdir.RecoveryPoints); err != nil {
		return err
	}
	c.pass = compact.NewPass(l.TopicPartition().Topic, c.firstDirty, bufferBytes)
	defer func() { c.pass.Keys = nil }()
	c.pass.Now, c.pass.Levels, c.pass.Producers = nowMs(), c.policy.Levels, map[int64]producer.Producer{}
	c.pass.Horizon, c.pass.KeepExpired = background.AddMs(c.pass.Now, c.policy.DeleteRetentionMs), c.keepTombstones
	for _, p := range l.LiveProducers() {
		c.pass.Producers[p.ID] = p
	}
	if err := c.mapKeys(ctx); err != nil {
		return err
	}
	// Oldest first, so that a tombstone is never removed before the records it deletes.
	for first := 0; first < len(c.segments)-1 && c.segments[first].Base < c.pass.End; {
		end := c.groupEnd(first)
		if err := c.rewrite(ctx, first, end); err != nil {
			return err
		}
		first = end
	}
	return c.commit(func(e maintenance.Editor) error {
		e.Manifest().Cleaned.Store(c.pass.End)
		if err := e.SaveManifest(); err != nil {
			return err
		}
		return e.Dir().WriteCheckpoints(logdir.CleanedOffsets)
	})
}

// walk visits the batches of segment i from an offset on.
func (c *compaction) walk(ctx context.Context, i int, from int64, visit func(*batch.Header, []byte) (bool, error)) error {
	s := c.segments[i]
	c.pass.Aborted = map[int64][]compact.Extent{}
	err := c.log.SegmentList().From(s.Base).Aborts(s.Base, c.segments[i+1].Base, func(e index.Abort) {
		c.pass.Aborted[e.ProducerID] = append(c.pass.Aborted[e.ProducerID], compact.Extent{First: e.FirstOffset, Marker: e.MarkerOffset})
	})
	if err != nil {
		return err
	}
	return s.Walk(from, func(cursor *segment.Cursor) (bool, error) {
		if c.log.Manifest().HasFaults.Load() { // A repair is waiting for the rewrite lock.
			return false, maintenance.ErrLogChanged
		}
		b, err := cursor.Bytes()
		if err == nil {
			err = c.throttler.Wait(ctx, len(b))
		}
		if err != nil {
			return false, err
		}
		return visit(&cursor.Header, b)
	})
}

func (c *compaction) mapKeys(ctx context.Context) error {
	room := true
	for i := c.segments.Index(c.firstDirty); i < len(c.segments)-1; i++ {
		err := c.walk(ctx, i, c.firstDirty, func(h *batch.Header, b []byte) (_ bool, err error) {
			room, err = c.pass.Map(h, b)
			return room, err
		})
		if err != nil || !room {
			return err
		}
	}
	c.pass.End = c.segments.Active().Base
	return nil
}

// groupEnd returns the end of the run of segments from first that fits in one.
func (c *compaction) groupEnd(first int) int {
	total := c.segments[first].Files()
	end := first + 1
	for ; end < len(c.segments)-1 && c.segments[end].Base < c.pass.End; end++ {
		files := c.segments[end].Files()
		total.Log, total.Index, total.TimeIndex = total.Log+files.Log, total.Index+files.Index, total.TimeIndex+files.TimeIndex
		if total.Log > c.policy.SegmentBytes || max(total.Index, total.TimeIndex) > c.policy.SegmentIndexBytes ||
			c.segments[end+1].Base-1-total.Base > math.MaxInt32 {
			break
		}
	}
	return end
}

// rewrite replaces the segments [first, end) with one that holds what the pass keeps.
func (c *compaction) rewrite(ctx context.Context, first, end int) (err error) {
	old := c.segments[first:end]
	var output *maintenance.Rewrite
	err = c.commit(func(maintenance.Editor) (err error) {
		output, err = maintenance.NewRewrite(c.view.Folder, old[0].Base, c.segments[end].Base)
		return err
	})
	if err != nil {
		return err
	}
	defer func() {
		output.Retire()
		if err != nil {
			c.log.Abandon(output)
		}
	}()
	changed, err := c.filter(ctx, first, end, output.Segment)
	if err != nil {
		return err
	}
	if !changed && len(old) == 1 {
		c.log.Abandon(output)
		return nil
	}
	if err := output.Finish(old[len(old)-1].Files().Modified); err != nil {
		return err
	}
	return c.commit(func(e maintenance.Editor) error {
		if err := e.Manifest().BeforeCompaction(c.view.Folder, e.TopicID(), output.Base, output.Limit, c.pass.Purged); err != nil {
			return err
		}
		return vfs.Fatal(e.Swap(old, output))
	})
}

// filter writes what the pass keeps of the segments [first, end) to output.
func (c *compaction) filter(ctx context.Context, first, end int, output *segment.Segment) (changed bool, err error) {
	var pending []byte
	write := func() error {
		if len(pending) == 0 {
			return nil
		}
		err := errors.Join(output.Append(pending, 0), c.throttler.Wait(ctx, len(pending)))
		pending = pending[:0]
		return err
	}
	var placeholder []byte // For the latest batch, if it was dropped.
	for i := first; i < end; i++ {
		aborts := map[int64]index.Abort{}
		if _, err := c.segments[i].Aborts(0, math.MaxInt64, func(e index.Abort) { aborts[e.MarkerOffset] = e }); err != nil {
			return false, err
		}
		err := c.walk(ctx, i, c.segments[i].Base, func(h *batch.Header, b []byte) (bool, error) {
			kept, needed, err := c.pass.Filter(h, b)
			if err != nil {
				return false, err
			}
			if entry, isAbort := aborts[h.LastOffset]; isAbort && needed {
				output.AddAbort(entry)
			} else if isAbort {
				c.pass.Purged = max(c.pass.Purged, h.LastOffset+1)
			}
			changed = changed || placeholder != nil
			placeholder = nil
			if kept == nil {
				placeholder = compact.Placeholder(c.pass.Topic, h)
			}
			changed = changed || !slices.Equal(b, kept) && !slices.Equal(b, placeholder)
			pending = append(pending, kept...)
			if len(pending) >= writeBytes {
				err = write()
			}
			return true, err
		})
		if err != nil {
			return false, err
		}
	}
	// A dropped last batch leaves a placeholder. It moves readers on to the next
	// segment, and tells recovery which segments this one replaces.
	pending = append(pending, placeholder...)
	return changed, write()
}

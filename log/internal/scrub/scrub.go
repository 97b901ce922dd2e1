// Package scrub reads segments back from the disk, to find damage before a reader does.
//
// It marks damaged segments for package repair, and changes no records. It rebuilds the
// leader epoch checkpoint, which has no checksum, if that disagrees with the batches.
//
// Everything here is safe for concurrent use.
package scrub

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/log/internal/background"
	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/logdir"
	"github.com/klamm/klamm/log/internal/maintenance"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// Check verifies one segment and visits its intact batches. A rate of zero is no limit.
// It fails with maintenance.ErrLogChanged if the segment was replaced or truncated meanwhile.
func Check(ctx context.Context, l maintenance.Log, s *segment.Segment, bytesPerSecond float64, visit func(*batch.Header)) error {
	view, throttler := l.View(), background.Throttler{BytesPerSecond: bytesPerSecond}
	epochsDiffer := false
	err := s.Scrub(func(h *batch.Header) error {
		visit(h)
		epochsDiffer = epochsDiffer || h.LeaderEpoch >= 0 && h.BaseOffset >= l.StartOffset() && h.LastOffset < l.EndOffset() && l.EpochForOffset(h.BaseOffset) != h.LeaderEpoch
		return throttler.Wait(ctx, h.Size)
	})
	if err == nil {
		err = l.Maintain(func(e maintenance.Editor) error { return e.Manifest().CheckAborts(e.View().Folder, s) })
	}
	replaced := func() bool { return !slices.Contains(l.SegmentList(), s) }
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, segment.ErrTruncated), errors.Is(err, vfs.ErrRetired), replaced():
		return cmp.Or(l.Usable(), maintenance.ErrLogChanged)
	case vfs.IsMissing(err):
		// A swap may be renaming the file. Wait for it to finish before blaming the disk.
		unusable := l.Maintain(func(maintenance.Editor) error { return nil })
		if replaced() {
			return cmp.Or(unusable, maintenance.ErrLogChanged)
		}
		return cmp.Or(unusable, l.HandleError(err))
	case err != nil:
		return l.HandleError(err)
	case epochsDiffer && s.Faults() == 0:
		return l.Maintain(func(e maintenance.Editor) error { return rebuildEpochs(e, view.Generation) })
	}
	l.Manifest().Dirty.Store(true) // The scrub may have computed the segment's first digest.
	return nil
}

func rebuildEpochs(e maintenance.Editor, generation int64) error {
	view := e.View()
	if view.Generation != generation {
		return maintenance.ErrLogChanged
	}
	view.Folder.Logger.Warn().Stringer("partition", e.TopicPartition()).Msg("the leader epoch checkpoint does not match the log; rebuilding it")
	rebuilt, err := view.Segments.Epochs(view.End)
	if err != nil {
		return err
	}
	return e.ReplaceEpochs(rebuilt, view.End)
}

// runsPerInterval is how many times in an interval the Scrubber looks for work.
const runsPerInterval = 10_000

// Scrubber checks each segment once in every interval, at a time given by a hash of its
// name. So it spreads its work evenly, and needs to remember nothing across restarts.
type Scrubber struct {
	// Bytes counts what has been read.
	Bytes atomic.Int64
}

// Schedule starts the background job. eachLog visits the usable logs.
func (r *Scrubber) Schedule(dirs *logdir.Set, interval time.Duration, bytesPerSecond float64, eachLog func(func(maintenance.Log))) {
	period, doneUntil := interval.Milliseconds(), dirs.NowMs()
	dirs.Scheduler.Every(max(interval/runsPerInterval, 50*time.Millisecond), func() {
		from := doneUntil
		doneUntil = dirs.NowMs()
		eachLog(func(l maintenance.Log) {
			for _, s := range l.SegmentList() {
				phase := int64(logdir.Hash(l.TopicPartition(), s.Base) % uint64(period))
				if wait := (phase - from%period + period) % period; wait >= doneUntil-from || s.Size() == 0 {
					continue
				}
				// An error has taken the dir offline, or the segment has been replaced.
				_ = Check(dirs.Scheduler.Context(), l, s, bytesPerSecond, func(*batch.Header) {})
				r.Bytes.Add(s.Size())
			}
		})
	})
}

package recovery

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/snapshot"
	"github.com/klamm/klamm/log/internal/vfs"
)

// openSegments lists the segments, and returns the offset above which no snapshot can be used.
func (r *recovery) openSegments() (limit int64, err error) {
	found, err := listFolder(r.Folder, r.Compact)
	if err == nil {
		err = r.recreateMissing(&found)
	}
	if err != nil {
		return 0, err
	}
	r.Snapshots, limit = found.snapshots, r.durable
	if len(found.segments) == 0 {
		first, err := r.Folder.Create(r.StartOffset, "", r.NowMs())
		if err != nil {
			return 0, err
		}
		r.Segments = segment.List{first}
		r.Folder.MarkDirUnsynced()
		return -1, nil
	}
	for i, files := range found.segments {
		next := int64(segment.Unsealed)
		if i+1 < len(found.segments) {
			next = found.segments[i+1].Base
		}
		s := r.Folder.Open(files, next)
		r.Segments = append(r.Segments, s)
		sealed, err := r.restoreManifestEntry(s, next == segment.Unsealed)
		if err != nil {
			return 0, err
		}
		if slices.Contains(found.missing, s.Base) {
			s.AddFaults(segment.Shortened)
		}
		if sealed || files.Base >= limit {
			continue
		}
		// A transaction index can only be rebuilt by replaying the producers. As in
		// Kafka, it is also rebuilt if the offset index is missing.
		plausible, err := s.AbortsPlausible(next)
		if err == nil && plausible {
			plausible, err = s.AbortsMatchManifest()
		}
		if err != nil {
			return 0, err
		}
		if !plausible || files.Index < 0 {
			limit = files.Base
		}
	}
	return max(limit, found.segments[0].Base), nil
}

// recreateMissing creates an empty .log for each segment that only its indexes or the manifest
// know of, so that reads of its offsets fail until it is repaired, instead of skipping them.
func (r *recovery) recreateMissing(found *listing) error {
	for _, base := range found.missing {
		path := r.Folder.File(base, segment.LogSuffix)
		r.Folder.Logger.Error().Str("file", path).Msg("a segment has disappeared from the middle of the log")
		if err := r.markLost(); err != nil {
			return err
		}
		if err := vfs.WriteFile(r.Folder.Pool, path, nil, false); err != nil {
			return err
		}
	}
	for _, base := range r.Manifest.MissingSegments(found.segments, r.compacted()) {
		path := r.Folder.File(base, segment.LogSuffix)
		r.Folder.Logger.Error().Str("file", path).Msg("a segment has disappeared")
		if err := vfs.WriteFile(r.Folder.Pool, path, nil, false); err != nil {
			return err
		}
		found.segments = append(found.segments, segment.Files{Base: base, Index: -1, TimeIndex: -1, TxnIndex: -1, Modified: r.NowMs()})
	}
	slices.SortFunc(found.segments, func(a, b segment.Files) int { return cmp.Compare(a.Base, b.Base) })
	return nil
}

// restoreManifestEntry reports whether the manifest covers the whole segment, so that any fault in it is left to a repair.
func (r *recovery) restoreManifestEntry(s *segment.Segment, last bool) (sealed bool, err error) {
	entry, exists := r.Manifest.Entry(s.Base)
	if !exists {
		return false, nil
	}
	if last && (entry.Sealed || s.Size() < entry.Size) {
		r.Folder.Logger.Error().Stringer("partition", r.TopicPartition).Msg("the log has lost its end")
		if err := r.beforeLosingEnd(s); err != nil {
			return false, err
		}
	}
	s.RestoreManifestEntry(entry, r.compacted())
	return entry.Sealed && !last, nil
}

// beforeLosingEnd records that the log now ends in s, and that records after that are lost.
func (r *recovery) beforeLosingEnd(s *segment.Segment) error {
	if err := r.markLost(); err != nil {
		return err
	}
	return r.Manifest.BeforeTruncation(r.Folder, s.Base, r.StartOffset)
}

// scan checks and indexes the log from an offset on, and truncates it at the first break.
func (r *recovery) scan(from int64) error {
	r.Unstable, r.scanned = producer.Unstable{}, from
	for i := r.Segments.Index(from); i < len(r.Segments); i++ {
		s, limit, last := r.Segments[i], r.Segments.Limit(i, segment.Unsealed), i == len(r.Segments)-1
		if s.Base > from {
			r.Snapshots.Take(&r.Producers, s.Base)
		}
		scan := segment.Recovery{
			From: from, Flushed: r.durable, Limit: limit, Killed: !r.Clean, NoHoles: r.KeepDamage, Committed: r.HighWatermark,
			Visit: func(c *segment.Cursor) error { return r.replay(s, c) },
		}
		if last {
			scan.OffsetGapAllowed = r.offsetGapAllowed
		}
		broken, err := s.Recover(scan)
		if err != nil {
			return err
		}
		if !last || s.Next() > from {
			s.MarkReplayed()
		}
		// A segment that klamm rolled begins where the previous one ended, unless the offsets
		// jumped by more than a segment can hold. So a smaller gap means that batches were lost.
		gapIsLoss := r.PowerLost || r.Crashed && !r.Compact && s.Faults() == 0
		gap := !last && gapIsLoss && limit > r.durable && s.Next() < limit && limit-s.Next() < 1<<30
		if gap || broken != nil && !broken.Blank {
			return r.truncateAt(i, broken)
		}
		if broken != nil {
			if err := s.Truncate(broken.Position, s.Next(), limit); err != nil {
				return err
			}
		}
		if !last {
			s.Seal(limit)
			if err := s.WriteIndexes(); err != nil && !vfs.IsFull(err) {
				return err
			}
		}
	}
	return nil
}

// replay updates the epochs, the producers and the transaction index as the batch's append did.
func (r *recovery) replay(s *segment.Segment, c *segment.Cursor) error {
	if c.BaseOffset >= r.durable && c.LeaderEpoch != r.Epochs.Latest() {
		if err := r.beginEpoch(&c.Header); err != nil {
			return err
		}
	}
	r.scanned = c.LastOffset + 1
	ended, aborted, err := snapshot.Replay(c, &r.Producers, &r.Unstable, r.HighWatermark)
	if aborted {
		s.AddAbort(ended.AbortEntry())
	}
	return err
}

// beginEpoch records a batch's new epoch. If the scan has just skipped damage, the epoch may have begun there, so it uses the checkpoint.
func (r *recovery) beginEpoch(h *batch.Header) error {
	if from := max(r.scanned, r.durable); r.KeepDamage && h.BaseOffset > from && r.Manifest.HasFaults.Load() {
		for _, e := range r.savedEpochs {
			if e.StartOffset >= from && e.StartOffset <= h.BaseOffset {
				r.Epochs.Assign(e.Epoch, e.StartOffset)
			}
		}
		if r.Epochs.Latest() != h.LeaderEpoch {
			return ErrEpochUnknown
		}
		return nil
	}
	r.Epochs.Assign(h.LeaderEpoch, h.BaseOffset)
	return nil
}

// offsetGapAllowed allows a gap before the last batch if a checkpoint confirms its offset, or a leader's compaction explains it.
func (r *recovery) offsetGapAllowed(lastOffset int64) bool {
	return lastOffset+1 == r.RecoveryPoint || lastOffset+1 == r.HighWatermark || r.Compact && (!r.Clean || r.RecoveryPoint == 0)
}

// truncateAt makes segment i the last, and truncates it at the break if there is one.
// Whatever might be intact records is kept in .damaged files for the operator.
func (r *recovery) truncateAt(i int, broken *segment.Break) error {
	s, later := r.Segments[i], r.Segments[i+1:]
	if err := r.beforeLosingEnd(s); err != nil {
		return err
	}
	position, end := s.Size(), s.Next()
	cause := errors.New("the next segment does not follow on")
	if broken != nil {
		position, cause = broken.Position, broken.Cause
	}
	var kept []string
	damagedPath := func(base, position int64) string {
		kept = append(kept, r.Folder.File(base, fmt.Sprintf(".%d.%d.damaged", position, r.NowMs())))
		return kept[len(kept)-1]
	}
	if broken != nil && !broken.Blank && (!broken.Torn || end < r.durable || len(later) > 0) {
		if err := s.CopyAside(position, damagedPath(s.Base, position)); err != nil {
			return err
		}
	}
	for _, l := range slices.Backward(later) {
		l.Retire()
		if l.Size() > 0 {
			if err := r.Folder.Pool.Rename(r.Folder.File(l.Base, segment.LogSuffix), damagedPath(l.Base, 0)); err != nil {
				return err
			}
		}
	}
	if err := r.Folder.RemoveSegments(later); err != nil {
		return err
	}
	r.Segments = slices.Clip(r.Segments[:i+1])
	event, message := r.Folder.Logger.Warn(), "cut a half-written batch from the end of the log"
	if len(kept) > 0 {
		event, message = r.Folder.Logger.Error().Strs("kept", kept), "the log is damaged and now ends before the damage; the rest was set aside"
	}
	event.Stringer("partition", r.TopicPartition).Int64("end", end).Int64("bytes", s.Size()-position).AnErr("cause", cause).Msg(message)
	return s.Truncate(position, end, segment.Unsealed)
}

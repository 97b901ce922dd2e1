package log

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// loadManifest lets the manifest overrule the files that have no checksum.
func (r *recovery) loadManifest() (err error) {
	if r.claimed, err = r.claims.load(); err != nil {
		return err
	}
	r.claims.unsaved.Store(true)
	saved := r.claims.saved
	if !r.claimed {
		r.cleanedTo.Store(r.checkpoints[cleanedOffsets])
		r.claims.purged.Store(r.checkpoints[cleanedOffsets])
		return nil
	}
	r.checkpoints[startOffsets], r.checkpoints[cleanedOffsets] = saved.Start, saved.Cleaned
	r.cleanedTo.Store(saved.Cleaned)
	r.claims.deleted.Store(saved.Deleted)
	r.claims.purged.Store(saved.Purged)
	if saved.TopicID == r.topicID || saved.TopicID == [16]byte{} {
		return nil
	}
	path := filepath.Join(r.folder.Path, topicIDFile)
	r.env.logger.Warn().Str("file", path).Msg("the topic id is not the one that was written; putting that back")
	r.topicID = saved.TopicID
	if err := vfs.ReplaceFile(r.env.files, path, checkpoint.FormatTopicID(r.topicID)); !vfs.IsFull(err) {
		return err
	}
	return nil
}

// replaceVanished puts an empty file in the place of each claimed .log that is gone, for a repair to fill.
func (r *recovery) replaceVanished(found []segment.Files) ([]segment.Files, error) {
	for _, base := range r.claims.vanished(found) {
		path := r.folder.File(base, segment.LogSuffix)
		r.env.logger.Error().Str("file", path).Msg("a segment has disappeared")
		if err := vfs.WriteFile(r.env.files, path, nil, false); err != nil {
			return nil, err
		}
		found = append(found, segment.Files{Base: base, Index: -1, TimeIndex: -1, TxnIndex: -1, Modified: r.env.nowMs()})
	}
	slices.SortFunc(found, func(a, b segment.Files) int { return cmp.Compare(a.Base, b.Base) })
	return found, nil
}

// adoptClaim reports whether the segment is sealed and claimed whole, so that any fault is left to a repair.
func (r *recovery) adoptClaim(s *segment.Segment, last bool) (whole bool, err error) {
	claim, exists := r.claims.on(s.Base)
	if !exists {
		return false, nil
	}
	if last && (claim.Sealed || s.Size() < claim.Size) {
		r.env.logger.Error().Stringer("partition", r.tp).Msg("the log has lost its end")
		if err := r.lost(); err != nil {
			return false, err
		}
		if err := r.claims.beforeCut(s.Base, r.checkpoints[startOffsets]); err != nil {
			return false, err
		}
	}
	s.Adopt(claim, r.claims.compacted())
	return claim.Sealed && !last, nil
}

// checkClaims follows the scan, which may have rebuilt transaction indexes without the records of a damaged segment.
func (r *recovery) checkClaims() error {
	for _, s := range r.segments[:len(r.segments)-1] {
		if err := checkAborts(r.Log, s); err != nil {
			return err
		}
	}
	return nil
}

// checkAborts holds a sealed segment's transaction index against its claim. The caller holds upkeep.
func checkAborts(l *Log, s *segment.Segment) error {
	if claim, _ := l.claims.on(s.Base); !claim.Sealed || s.Faults()&segment.BadAborts != 0 {
		return nil
	}
	asClaimed, err := s.AbortsAsClaimed()
	if err == nil && !asClaimed {
		l.env.logger.Error().Str("file", l.folder.File(s.Base, segment.TxnIndexSuffix)).Msg("a transaction index is not the one that was written")
		s.AddFaults(segment.BadAborts)
	}
	return err
}

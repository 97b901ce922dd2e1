package repair

import (
	"cmp"
	"context"
	"errors"

	"github.com/klamm/klamm/log/internal/maintenance"
	"github.com/klamm/klamm/log/internal/segment"
)

// copyAll fills the output. Replicas compact independently, so a mix of two could hold a record from
// one and lack the tombstone or marker that the other has dropped. Where either may have dropped
// any, the segment comes whole from one peer. It is mixed after all only if no peer has it whole.
func (j *job) copyAll(ctx context.Context) error {
	purged, cleaned := j.log.Manifest().Purged(), j.log.Manifest().Cleaned.Load()
	refetch := j.old.Faults()&segment.NeedsRefetch != 0
	if !refetch {
		err := j.copyMixed(ctx)
		mayMix := !j.compacted || j.fetched == (Extent{}) || j.peerCompactedTo <= cleaned && purged <= j.old.Base
		if err != nil || mayMix || len(j.lost) > 0 {
			return err
		}
	}
	var unasked *NoCopy
	answered := false
	for _, peer := range j.peers {
		if err := j.restart(); err != nil {
			return err
		}
		err := j.copyWhole(ctx, peer, purged)
		missing, incomplete := errors.AsType[*NoCopy](err)
		switch {
		case !incomplete:
			return err
		case missing.Unasked != nil:
			unasked = missing
		default:
			answered = true
		}
	}
	// A segment that awaits a refetch is not served, so it must not wait for a third replica while a damaged one needs it.
	if unasked != nil && !j.acceptLoss && (!refetch || !answered) {
		return unasked
	}
	if err := j.restart(); err != nil {
		return err
	}
	return j.copyMixed(ctx)
}

// restart empties the output.
func (j *job) restart() error {
	if j.output.Size() == 0 {
		return nil
	}
	j.output.Retire()
	j.log.Abandon(j.output)
	return j.log.Maintain(func(e maintenance.Editor) error {
		if j.stale(e.View()) {
			return maintenance.ErrLogChanged
		}
		output, err := maintenance.NewRewrite(j.view.Folder, j.old.Base, j.limit)
		if err == nil {
			j.output = output
		}
		return err
	})
}

// markNeighbours keeps a peer's batches from bringing back deleted or aborted records.
//
// Replicas compact independently. The peer's batches may hold records whose tombstones or markers this
// replica has dropped from later segments, or lack the tombstones or markers of records that it still holds in
// earlier ones. The segments on that side are then marked NeedsRefetch, and consumers wait until they are fetched too.
func (j *job) markNeighbours(e maintenance.Editor) error {
	if !j.compacted || j.fetched == (Extent{}) {
		return nil
	}
	manifest := e.Manifest()
	purged, cleaned := manifest.Purged(), manifest.Cleaned.Load()
	if j.old.Faults()&segment.NeedsRefetch == 0 {
		later := j.limit < purged
		earlier := j.peerCompactedTo > cleaned || later && purged > cleaned
		for _, s := range e.SegmentList() {
			if later && s.Base > j.old.Base && s.Base < purged || earlier && s.Base < j.old.Base {
				s.AddFaults(segment.NeedsRefetch)
			}
		}
	}
	manifest.RaiseCompactedBelow(j.peerCompactedTo)
	manifest.Cleaned.Store(min(cleaned, j.old.Base))
	return cmp.Or(e.SaveManifest(), e.Dir().LowerCheckpoints(e))
}

package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/repair"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

type (
	// Extent is the offsets [From, To).
	Extent = repair.Extent
	// Peer reads another replica for a repair.
	Peer = repair.Peer
	// PeerAnswer is what a Peer has read.
	PeerAnswer = repair.Answer
	// NoCopyError says that a repair has found no source for some offsets.
	NoCopyError = repair.NoCopy
)

// Damage is a segment that awaits repair.
type Damage struct {
	TopicPartition
	Extent
	File string
}

// Damaged returns the segments that have been found damaged, in order.
func (m *Manager) Damaged() (found []Damage) {
	m.eachLog(func(l *Log) error {
		if l.claims.faulty.Load() {
			found = append(found, damageOf(l)...)
		}
		return nil
	})
	return found
}

func damageOf(l *Log) (found []Damage) {
	l.shape.RLock()
	defer l.shape.RUnlock()
	segments := l.currentSegments()
	for i, s := range segments {
		if to := l.end.Load(); s.Faults() != 0 {
			if i+1 < len(segments) {
				to = segments[i+1].Base
			}
			found = append(found, Damage{l.tp, Extent{From: s.Base, To: to}, l.folder.File(s.Base, segment.LogSuffix)})
		}
	}
	if len(found) == 0 && l.claims.faulty.Swap(false) && slices.ContainsFunc(l.currentSegments(), func(s *segment.Segment) bool { return s.Faults() != 0 }) {
		l.claims.noteFault() // it was found meanwhile
	}
	return found
}

// MissingAtStartup returns the committed offsets that replicas were known to hold, and lacked at the start.
func (m *Manager) MissingAtStartup() map[TopicPartition]Extent { return m.shortfalls }

// Repaired is what the repair of a segment has done.
type Repaired struct {
	// Replaced is false if the segment needed no repair any more.
	Replaced bool
	// Fetched spans what came from peers.
	Fetched      Extent
	FetchedBytes int64
	Lost         []Extent
}

// Repair replaces a damaged segment with a sound one, while the log stays in use. It fails with a *NoCopyError
// if some offsets are to be had nowhere, unless acceptLoss lets readers pass them. The old file is then kept.
func (m *Manager) Repair(ctx context.Context, d Damage, peers []Peer, acceptLoss bool) (Repaired, error) {
	l, err := m.find(d.TopicPartition)
	if l == nil || err != nil {
		return Repaired{}, cmp.Or(err, ErrClosed)
	}
	l.claims.rewriting.Lock()
	defer l.claims.rewriting.Unlock()
	r := replacement{log: l, Job: repair.Job{Peers: peers, AcceptLoss: acceptLoss, EpochAt: l.EpochForOffset}}
	if err := l.maintain(func() error { return r.begin(d.From) }); err != nil || r.Old == nil {
		return Repaired{}, err
	}
	err = r.run(ctx)
	if r.New.Retire(); err != nil {
		abandonRewrite(l, r.folder, r.New)
		if missing, noCopy := errors.AsType[*NoCopyError](err); noCopy {
			r.Old.SetRepairableBelow(missing.From)
		} else if ctx.Err() == nil && !r.overtaken() {
			err = l.failure(err)
		}
		return Repaired{}, err
	}
	return Repaired{true, r.Fetched, r.FetchedBytes, r.Lost}, nil
}

// replacement is a repair with what it needs of the log.
type replacement struct {
	repair.Job
	log    *Log
	folder *segment.Folder
	cuts   int64
}

// begin leaves Old nil if there is nothing to repair. The caller holds upkeep.
func (r *replacement) begin(base int64) (err error) {
	l := r.log
	l.writer.Lock()
	if l.active().Base == base {
		err = l.roll(l.end.Load()) // only a sealed segment can be replaced
	}
	l.writer.Unlock()
	// Recovery must not scan the new segment as if it were unflushed.
	if err = cmp.Or(err, l.flush(false), l.home.Load().checkpoint(recoveryPoints)); err != nil {
		return err
	}
	segments := l.currentSegments()
	i := segmentFor(segments, base)
	if segments[i].Base != base || segments[i].Faults() == 0 {
		return nil
	}
	if i == len(segments)-1 {
		segments[i].ClearFaults(segments[i].Faults()) // it has been cut to nothing
		return nil
	}
	r.folder, r.cuts = l.folder, l.cuts
	r.Start, r.Limit, r.HighWatermark, r.Compacted = l.StartOffset(), segments[i+1].Base, l.HighWatermark(), l.claims.compacted()
	if r.New, err = r.folder.Create(base, segment.Cleaned, 0); err == nil {
		r.Old = segments[i]
	}
	return err
}

func (r *replacement) overtaken() bool {
	l := r.log
	l.shape.RLock()
	defer l.shape.RUnlock()
	return l.closed.Load() || l.cuts != r.cuts || l.folder != r.folder || !slices.Contains(l.currentSegments(), r.Old)
}

func (r *replacement) run(ctx context.Context) error {
	l := r.log
	if err := r.Run(ctx); err != nil {
		return err
	}
	if err := r.deriveAborts(); err != nil {
		return err
	}
	files, err := finishRewrite(l, r.folder, r.New, r.Limit, r.Old.Files().Modified)
	if err != nil {
		return err
	}
	return l.maintain(func() error {
		if r.overtaken() {
			return errOvertaken
		}
		if len(r.Lost) > 0 && r.Old.Size() > 0 {
			if err := r.Old.Preserve(0, r.folder.File(r.Old.Base, fmt.Sprintf(".0.%d.damaged", l.env.nowMs()))); err != nil {
				return err
			}
		}
		if err := r.alignCompaction(); err != nil {
			return err
		}
		r.New.AddFaults(r.Old.Faults() & segment.Unreplayed)
		// The old claim stands until the swap is over. A crash in between costs another repair, and hides no loss.
		if err := l.swap([]*segment.Segment{r.Old}, r.New, files, r.Limit); err != nil {
			return vfs.Fatal(err)
		}
		if r.Start > l.StartOffset() && r.Old.Base <= l.StartOffset() {
			_ = l.AdvanceStartOffset(min(r.Start, l.HighWatermark())) // it fails only on a log that is closed
		}
		err := l.exclusively(func() error { l.cuts++; return nil }) // a compaction that was planned before must not go on
		if err == nil && r.New.Faults() != 0 {
			err = r.replay()
		}
		return err
	})
}

// replay derives what follows the new segment, now that all its batches can be read. The caller holds upkeep.
func (r *replacement) replay() error {
	l, base := r.log, r.Old.Base
	if err := l.exclusively(func() error { return vfs.Fatal(l.replayProducers(base)) }); err != nil {
		return err
	}
	l.unsyncedFrom = min(l.unsyncedFrom, base)
	l.namesUnsynced.Store(true)
	if err := l.flush(false); err != nil {
		return err
	}
	segments := l.currentSegments()
	segments[segmentFor(segments, base)].ClearFaults(segment.Unreplayed)
	return l.claims.save(false)
}

// deriveAborts replays the producers from the last intact snapshot, if the old index will not do.
func (r *replacement) deriveAborts() error {
	if r.KeepsAborts() {
		return r.CopyAborts()
	}
	l := r.log
	l.writer.Lock()
	snapshots, segments := slices.Clone(l.snapshots), l.segments
	l.writer.Unlock()
	state, from := producer.State{}, segments[0].Base
	for _, s := range slices.Backward(snapshots) {
		if s.offset > r.Old.Base || s.offset < from {
			continue
		}
		content, _ := vfs.ReadFile(l.env.files, r.folder.File(s.offset, segment.SnapshotSuffix)) // an earlier one will do
		if restored, err := producer.Restore(content, s.offset); err == nil {
			state, from = restored, s.offset
			break
		}
	}
	return r.RebuildAborts(state, from, segments[segmentFor(segments, from):segmentFor(segments, r.Old.Base)])
}

// alignCompaction keeps a peer's batches from bringing back what was deleted or aborted. They may hold
// records whose tombstones or markers we have dropped, or lack those of records that we still hold. Then the
// segments on that side are fetched as well, and nothing up to them is served meanwhile. The caller holds upkeep.
func (r *replacement) alignCompaction() error {
	l := r.log
	if !r.Compacted || r.Fetched == (Extent{}) {
		return nil
	}
	purged, cleanedTo := l.claims.purged.Load(), l.cleanedTo.Load()
	if r.Old.Faults()&segment.Outdated == 0 {
		later := r.Limit < purged
		earlier := r.SparseTo > cleanedTo || later && purged > cleanedTo
		for _, s := range l.currentSegments() {
			if later && s.Base > r.Old.Base && s.Base < purged || earlier && s.Base < r.Old.Base {
				s.AddFaults(segment.Outdated)
			}
		}
	}
	l.claims.notePurged(r.SparseTo)
	l.cleanedTo.Store(min(cleanedTo, r.Old.Base))
	return cmp.Or(l.claims.save(false), l.home.Load().retract(l))
}

// awaitsAlignment reports whether a segment from this one on is yet to be fetched for alignCompaction.
func (l *Log) awaitsAlignment(segments []*segment.Segment) bool {
	return l.claims.faulty.Load() && slices.ContainsFunc(segments, func(s *segment.Segment) bool { return s.Faults()&segment.Outdated != 0 })
}

package log

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/klamm/klamm/log/internal/batch"
)

// withDeletedKey returns a log in which one segment holds a value of KEY at offset lead+1, and its tombstone at lead+9.
func withDeletedKey(t *testing.T, compact bool, lead int) *world {
	w := newWorld(t, 1, func(w *world) {
		w.config.Compact, w.config.Delete, w.config.DeleteRetentionMs, w.config.MinCleanableDirtyRatio = compact, !compact, 1000, 0.0001
	})
	for i := range lead + 40 {
		switch i - lead {
		case 1:
			w.add("KEY", "v")
		case 9:
			w.add("KEY", "")
		default:
			w.add(fmt.Sprintf("k%02d", i), "v")
		}
	}
	return w
}

func (w *world) dropTombstones() {
	for round := range 3 {
		for i := range 15 {
			w.add(fmt.Sprintf("z%d%02d", round, i), "v")
		}
		for range 3 {
			w.advance(time.Hour)
			w.must(w.tick())
		}
	}
}

// damageBatch flips a bit in the nth batch of a segment, and has that found.
func (w *world) damageBatch(segment, nth int) {
	w.must(w.m.Close())
	name := w.names(testFolder, ".log")[segment]
	content, at := w.file(name), 0
	var h batch.Header
	for range nth {
		w.must(h.Parse(content[at:]))
		at += h.Size
	}
	content[at+66] ^= 1
	w.setFile(name, content)
	w.must(w.open())
	w.commit(math.MaxInt64)
	w.scrubAll()
}

func (w *world) offsetsBelow(end int64) (offsets []int64) {
	w.must(w.l.Scan(0, func(r Record) error {
		if r.Offset < end {
			offsets = append(offsets, r.Offset)
		}
		return nil
	}))
	return offsets
}

func wantOffsets(t *testing.T, got []int64, want ...int64) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("the log holds the offsets %v, want %v", got, want)
	}
}

func TestACompactedRepairWaitsForAPeerThatFailsMidway(t *testing.T) {
	w, peer := withDeletedKey(t, true, 0), withDeletedKey(t, true, 0)
	w.dropTombstones()
	w.damageBatch(0, 0)
	answers := 1
	_, err := w.m.Repair(t.Context(), w.m.Damaged()[0], []Peer{func(ctx context.Context, offset int64) (PeerAnswer, error) {
		if answers--; answers < 0 {
			return PeerAnswer{}, errors.New("it is down")
		}
		return peer.asPeer()(ctx, offset)
	}}, false)
	if missing, waits := errors.AsType[*NoCopyError](err); !waits || missing.Unasked == nil {
		t.Fatalf("the repair ends with %v", err)
	}
	w.repair(peer.asPeer())
	wantOffsets(t, w.offsetsBelow(11), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10)
}

func TestACompactedRepairPassesOverAPeerThatIsDamagedToo(t *testing.T) {
	w, damaged, sound := withDeletedKey(t, true, 0), withDeletedKey(t, true, 0), withDeletedKey(t, true, 0)
	damaged.dropTombstones()
	sound.dropTombstones()
	damaged.damageBatch(0, 0)
	w.damageBatch(0, 9)
	w.repair(damaged.asPeer(), sound.asPeer())
	wantOffsets(t, w.offsetsBelow(11), 0, 2, 3, 4, 5, 6, 7, 8, 10)
}

func TestACompactedRepairKeepsWhatAPeerHasGivenUp(t *testing.T) {
	w, peer := withDeletedKey(t, true, 0), withDeletedKey(t, true, 0)
	peer.damageBatch(0, 3)
	_, err := peer.m.Repair(t.Context(), peer.m.Damaged()[0], nil, true)
	peer.must(err)
	w.damageBatch(0, 7)
	w.repair(peer.asPeer())
	wantOffsets(t, w.offsetsBelow(9), 0, 1, 2, 3, 4, 5, 6, 7, 8)
}

func TestACompactedRepairKeepsWhatLiesBelowAPeersStart(t *testing.T) {
	w, peer := withDeletedKey(t, true, 13), withDeletedKey(t, true, 13)
	peer.must(peer.l.AdvanceStartOffset(30))
	w.damageBatch(1, 11)
	w.repair(peer.asPeer())
	wantOffsets(t, w.offsetsBelow(23)[13:], 13, 14, 15, 16, 17, 18, 19, 20, 21, 22)
}

func TestAnAcceptedLossDoesNotMakeAFollowersLogCompacted(t *testing.T) {
	leader, follower := withDeletedKey(t, false, 0), newWorld(t, 2, nil)
	leader.damageBatch(0, 3)
	_, err := leader.m.Repair(t.Context(), leader.m.Damaged()[0], nil, true)
	leader.must(err)
	for follower.l.EndOffset() < leader.l.EndOffset() {
		batches, _, err := fetch(leader.l, follower.l.EndOffset(), 300, ToLogEnd, true)
		leader.must(err)
		follower.must(follower.l.AppendAsFollower(batches))
	}
	if scrubbed, err := follower.m.Scrub(t.Context(), testPartition, 0, Extent{}); err != nil || scrubbed.Compacted {
		t.Errorf("the follower's scrub gives %+v, %v", scrubbed, err)
	}
}

package log

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/vfs/memfs"
)

// asPeer reads a log as another replica would be read.
func (w *world) asPeer() Peer {
	return func(_ context.Context, offset int64) (PeerAnswer, error) {
		batches, f, err := fetch(w.l, offset, 300, ToLogEnd, true)
		if errors.Is(err, ErrOffsetOutOfRange) {
			err = nil
		}
		return PeerAnswer{Batches: batches, StartOffset: f.StartOffset, HighWatermark: f.HighWatermark}, err
	}
}

// repair goes on until no damage is known.
func (w *world) repair(peers ...Peer) {
	w.t.Helper()
	for found := w.m.Damaged(); len(found) > 0; found = w.m.Damaged() {
		_, err := w.m.Repair(w.t.Context(), found[0], peers, false)
		w.must(err)
	}
}

func (w *world) scrubAll() {
	w.t.Helper()
	for _, s := range w.l.currentSegments() {
		_, err := w.m.Scrub(w.t.Context(), testPartition, s.Base, Extent{})
		w.must(err)
	}
}

func TestAnyFlippedByteIsFoundAndRepaired(t *testing.T) {
	t.Parallel()
	peer := stopped(t, true)
	peer.must(peer.open())
	for _, name := range peer.names(testFolder, ".log") {
		for at := range peer.file(name) {
			w := stopped(t, true)
			content := w.file(name)
			content[at] ^= 1 << (at % 8)
			w.setFile(name, content)
			w.must(w.open())
			if w.l.EndOffset() < w.end {
				if !w.m.MayHaveLostWrites() {
					w.fatalf("byte %d of %s cut the log without a word", at, name)
				}
				continue // a follower fetches that
			}
			w.scrubAll()
			w.repair(peer.asPeer())
			w.scrubAll()
			if !slices.Equal(w.concatenated(".log"), peer.concatenated(".log")) {
				w.fatalf("byte %d of %s is still flipped", at, name)
			}
			w.check()
		}
	}
}

// After a kill the producers are replayed past the damage, so their state and the later transaction indexes must be derived again.
func TestARepairAfterAKillRestoresTheProducers(t *testing.T) {
	t.Parallel()
	peer := stopped(t, true)
	peer.must(peer.open())
	for _, name := range peer.names(testFolder, ".log") {
		for at := 30; at < len(peer.file(name))-100; at += 70 {
			w := stopped(t, false)
			content := w.file(name)
			content[at] ^= 1
			w.setFile(name, content)
			if w.must(w.open()); w.l.EndOffset() < w.end {
				continue // a length that points past the end of the file is what a kill leaves
			}
			if at%140 == 30 {
				w.must(w.reopen())
			}
			w.scrubAll()
			w.repair(peer.asPeer())
			w.commit(w.end)
			w.check()
			w.must(w.produce(3))
			w.must(w.reopen())
			w.wantEqual("damage", w.m.Damaged(), []Damage(nil))
			w.check()
		}
	}
}

func TestARepairSurvivesAPowerLossAtEveryStep(t *testing.T) {
	t.Parallel()
	peer := stopped(t, true)
	peer.must(peer.open())
	for step, done := 1, false; !done; step++ {
		w := stopped(t, true)
		w.must(w.disk.Mount().Remove(w.names(testFolder, ".log")[1]))
		w.must(w.open())
		calls := 0
		w.disk.SetFault(func(memfs.Op, string) error {
			if calls++; calls >= step {
				return syscall.EIO
			}
			return nil
		})
		_, err := w.m.Repair(t.Context(), w.m.Damaged()[0], []Peer{peer.asPeer()}, false)
		done = err == nil
		w.disk.SetFault(nil)
		w.disk.Crash(true)
		w.must(w.open())
		w.repair(peer.asPeer())
		w.check()
		if refused := w.served(true); len(refused) > 0 {
			w.fatalf("after a power loss at call %d, %v are refused", step, refused)
		}
	}
}

func TestATruncationWaitsForTheRepairOfCommittedRecords(t *testing.T) {
	t.Parallel()
	for _, tailIsDamaged := range []bool{false, true} {
		peer, w := stopped(t, true), stopped(t, true)
		peer.must(peer.open())
		w.must(w.open())
		committed, name := w.end, w.names(testFolder, ".log")[len(w.l.segments)-1]
		size := len(w.file(name))
		w.must(w.produce(2))
		content := w.file(name)
		w.must(w.m.Close())
		for at, h := 0, new(batch.Header); at < size || tailIsDamaged && at == size; at += h.Size {
			w.must(h.ParseWhole(content[at:]))
			content[at+16] ^= 8 // the magic byte
		}
		w.setFile(name, content)
		w.must(w.open())

		if err := w.l.CheckTruncation(committed); !errors.Is(err, ErrCorruptBatch) {
			t.Fatalf("a cut behind damage gives %v", err)
		}
		_, err := w.m.Repair(t.Context(), w.m.Damaged()[0], []Peer{peer.asPeer()}, false)
		if _, noCopy := errors.AsType[*NoCopyError](err); noCopy != tailIsDamaged {
			t.Fatalf("the repair gives %v", err)
		}
		w.must(w.l.CheckTruncation(committed))
		w.must(w.l.TruncateTo(committed))
		if !tailIsDamaged && !slices.Equal(w.concatenated(".log"), peer.concatenated(".log")) {
			t.Errorf("the log ends at %d, not %d", w.l.EndOffset(), committed)
		}
	}
}

package log

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/log/internal/segment"

	"github.com/klamm/klamm/log/internal/batch"
)

// stopped returns a world of several segments whose broker has stopped, cleanly or by a kill.
func stopped(t *testing.T, clean bool) *world {
	w := newWorld(t, 7, func(w *world) { w.epoch = 5 })
	for len(w.l.segments) < 3 || len(w.names(testFolder, ".txnindex")) == 0 {
		w.must(w.produce(7))
		w.must(w.endTransactions())
		w.commit(w.end)
		w.must(w.tick())
	}
	w.must(w.produce(8))
	w.must(w.endTransactions())
	w.commit(w.end)
	if clean {
		w.must(w.m.Close())
	} else {
		w.disk.Crash(false)
	}
	return w
}

func (w *world) concatenated(suffixes ...string) (all []byte) {
	for _, name := range w.names(testFolder, "") {
		if slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }) {
			all = append(all, w.file(name)...)
		}
	}
	return all
}

// served reads every offset on its own, and returns those that are refused as
// damaged. Whatever is served must be the model's, at the very offset asked for.
func (w *world) served(checkEpoch bool) (refused []int64) {
	w.t.Helper()
	for _, e := range w.entries {
		if !e.batchStart || e.offset >= w.l.EndOffset() {
			continue
		}
		b, _, err := fetch(w.l, e.offset, 400, ToLogEnd, true)
		if errors.Is(err, ErrCorruptBatch) {
			refused = append(refused, e.offset)
			continue
		}
		w.must(err)
		next := e.offset
		var h batch.Header
		for ; len(b) > 0; b = b[h.Size:] {
			w.must(h.ParseWhole(b))
			if h.BaseOffset != next || next >= w.end || h.MaxTimestamp < w.entries[next].timestamp || checkEpoch && h.LeaderEpoch != e.epoch {
				w.fatalf("a read at %d served %+v where offset %d belongs", e.offset, h, next)
			}
			next = h.LastOffset + 1
		}
		if next == e.offset {
			w.fatalf("a read at %d gave neither data nor an error", e.offset)
		}
	}
	return refused
}

func TestAFlippedBitInASegmentIsNeitherServedNorSilentlyRemoved(t *testing.T) {
	for _, clean := range []bool{true, false} {
		t.Run(fmt.Sprint("clean stop ", clean), func(t *testing.T) {
			t.Parallel()
			sample := stopped(t, clean)
			for _, name := range sample.names(testFolder, ".log") {
				content := sample.file(name)
				var h batch.Header
				for start := 0; start < len(content); start += h.Size {
					sample.must(h.Parse(content[start:]))
					outermost := start == 0 || start+h.Size == len(content)
					// Base offset, length, epoch, magic, checksum, last offset, highest timestamp, a record.
					for i, at := range []int{0, 6, 7, 7, 8, 11, 12, 15, 16, 19, 26, 42, h.Size - 2} {
						isEpoch := at >= 12 && at < 16
						// Only its two neighbours can confirm a batch's epoch.
						if !isEpoch || !outermost {
							flipBit(t, clean, name, start+at, (i+start)%8, h.BaseOffset)
						}
					}
				}
			}
		})
	}
}

func flipBit(t *testing.T, clean bool, name string, at, bit int, offset int64) {
	w := stopped(t, clean)
	content := w.file(name)
	content[at] ^= 1 << bit
	w.setFile(name, content)
	before := w.concatenated(".log")
	fmt.Fprintf(&w.logged, "-- flipped bit %d of byte %d of %s, in the batch at %d\n", bit, at, name, offset)
	w.must(w.open())

	refused, cut := w.served(true), w.l.EndOffset() < w.end
	switch {
	case cut && (w.l.EndOffset() != offset || !w.m.MayHaveLostWrites() || len(refused) > 0):
		w.fatalf("the log was cut at %d; MayHaveLostWrites is %t; refused %v", w.l.EndOffset(), w.m.MayHaveLostWrites(), refused)
	case !cut && !slices.Equal(refused, []int64{offset}):
		w.fatalf("refused %v, want only the damaged batch", refused)
	case !containsAny(w.logged.String(), "damaged", "half-written"):
		w.fatalf("nothing was logged")
	}
	// A last batch whose length points past the end of the file is just what a kill leaves.
	torn := !clean && offset == w.batchStart(w.end-1) && len(w.names(testFolder, ".damaged")) == 0
	if after := w.concatenated(".log", ".damaged"); len(after) != len(before) && !torn {
		w.fatalf("%d of %d bytes remain on disk", len(after), len(before))
	}
}

func TestDamageThatAppearsUnderARunningBrokerIsFoundOnceTheChecksumCacheExpires(t *testing.T) {
	w := newWorld(t, 1, func(w *world) { w.config.SegmentBytes = 1 << 20 })
	w.must(w.produce(20))
	name := w.names(testFolder, ".log")[0]
	content := w.file(name)
	content[batch.HeaderSize+3] ^= 1
	w.setFile(name, content)
	w.must(steps(w.tick, w.tick))
	if refused := w.served(true); !slices.Equal(refused, []int64{0}) {
		t.Fatalf("refused %v, want the first batch", refused)
	}
}

func TestAFollowerRefusesDamageAndWritesNoneOfIt(t *testing.T) {
	leader := newWorld(t, 1, func(w *world) { w.config.SegmentBytes = 1 << 20 })
	leader.must(leader.produce(5))
	b, _, err := fetch(leader.l, 0, 1<<20, ToLogEnd, true)
	leader.must(err)
	w := newWorld(t, 1, nil)
	damaged := bytes.Clone(b)
	damaged[len(b)-1] ^= 1
	w.wantError(w.l.AppendAsFollower(damaged), ErrCorruptBatch)
	w.wantError(w.l.AppendAsFollower(slices.Concat(b, b)), ErrCorruptBatch)
	if w.l.EndOffset() != 0 || w.l.Size() != 0 {
		t.Fatalf("the follower holds %d bytes", w.l.Size())
	}
	w.must(w.l.AppendAsFollower(b))
	w.wantError(w.l.AppendAsFollower(b), ErrOffsetOutOfRange)
	w.model = leader.model
	w.check()
}

func TestTruncatingIntoDamageRemovesIt(t *testing.T) {
	w := stopped(t, true)
	name := w.names(testFolder, ".log")[1]
	content := w.file(name)
	content[len(content)/2] ^= 0xff
	w.setFile(name, content)
	w.must(w.open())
	w.must(w.truncate(w.served(true)[0]))
	w.must(w.produce(10))
	w.check()
}

func TestASegmentThatLostItsEndIsNotTakenForCompacted(t *testing.T) {
	for _, keep := range []int{0, 1} {
		w := stopped(t, true)
		name := w.names(testFolder, ".log")[1]
		var h batch.Header
		w.must(h.Parse(w.file(name)))
		w.setFile(name, w.file(name)[:keep*h.Size])
		for range 2 {
			w.must(w.open())
			if refused := w.served(true); len(refused) == 0 || refused[0] != []int64{h.BaseOffset, h.LastOffset + 1}[keep] {
				w.fatalf("refused %v", refused)
			}
			w.must(w.m.Close())
		}
	}
}

func TestATornTailIsCut(t *testing.T) {
	for missing := 1; missing < 70; missing += 6 {
		w := stopped(t, false)
		name := slices.Max(w.names(testFolder, ".log"))
		content := w.file(name)
		w.setFile(name, content[:len(content)-missing])
		w.must(w.open())
		w.reconcile(false, w.batchStart(w.end-1))
		if kept := w.names(testFolder, ".damaged"); len(kept) > 0 || !w.m.MayHaveLostWrites() {
			w.fatalf("kept %v; MayHaveLostWrites is %t", kept, w.m.MayHaveLostWrites())
		}
	}
}

func TestDamagedIndexesCheckpointsAndSnapshotsAreRebuilt(t *testing.T) {
	harms := map[string]func([]byte) []byte{
		"removed":  func([]byte) []byte { return nil },
		"garbage":  func(b []byte) []byte { return bytes.Repeat([]byte{0xa5}, len(b)+24) },
		"zeroed":   func(b []byte) []byte { return make([]byte, len(b)) },
		"padded":   func(b []byte) []byte { return append(b, make([]byte, 24*34)...) },
		"cut":      func(b []byte) []byte { return b[:max(len(b)-5, 0)] },
		"emptied":  func([]byte) []byte { return []byte{} },
		"shortest": func(b []byte) []byte { return b[:min(len(b), 24)] },
	}
	for _, clean := range []bool{true, false} {
		for _, suffix := range []string{".index", ".timeindex", ".txnindex", ".snapshot", "-checkpoint", segment.TopicIDFile} {
			for harm, apply := range harms {
				t.Run(fmt.Sprint(clean, " ", suffix, " ", harm), func(t *testing.T) {
					w := stopped(t, clean)
					names := slices.Concat(w.names(testFolder, suffix), w.names("/a/", suffix))
					if len(names) == 0 {
						t.Fatal("there is no such file to damage")
					}
					for _, name := range names {
						if content := apply(w.file(name)); content != nil {
							w.setFile(name, content)
						} else {
							w.must(w.disk.Mount().Remove(name))
						}
					}
					w.must(w.open())
					w.repair()
					w.commit(w.end)
					w.check()
					w.must(w.produce(3))
					w.must(w.reopen())
					w.check()
					if refused := w.served(true); len(refused) > 0 || w.l.TopicID() != testTopicID {
						w.fatalf("refused %v; the topic id is %v", refused, w.l.TopicID())
					}
				})
			}
		}
	}
}

func TestAFlippedBitInAnIndexChangesNoAnswer(t *testing.T) {
	t.Parallel()
	sample := stopped(t, true)
	for _, name := range slices.Concat(sample.names(testFolder, ".index"), sample.names(testFolder, ".timeindex")) {
		for at := range sample.file(name) {
			w := stopped(t, true)
			content := w.file(name)
			content[at] ^= 1 << (at * 3 % 7)
			w.setFile(name, content)
			fmt.Fprintf(&w.logged, "-- flipped a bit of byte %d of %s\n", at, name)
			w.must(w.open())
			if w.check(); len(w.served(true)) > 0 {
				w.fatalf("intact records were refused")
			}
		}
	}
}

func TestAnImplausibleStartOffsetDeletesNothing(t *testing.T) {
	w := stopped(t, true)
	w.setFile("/a/log-start-offset-checkpoint", []byte("0\n1\norders 0 9000\n"))
	w.must(w.open())
	w.must(w.tick())
	w.check()
}

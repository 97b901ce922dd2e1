package log

import (
	"slices"
	"testing"
	"time"

	"github.com/klamm/klamm/log/internal/background"

	"github.com/klamm/klamm/log/internal/batch"
)

func TestAFolderRemovedAfterAKillCountsAsLostUnlessTheBrokerDroppedIt(t *testing.T) {
	for name, test := range map[string]struct {
		remove func(*world) error
		lost   bool
	}{
		"by hand":   {func(w *world) error { return w.disk.Mount().Remove("/a/orders-0") }, true},
		"deleted":   {func(w *world) error { return w.m.Delete(testPartition) }, false},
		"set aside": {func(w *world) error { _, err := w.m.MarkStray(testPartition); return err }, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, nil)
			w.must(w.produce(2))
			w.commit(w.end)
			w.must(w.tick())
			w.must(test.remove(w))
			w.disk.Crash(false)
			w.must(w.open())
			w.wantEqual("MayHaveLostWrites", w.m.MayHaveLostWrites(), test.lost)
		})
	}
}

func TestASegmentRemovedFromTheMiddleIsNotSkipped(t *testing.T) {
	w := stopped(t, true)
	from, to := w.l.segments[1].Base, w.l.segments[2].Base
	var want []int64
	for _, e := range w.entries[from:to] {
		if e.batchStart {
			want = append(want, e.offset)
		}
	}
	w.must(w.disk.Mount().Remove(w.names(testFolder, ".log")[1]))
	for range 2 {
		w.must(w.open())
		w.wantEqual("refused", w.served(true), want)
		w.wantEqual("end", w.l.EndOffset(), w.end)
		w.wantEqual("MayHaveLostWrites", w.m.MayHaveLostWrites(), true)
		w.must(w.m.Close())
	}
}

func TestAnUnflushedSegmentThatLostItsEndLeavesNoHoleAfterAKill(t *testing.T) {
	for _, zeroed := range []bool{true, false} {
		w := newWorld(t, 7, nil)
		w.must(w.produce(30))
		w.disk.Crash(false)
		name := w.names(testFolder, ".log")[1]
		content := w.file(name)
		var h batch.Header
		w.must(h.Parse(content))
		if clear(content[h.Size:]); !zeroed {
			content = content[:h.Size]
		}
		w.setFile(name, content)
		w.must(w.open())
		if zeroed {
			w.wantEqual("the first offset that is refused", w.served(true)[0], h.LastOffset+1)
			continue
		}
		w.wantEqual("end", w.l.EndOffset(), h.LastOffset+1)
		if len(w.names(testFolder, ".damaged")) == 0 || !w.m.MayHaveLostWrites() {
			w.fatalf("the later segments were not set aside, or the loss is not reported")
		}
	}
}

func TestAMoveWaitsWhileTheLogEndsInDamage(t *testing.T) {
	w := newWorld(t, 7, twoDirs)
	w.must(w.produce(10))
	name := slices.Max(w.names(testFolder, ".log"))
	content := w.file(name)
	content[len(content)-2] ^= 1
	w.setFile(name, content)
	_, err := w.m.Move(testPartition, "/b")
	w.must(err)
	w.must(w.tick())
	w.wantEqual("placement", w.placement(), map[string][]string{"/a": {"orders-0"}, "/b": {"orders-0 (future)"}})
	w.must(w.produce(1))
	w.advance(background.RetryMs * time.Millisecond)
	w.must(w.tick())
	w.wantEqual("placement", w.placement(), map[string][]string{"/b": {"orders-0"}})
}

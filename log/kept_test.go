package log

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klamm/klamm/log/internal/vfs/memfs"
)

var newTopicID = [16]byte{9}

// keep deletes the world's log for a day.
func (w *world) keep() Kept {
	w.must(w.m.Keep(testPartition, 24*time.Hour, false))
	all := w.m.Kept()
	return all[len(all)-1]
}

func recordsOf(w *world, l *Log) (all []string) {
	w.must(l.Scan(l.StartOffset(), func(r Record) error {
		all = append(all, fmt.Sprintf("%d %x %x", r.Offset, r.Key, r.Value))
		return nil
	}))
	return all
}

func TestAKeptLogComesBackAfterAFaultAtAnyCall(t *testing.T) {
	for k, struck := 0, true; struck; k++ {
		w := newWorld(t, 1, nil)
		w.fill()
		w.commit(w.end)
		w.must(w.l.DeleteRecordsBefore(3))
		want := recordsOf(w, w.l)
		kept := w.keep()
		calls := 0
		struck = false
		w.disk.SetFault(func(op memfs.Op, _ string) error {
			if op.Mutates() {
				calls++
			}
			if struck = struck || calls > k; struck {
				return syscall.EIO
			}
			return nil
		})
		l, err := w.m.Restore(kept, "first", [16]byte{8})
		if err == nil {
			err = steps(l.Flush, func() error { return w.m.Unrestore(l) })
		}
		if w.disk.SetFault(nil); !struck {
			w.must(err)
		}
		w.disk.Crash(false)
		w.must(w.open())
		if l := w.m.Get(TopicPartition{Topic: "first"}); l != nil {
			w.wantEqual("where it came from", *l.RestoredFrom(), kept)
			w.must(w.m.Unrestore(l))
		}
		w.wantEqual("the new log of that name", w.l.EndOffset(), int64(0))

		l, err = w.m.Restore(kept, "second", newTopicID)
		w.must(err)
		w.wantEqual("records", recordsOf(w, l), want)
		w.must(steps(l.ConfirmRestore, w.m.Close, w.open))
		l = w.m.Get(TopicPartition{Topic: "second"})
		w.wantEqual("id, start and kept logs", []any{l.TopicID(), l.StartOffset(), len(w.m.Kept()), l.RestoredFrom() == nil}, []any{newTopicID, int64(3), 0, true})
	}
}

func TestARestoredLogEndsItsOpenTransactions(t *testing.T) {
	w := newWorld(t, 1, nil)
	for w.l.Describe().OpenTransactions < 2 {
		w.must(w.produce(1))
	}
	l, err := w.m.Restore(w.keep(), "back", newTopicID)
	w.must(err)
	w.must(l.AbortTransactions(7))
	l.SetHighWatermark(l.EndOffset())
	w.wantEqual("last stable offset", l.LastStableOffset(), l.EndOffset())
	w.wantEqual("last epoch", l.Describe().LastEpoch, int32(7))
}

func TestAKeptLogGoesWhenItsTimeIsUp(t *testing.T) {
	w := newWorld(t, 1, nil)
	w.fill()
	w.keep()
	w.advance(23 * time.Hour)
	w.must(steps(w.m.Close, w.open, w.tick))
	w.wantEqual("folders before", len(w.names("/a/", "-delete")), 1)
	w.advance(time.Hour)
	w.must(w.tick())
	w.wantEqual("folders after", len(w.names("/a/", "-delete")), 0)
}

// withTwoKept returns a world with an older and a newer kept log, and the bytes that its disk holds.
func withTwoKept(t *testing.T) (w *world, newer Kept, used int64) {
	w = newWorld(t, 1, roomy)
	for range 2 {
		for range 20 {
			w.add("k", strings.Repeat("v", 1000))
		}
		w.advance(time.Second)
		newer = w.keep()
		w.model = model{}
		w.must(steps(w.m.Close, w.open))
	}
	total, usable, err := w.disk.Mount().Space("/a")
	w.must(err)
	return w, newer, total - usable
}

func TestKeptLogsGoBeforeAWriteIsRefused(t *testing.T) {
	w, newer, used := withTwoKept(t)
	w.disk.SetCapacity(used + 500)
	w.add("k", strings.Repeat("v", 15_000))
	w.wantEqual("kept logs", w.m.Kept(), []Kept{newer})
	w.add("k", strings.Repeat("v", 15_000))
	w.wantEqual("kept logs", len(w.m.Kept()), 0)
}

func TestKeptLogsLeaveATenthOfTheDiskFree(t *testing.T) {
	w, newer, used := withTwoKept(t)
	w.disk.SetCapacity(used + used/5)
	w.must(w.tick())
	w.wantEqual("kept logs with room", len(w.m.Kept()), 2)
	w.disk.SetCapacity(used + used/20)
	w.must(w.tick())
	w.wantEqual("kept logs without", w.m.Kept(), []Kept{newer})
}

func TestAKeptLogDoesNotHideTheLossOfANewOne(t *testing.T) {
	w := newWorld(t, 1, nil)
	fillAndCheckpoint := func() {
		w.model = model{}
		w.fill()
		w.commit(w.end)
		w.must(steps(w.m.ClearLostWritesFlag, w.reopen))
	}
	fillAndCheckpoint()
	w.keep()
	w.disk.Crash(false)
	w.must(w.open())
	w.wantEqual("lost writes after a deletion and a kill", w.m.MayHaveLostWrites(), false)

	w.advance(time.Hour)
	fillAndCheckpoint()
	w.disk.Crash(false)
	w.must(w.disk.Mount().Remove("/a/orders-0"))
	w.must(w.open())
	w.wantEqual("lost writes after the new folder has gone", w.m.MayHaveLostWrites(), true)
}

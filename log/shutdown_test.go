package log

import (
	"errors"
	"fmt"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/klamm/klamm/log/internal/vfs/memfs"
)

// addLogs gives the world's dir enough logs, of one batch each, to be closed in a batch.
func (w *world) addLogs() {
	for i := range int32(minLogsForBatch) {
		l, err := w.m.GetOrCreate(TopicPartition{Topic: "many", Partition: i}, testTopicID)
		w.must(err)
		b, _ := w.compose(-1)
		_, err = appendTo(l, b, FromClient)
		w.must(err)
	}
}

func (w *world) wantCleanStartAfterPowerLoss() {
	w.t.Helper()
	w.disk.SetFault(nil)
	w.disk.Crash(true)
	w.must(w.open())
	w.wantEqual("may have lost writes", w.m.MayHaveLostWrites(), false)
	w.wantEqual("logs", len(w.m.Logs()), minLogsForBatch+1)
	for _, l := range w.m.Logs() {
		if l.tp == testPartition {
			continue
		}
		end := l.EndOffset()
		if end == 0 || !l.HadManifest() || !l.snapshots.Has(end) || l.TopicID() != testTopicID {
			w.fatalf("%s ends at %d, with manifest %v, snapshots %v and id %v", l.tp, end, l.HadManifest(), l.snapshots, l.TopicID())
		}
	}
	w.wantEqual("a repair at the start", containsAny(w.logged.String(), "damaged", "not clean"), false)
}

func TestManyLogsAreClosedWithOneSyncEach(t *testing.T) {
	for seed := range seedCount(3) {
		w := newWorld(t, seed, nil)
		w.addLogs()
		calls := w.count("/a/many-123", func() { w.must(w.m.Close()) })
		w.wantEqual("syncs of one log", calls[memfs.OpSync]+calls[memfs.OpSyncDir], 1)
		w.wantCleanStartAfterPowerLoss()
	}
}

func TestManyLogsAreSyncedOneByOneIfTheFilesystemCannotBe(t *testing.T) {
	for _, cause := range []error{errors.ErrUnsupported, syscall.EIO} {
		w := newWorld(t, 1, nil)
		w.addLogs()
		w.disk.SetFault(func(op memfs.Op, _ string) error {
			if op == memfs.OpSyncFilesystem {
				return cause
			}
			return nil
		})
		w.must(w.m.Close())
		w.wantCleanStartAfterPowerLoss()
	}
}

// A snapshot at the recovery point spares the next start a scan, so it must not outlive the transaction index below it.
func TestAPowerLossWhileManyLogsCloseKeepsAbortedTransactions(t *testing.T) {
	for seed := range seedCount(12) {
		for k := 0; ; k++ {
			w := newWorld(t, seed, func(w *world) { w.closesInBatch, w.config.SegmentBytes = true, 1<<20 })
			w.must(w.produce(30))
			w.must(w.endTransactions())
			w.commit(w.end)
			w.must(steps(w.flush, w.m.dirs.Dirs[0].WriteAllCheckpoints))
			if !w.interrupt(k, faults[0], func(w *world) error { return w.m.Close() }) {
				break
			}
		}
	}
}

func TestManyLogsCloseOnARealDisk(t *testing.T) {
	options := diskOptions(t, nil)
	m, err := Open(options)
	check(t, err)
	for i := range int32(minLogsForBatch) {
		l, err := m.GetOrCreate(TopicPartition{Topic: "many", Partition: i}, testTopicID)
		check(t, err)
		feeder{l, benchBatch(3, 0)}.feed(t)
	}
	check(t, m.Close())
	if left, _ := filepath.Glob(options.Dirs[0] + "/*/*.tmp"); len(left) > 0 {
		t.Fatalf("files were not renamed: %v", left)
	}
	m, err = Open(options)
	check(t, err)
	defer func() { check(t, m.Close()) }()
	for i := range int32(minLogsForBatch) {
		l := m.Get(TopicPartition{Topic: "many", Partition: i})
		if got := fmt.Sprint(l.EndOffset(), l.LatestEpoch() >= 0, l.HadManifest()); got != "3 true true" {
			t.Fatalf("%s: end, epoch and manifest are %s", l.tp, got)
		}
	}
}

func TestAStalledOrNearlyFullDirIsNotSyncedAsAWhole(t *testing.T) {
	for name, spoil := range map[string]func(*world){
		"stalled":     func(w *world) { w.m.dirs.Dirs[0].SetStalled(true) },
		"nearly full": func(w *world) { w.disk.SetCapacity(w.disk.Used() + 1<<20) },
	} {
		w := newWorld(t, 1, nil)
		w.addLogs()
		spoil(w)
		calls := w.count("/a", func() { _ = w.m.Close() }) // which fails for a stalled dir
		w.wantEqual(name+": syncs of the filesystem", calls[memfs.OpSyncFilesystem], 0)
	}
}

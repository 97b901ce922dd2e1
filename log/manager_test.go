package log

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klamm/klamm/log/internal/logdir"

	"github.com/klamm/klamm/log/internal/vfs/memfs"
)

// count returns how often a call asks the disk for each operation on a path that matches.
func (w *world) count(part string, call func()) map[memfs.Op]int {
	counts := map[memfs.Op]int{}
	w.disk.SetFault(func(op memfs.Op, path string) error {
		if strings.Contains(path, part) {
			counts[op]++
		}
		return nil
	})
	defer w.disk.SetFault(nil)
	call()
	return counts
}

func (w *world) wantEqual(what string, got, want any) {
	w.t.Helper()
	if !reflect.DeepEqual(got, want) {
		w.fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func TestFilesHaveKafkasNamesAndText(t *testing.T) {
	w := newWorld(t, 1, nil)
	for range 3 {
		w.add("k", "v")
	}
	w.must(w.l.AssignEpoch(4, 3))
	w.must(w.l.DeleteRecordsBefore(1))
	w.must(w.m.Close())
	for name, want := range map[string]string{
		"/a/meta.properties":                   "version=0\nbroker.id=1\ncluster.id=cluster\n",
		"/a/.kafka_cleanshutdown":              `{"version":0,"brokerEpoch":-1}`,
		"/a/recovery-point-offset-checkpoint":  "0\n1\norders 0 3\n",
		"/a/replication-offset-checkpoint":     "0\n1\norders 0 3\n",
		"/a/log-start-offset-checkpoint":       "0\n1\norders 0 1\n",
		"/a/cleaner-offset-checkpoint":         "0\n0\n",
		testFolder + "leader-epoch-checkpoint": "0\n2\n0 1\n4 3\n",
		testFolder + "partition.metadata":      "version: 0\ntopic_id: AQIDAAAAAAAAAAAAAAAAAA",
	} {
		w.wantEqual(name, string(w.file(name)), want)
	}
	w.wantEqual("snapshots", w.names(testFolder, ".snapshot"), []string{testFolder + "00000000000000000003.snapshot"})
}

func TestAForeignDirIsRefusedAndUntouched(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*world)
		words  []string
	}{
		"broker":  {func(w *world) { w.options.BrokerID = 2 }, []string{"broker 1", "broker 2", "/a"}},
		"cluster": {func(w *world) { w.options.ClusterID = "other" }, []string{"cluster cluster", "cluster other", "/a"}},
		"KRaft":   {func(w *world) { w.setFile("/a/meta.properties", []byte("version=1\nnode.id=1\n")) }, []string{"KRaft"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := stopped(t, true)
			test.change(w)
			w.options.Dirs = []string{"/new", "/a"}
			var err error
			for op := range w.count("", func() { err = w.open() }) {
				if op.Mutates() {
					t.Errorf("the refused start did a %s", op)
				}
			}
			for _, word := range test.words {
				if err == nil || !strings.Contains(err.Error(), word) {
					t.Errorf("the error does not name %q: %v", word, err)
				}
			}
		})
	}
}

func TestAReplicaInTwoDirsStopsTheStart(t *testing.T) {
	w := stopped(t, true)
	w.must(w.disk.Mount().Mkdir("/b/orders-0"))
	w.options.Dirs = []string{"/a", "/b"}
	if err := w.open(); err == nil || !strings.Contains(err.Error(), "both /a and /b") {
		t.Fatal(err)
	}
}

func TestForeignFoldersAndFilesAreLeftAlone(t *testing.T) {
	w := stopped(t, true)
	foreign := []string{"/a/lost+found/x", "/a/orders-01/x", testFolder + "notes.deleted"}
	w.must(errors.Join(w.disk.Mount().Mkdir("/a/lost+found"), w.disk.Mount().Mkdir("/a/orders-01")))
	for _, name := range foreign {
		w.setFile(name, []byte("kept"))
	}
	w.must(steps(w.open, w.tick, w.m.Close))
	for _, name := range foreign {
		w.wantEqual(name, string(w.file(name)), "kept")
	}
	if !strings.Contains(w.logged.String(), `"level":"warn","folder":"/a/lost+found"`) {
		w.fatalf("no warning")
	}
}

func TestMayHaveLostWrites(t *testing.T) {
	w := newWorld(t, 1, nil)
	expect := func(after string, want bool) { t.Helper(); w.wantEqual("after "+after, w.m.MayHaveLostWrites(), want) }
	w.must(w.produce(5))
	w.crash(false, w.end)
	expect("a kill", false)
	w.must(w.m.Close())
	w.crash(true, w.end)
	expect("a clean stop and a reboot", false)
	w.crash(true, w.end)
	expect("a power loss", true)
	w.must(w.reopen())
	expect("a restart without ClearLostWritesFlag", true)
	w.must(steps(w.m.ClearLostWritesFlag, w.reopen))
	expect("ClearLostWritesFlag", false)

	w.must(w.m.Close())
	w.must(w.disk.Mount().Remove("/a/" + logdir.CleanShutdownFile))
	w.must(w.open())
	expect("an unclean run of a Java broker", true)
	w.must(steps(w.m.ClearLostWritesFlag, w.m.Close))
	w.must(w.disk.Mount().Remove("/a/orders-0"))
	w.must(w.open())
	expect("the loss of a folder", true)
	w.must(steps(w.m.ClearLostWritesFlag, w.m.Close))
	w.options.Dirs = []string{"/a", "/new"}
	w.must(w.open())
	expect("a new dir", true)
}

func TestARecreatedTopicInheritsNothing(t *testing.T) {
	w := newWorld(t, 1, nil)
	w.fill()
	w.must(w.deleteRecords(3))
	old := w.l
	_, err := w.m.GetOrCreate(testPartition, [16]byte{9})
	w.wantError(err, ErrInconsistentTopicID)
	w.must(w.m.Delete(testPartition))
	_, _, err = fetch(old, 3, 100, ToLogEnd, true)
	w.wantError(err, ErrClosed)

	w.l, err = w.m.GetOrCreate(testPartition, testTopicID)
	w.must(err)
	w.model = model{}
	w.must(w.produce(30))
	w.crash(false, w.end)
	w.wantEqual("high watermark", w.l.HighWatermark(), int64(0))
	w.must(w.tick())
	w.wantEqual("folders awaiting deletion", w.names("/a/", "-delete"), []string(nil))
}

func TestDeletionWaitsForTheDelayAndSpansOutliveIt(t *testing.T) {
	w := newWorld(t, 1, nil)
	w.fill()
	want, _, err := fetch(w.l, 0, 1000, ToLogEnd, true)
	w.must(err)
	f, err := w.l.Read(0, 1000, ToLogEnd, true)
	w.must(err)
	w.must(w.m.Delete(testPartition))
	w.m.Tick()
	w.wantEqual("folders before the delay", len(w.names("/a/", "-delete")), 1)
	w.advance(time.Minute)
	w.m.Tick()
	w.wantEqual("folders after it", len(w.names("/a/", "-delete")), 0)
	got := make([]byte, f.Span.Len())
	w.must(f.Span.ReadInto(got))
	w.wantEqual("the span", got, want)
	f.Span.Release()
	w.wantEqual("open files", w.disk.OpenFiles(), 0)
}

func TestASpanFailsOnceItsBytesAreOverwritten(t *testing.T) {
	w := newWorld(t, 1, nil)
	w.must(w.produce(3))
	f, err := w.l.Read(0, 1000, ToLogEnd, true)
	w.must(err)
	defer f.Span.Release()
	w.must(w.truncate(0))
	w.must(w.produce(5))
	w.wantError(f.Span.ReadInto(make([]byte, f.Span.Len())), ErrClosed)
}

func TestAStrayReplicaIsKept(t *testing.T) {
	w := newWorld(t, 1, nil)
	w.fill()
	_, asideErr := w.m.MarkStray(testPartition)
	w.must(asideErr)
	w.advance(time.Hour)
	w.must(steps(w.reopen, w.tick))
	w.wantEqual("stray folders", len(w.names("/a/", "-stray")), 1)
	w.wantEqual("end of the new log", w.l.EndOffset(), int64(0))
}

func TestPartitionNamesCannotLeaveTheDir(t *testing.T) {
	w := newWorld(t, 1, nil)
	for _, tp := range []TopicPartition{{Topic: "../x", Partition: 0}, {Topic: "", Partition: 0}, {Topic: "a", Partition: -1}, {Topic: "a/b", Partition: 0}, {Topic: strings.Repeat("a", 255)}} {
		if _, err := w.m.GetOrCreate(tp, testTopicID); err == nil {
			t.Errorf("made %q", tp)
		}
	}
	long := TopicPartition{Topic: strings.Repeat("a", 249), Partition: 12}
	_, err := w.m.GetOrCreate(long, testTopicID)
	w.must(errors.Join(err, w.m.Delete(long)))
	w.wantEqual("length of the folder's name", len(w.names("/a/", "-delete")[0]), len("/a/")+255)
}

func twoDirs(w *world) { w.options.Dirs = []string{"/a", "/b"} }

func (w *world) placement() map[string][]string {
	placement := map[string][]string{}
	for _, info := range w.m.Dirs() {
		for _, r := range info.Replicas {
			placement[info.Path] = append(placement[info.Path], r.String()+map[bool]string{true: " (future)"}[r.Future])
		}
	}
	return placement
}

func TestPlacementAndMoves(t *testing.T) {
	w := newWorld(t, 1, twoDirs)
	w.fill()
	_, err := w.m.Move(testPartition, "/c")
	w.wantError(err, ErrUnknownDir)
	exists, err := w.m.Move(TopicPartition{Topic: "t", Partition: 0}, "/a/")
	w.must(err)
	w.wantEqual("exists", exists, false)
	for partition := range int32(3) {
		_, err := w.m.GetOrCreate(TopicPartition{Topic: "t", Partition: partition}, testTopicID)
		w.must(err)
	}
	w.wantEqual("placement", w.placement(), map[string][]string{"/a": {"orders-0", "t-0"}, "/b": {"t-1", "t-2"}})

	move := func(dir string) { _, err := w.m.Move(testPartition, dir); w.must(err) }
	move("/b")
	move("/a")
	w.must(w.tick())
	w.wantEqual("after a cancelled move", w.placement()["/b"], []string{"t-1", "t-2"})
	move("/b")
	w.crash(false, w.end)
	w.wantEqual("after a restart", w.placement()["/b"], []string{"t-1", "t-2", "orders-0 (future)"})
	w.must(w.tick())
	w.wantEqual("placement", w.placement(), map[string][]string{"/a": {"t-0"}, "/b": {"orders-0", "t-1", "t-2"}})
	w.must(w.produce(10))
	w.check()

	move("/a")
	w.must(w.m.Delete(testPartition))
	w.disk.Crash(false)
	w.must(w.open())
	w.wantEqual("end of a log deleted during its move", w.l.EndOffset(), int64(0))
}

func TestAFailedDirTakesOnlyItsOwnReplicasOffline(t *testing.T) {
	var reports []string
	w := newWorld(t, 1, func(w *world) {
		twoDirs(w)
		w.options.OnDirFailure = func(dir string, offline []TopicPartition, cause error) {
			reports = append(reports, fmt.Sprint(dir, offline, errors.Is(cause, syscall.EROFS)))
		}
	})
	unlucky := TopicPartition{Topic: "unlucky", Partition: 0}
	l, err := w.m.GetOrCreate(unlucky, testTopicID)
	w.must(err)
	w.disk.SetFault(func(op memfs.Op, path string) error {
		if op.Mutates() && strings.HasPrefix(path, "/b") {
			return syscall.EROFS
		}
		return nil
	})
	_, err = appendTo(l, sequenced(1, 0, 0, 1, false), FromClient)
	w.wantError(err, ErrStorage)
	w.must(steps(w.tick, w.tick))
	w.wantEqual("reports", reports, []string{"/b[unlucky-0] true"})
	_, err = w.m.GetOrCreate(unlucky, testTopicID)
	w.wantError(err, ErrStorage)
	w.wantError(w.m.Dirs()[1].Err, ErrStorage)
	_, err = w.m.GetOrCreate(TopicPartition{Topic: "later", Partition: 0}, testTopicID)
	w.must(err)
	w.fill()
	w.check()

	w.must(w.reopen())
	w.wantEqual("a dir is offline from the start", w.m.HasOfflineDir(), true)
	w.wantEqual("placement", w.placement(), map[string][]string{"/a": {"later-0", "orders-0"}})
	w.check()
	w.must(w.m.Close())
	w.options.Dirs = []string{"/b"}
	w.wantError(w.open(), ErrStorage)
}

func TestAFullDiskRefusesWritesUntilSpaceIsFreed(t *testing.T) {
	free := map[string]func(*world){
		"by retention":      func(w *world) { w.reconfigure(func(c *Config) { c.RetentionBytes = 3000 }) },
		"by age":            func(w *world) { w.reconfigure(func(c *Config) { c.RetentionMs = 0 }); w.advance(time.Second) },
		"by DeleteRecords":  func(w *world) { w.start = w.l.LastStableOffset(); w.must(w.l.DeleteRecordsBefore(w.start)) },
		"by deleting a log": func(w *world) { w.must(w.m.Delete(TopicPartition{Topic: "ballast", Partition: 0})) },
	}
	restart := map[string]func(*world){
		"running": func(*world) {},
		"stopped": func(w *world) { w.must(w.reopen()) },
		"killed":  func(w *world) { w.crash(false, w.end) },
	}
	for _, how := range slices.Sorted(maps.Keys(free)) {
		for _, when := range slices.Sorted(maps.Keys(restart)) {
			t.Run(how+" "+when, func(t *testing.T) {
				w := newWorld(t, 3, nil)
				ballast, err := w.m.GetOrCreate(TopicPartition{Topic: "ballast", Partition: 0}, testTopicID)
				w.must(err)
				for i := range int32(40) {
					_, err := appendTo(ballast, sequenced(1, 0, i*10, 10, false), FromClient)
					w.must(err)
				}
				w.fill()
				w.disk.SetCapacity(20_000)
				err = w.produce(1000)
				if w.wantError(err, ErrStorage); !strings.Contains(err.Error(), "/a is full") {
					t.Errorf("unclear error: %v", err)
				}
				w.disk.SetCapacity(w.disk.Used())
				w.must(w.tick())
				restart[when](w)
				w.disk.SetCapacity(w.disk.Used())
				w.commit(w.end)
				w.wantError(w.produce(1), ErrStorage)
				w.check()

				free[how](w)
				w.must(w.tick())
				w.must(w.produce(5))
				w.check()
				w.advance(time.Second)
				w.must(steps(w.tick, w.flush))
				w.crash(true, w.end)
			})
		}
	}
}

func TestRecoveryReadsOnlyWhatWasNotFlushed(t *testing.T) {
	w := newWorld(t, 1, nil)
	w.must(w.produce(60))
	w.must(w.tick())
	w.must(w.produce(20))
	w.disk.Crash(false)
	w.wantEqual("calls on the first segment", w.count("00000000000000000000.log", func() { w.must(w.open()) }), map[memfs.Op]int{})
	w.check()

	w.reconfigure(func(c *Config) { c.SegmentBytes = 1 << 20 })
	for range 300 {
		w.add("k", strings.Repeat("v", 3000))
	}
	w.must(w.m.Close())
	if reads := w.count(".log", func() { w.must(w.open()) })[memfs.OpRead]; reads > 12 {
		t.Errorf("a clean start made %d reads of the log", reads)
	}
}

func TestTheSteadyStateCostsTheDiskLittle(t *testing.T) {
	w := newWorld(t, 1, func(w *world) { w.config.SegmentBytes, w.config.IndexIntervalBytes = 1<<20, 4096 })
	w.must(w.produce(1))
	w.wantEqual("200 appends", w.count("", func() { w.must(w.produce(200)) }), map[memfs.Op]int{memfs.OpWrite: 200})
	w.wantEqual("reads near the tail", w.count("", func() {
		for offset := range w.end {
			w.commit(offset + 3)
			f, err := w.l.Read(offset, 500, ToHighWatermark, true)
			w.must(err)
			f.Span.Release()
		}
	}), map[memfs.Op]int{})
	w.wantEqual("a new epoch", w.count("", func() { w.must(w.newEpoch()) }), map[memfs.Op]int{})
	w.must(steps(w.tick, w.tick))
	w.wantEqual("idle background work", w.count("", func() { w.must(w.tick()) }), map[memfs.Op]int{})
	creation := w.count("", func() {
		_, err := w.m.GetOrCreate(TopicPartition{Topic: "new", Partition: 0}, testTopicID)
		w.must(err)
	})
	w.wantEqual("syncs to create a log", creation[memfs.OpSync]+creation[memfs.OpSyncDir], 0)
}

func TestADeletedLogStaysDeletedThroughAPowerLoss(t *testing.T) {
	for seed := range uint64(20) {
		w := newWorld(t, seed, nil)
		w.addAll("a=1")
		w.must(w.l.Flush())
		w.must(w.m.Delete(testPartition))
		w.disk.Crash(true)
		w.must(w.open())
		w.wantEqual("the end of the new log", w.l.EndOffset(), int64(0))
	}
}

package log

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klamm/klamm/log/internal/vfs/memfs"
)

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// steps runs calls until one fails.
func steps(calls ...func() error) error {
	for _, call := range calls {
		if err := call(); err != nil {
			return err
		}
	}
	return nil
}

// fill leaves a few segments, the older ones flushed and checkpointed, in two epochs.
func (w *world) fill() {
	w.must(w.produce(12))
	w.must(w.endTransactions())
	w.commit(w.end)
	w.must(steps(w.flush, w.tick, w.newEpoch))
	w.must(w.produce(10))
}

func (w *world) fillCompactable() {
	w.fill()
	w.must(w.endTransactions())
	w.must(w.produce(3))
	w.must(w.endTransactions())
	w.commit(w.end)
	w.reconfigure(func(c *Config) { c.Compact, c.MinCleanableDirtyRatio, c.SegmentBytes = true, 0, 1800 })
}

// An operation is interrupted at each of its calls to the disk in turn.
var operations = []struct {
	name    string
	prepare func(*world)
	act     func(*world) error
	// done says that the operation had its effect when nothing interrupted it.
	done func(*world) bool
}{
	{
		"append and roll", func(*world) {},
		func(w *world) error {
			return steps(func() error { return w.produce(9) }, w.tick, w.newEpoch, func() error { return w.replicate(8) }, w.flush)
		},
		func(w *world) bool { return len(w.l.segments) > 1 },
	},
	{
		"append with flush.messages and preallocation",
		func(w *world) { w.reconfigure(func(c *Config) { c.FlushMessages, c.Preallocate = 1, true }) },
		func(w *world) error { return w.produce(11) },
		func(w *world) bool { return len(w.l.segments) > 1 },
	},
	{
		"appends that share flushes",
		func(w *world) { w.appendsShareFlush = 3; w.reconfigure(func(c *Config) { c.FlushMessages = 1 }) },
		func(w *world) error { return w.produce(9) },
		func(w *world) bool { return w.durable > 0 },
	},
	{
		"truncate", func(w *world) { w.fill(); w.commit(w.end); w.must(steps(w.flush, w.tick)) },
		func(w *world) error {
			return steps(func() error { return w.truncate(13) }, func() error { return w.produce(10) })
		},
		func(w *world) bool { return strings.Contains(w.logged.String(), "log truncated") },
	},
	{
		"reset", (*world).fill,
		func(w *world) error {
			return steps(func() error { return w.reset(7) }, func() error { return w.produce(3) })
		},
		func(w *world) bool { return w.l.StartOffset() == 7 },
	},
	{
		"retention",
		func(w *world) {
			w.fill()
			w.commit(w.end)
			w.reconfigure(func(c *Config) { c.RetentionBytes, c.RetentionMs = 500, 60_000 })
			w.start = w.end // a deletion counts once the manifest has it, which a failed call may not show
		},
		func(w *world) error {
			return steps(w.tick, func() error { w.advance(time.Hour); return nil }, w.tick)
		},
		func(w *world) bool { return w.l.Size() == 0 },
	},
	{
		"delete records", (*world).fill,
		func(w *world) error {
			return steps(func() error { return w.deleteRecords(w.l.HighWatermark()) }, w.tick)
		},
		func(w *world) bool { return w.l.segments[0].Base > 0 },
	},
	{
		"compaction", (*world).fillCompactable, (*world).tick,
		func(w *world) bool { return w.l.manifest.Cleaned.Load() > 0 },
	},
	{
		"expiry of tombstones and markers",
		func(w *world) {
			w.fillCompactable()
			w.must(w.tick())
			w.must(w.produce(12))
			w.must(w.endTransactions())
			w.commit(w.end)
			w.advance(48 * time.Hour)
			w.expiring = true
		},
		(*world).tick,
		func(w *world) bool { return strings.Count(w.logged.String(), "log compacted") > 1 },
	},
	{
		"move", (*world).fill,
		func(w *world) error {
			_, err := w.m.Move(testPartition, "/b")
			return errors.Join(err, w.tick())
		},
		func(w *world) bool { return w.l.dir.Load().Path == "/b" },
	},
	{
		"stop and start", (*world).fill, (*world).reopen,
		func(w *world) bool { return w.l.recoveryPoint.Load() == w.end },
	},
	{
		"stop of many logs and start",
		func(w *world) { w.closesInBatch = true; w.must(w.reopen()); w.fill() }, (*world).reopen,
		func(w *world) bool { return w.l.recoveryPoint.Load() == w.end },
	},
	{
		"recovery",
		func(w *world) {
			w.fill()
			w.disk.Crash(true)
			w.l = nil
		},
		(*world).open,
		func(w *world) bool { return w.m.MayHaveLostWrites() },
	},
	{
		"recovery of an interrupted compaction",
		func(w *world) {
			w.fillCompactable()
			discarded := 0
			w.disk.SetFault(func(op memfs.Op, path string) error {
				if op == memfs.OpRename && strings.HasSuffix(path, ".index") || discarded > 0 {
					discarded++
					return syscall.EIO
				}
				return nil
			})
			w.wantError(w.tick(), ErrStorage)
			w.disk.Crash(false)
			w.l = nil
		},
		(*world).open,
		func(w *world) bool { return len(w.names(testFolder, ".swap")) == 0 },
	},
}

type fault struct {
	name string
	err  error
	// lasting fails every later call too, as if the process had died there.
	lasting, powerLoss bool
}

var faults = []fault{
	{"power loss", syscall.ESRCH, true, true},
	{"kill", syscall.ESRCH, true, false},
	{"EIO", syscall.EIO, false, true},
	{"ENOSPC", syscall.ENOSPC, false, true},
}

func TestEveryOperationSurvivesACrashOrErrorAtEveryStep(t *testing.T) {
	for _, operation := range operations {
		for _, fault := range faults {
			t.Run(operation.name+"/"+fault.name, func(t *testing.T) {
				t.Parallel()
				for seed := range seedCount(1) {
					for k := 0; ; k++ {
						w := newWorld(t, seed, func(w *world) {
							if operation.name == "move" {
								w.options.Dirs = []string{"/a", "/b"}
							}
						})
						operation.prepare(w)
						if !w.interrupt(k, fault, operation.act) {
							if k == 0 || !operation.done(w) {
								w.fatalf("seed %d: the operation did nothing", seed)
							}
							break
						}
					}
				}
			})
		}
	}
}

// interrupt runs act with a fault at its k-th call to the disk, and checks the
// log afterwards. It returns false if act makes fewer calls.
func (w *world) interrupt(k int, f fault, act func(*world) error) bool {
	calls, struck := 0, false
	w.disk.SetFault(func(op memfs.Op, path string) error {
		if struck && f.lasting {
			return f.err
		}
		// Only EIO can strike a read. To die there is to die before the next write.
		if !op.Mutates() && !errors.Is(f.err, syscall.EIO) {
			return nil
		}
		if calls++; calls != k+1 {
			return nil
		}
		struck = true
		fmt.Fprintf(&w.logged, "-- %s at call %d: %s %s\n", f.name, k, op, path)
		return f.err
	})
	starting := w.l == nil
	err := act(w)
	if w.disk.SetFault(nil); !struck {
		w.must(err)
		return false
	}
	if err != nil && !errors.Is(err, ErrStorage) {
		w.fatalf("the error is no ErrStorage: %v", err)
	}
	held := w.durable
	if !f.powerLoss && !starting && w.resetTo == 0 && w.l.generation == 0 {
		held = w.l.EndOffset() // A kill loses nothing that was acknowledged.
	}
	// A log that goes on after an error must be whole, and take writes again.
	if !f.lasting && !starting && w.l.checkUsable() == nil {
		w.resetTo = 0
		w.check()
		if active := w.l.active(); !w.config.Preallocate {
			w.wantEqual("bytes in the active segment", int64(len(w.file(w.l.folder.File(active.Base, ".log")))), active.Size())
		}
		w.must(w.produce(2))
		w.must(steps(w.tick, w.flush))
		held = w.durable
	}
	w.crash(f.powerLoss, held)
	w.must(w.produce(2))
	w.must(steps(w.tick, w.flush))
	w.crash(true, w.end)
	if leftovers := slices.Concat(w.names(w.l.folder.Path, ".swap"), w.names(w.l.folder.Path, ".cleaned")); len(leftovers) > 0 {
		w.fatalf("recovery left %v", leftovers)
	}
	return true
}

package logdir

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// ErrStorage is any I/O failure, an offline dir or a full disk.
var ErrStorage = errors.New("storage error")

// Replica is what a Dir needs of a log in it. Neither method may take a lock.
type Replica interface {
	TopicPartition() TopicPartition
	// Checkpointed returns the log's value for a checkpoint, and whether it needs a line in that file.
	Checkpointed(Checkpoint) (offset int64, listed bool)
}

// Dir is one of log.dirs.
type Dir struct {
	Path   string
	set    *Set
	lock   io.Closer
	cause  atomic.Pointer[error] // Why it is offline.
	health health
	// fullAt is when a write last failed for lack of space, and warnedAt when a shortage was last logged.
	fullAt, warnedAt atomic.Int64
	flushSlots       chan struct{}

	// filesMu is held while a checkpoint or the state file is written. It is taken after any lock of a log.
	filesMu    sync.Mutex
	saved      [checkpointCount]savedCheckpoint
	lostWrites bool

	mu       sync.Mutex // Taken last.
	replicas []Replica  // Sorted by name.
	shared   bool       // Replicas has returned the slice, so it must be copied before a change.
}

// maxFlushes bounds the syncs that flush.messages runs in one dir at a time, since each occupies a thread.
const maxFlushes = 32

// AwaitFlushSlot waits until fewer than maxFlushes callers hold a slot.
func (d *Dir) AwaitFlushSlot() (release func()) {
	d.flushSlots <- struct{}{}
	return func() { <-d.flushSlots }
}

// Folder describes a folder in the dir. It does no I/O.
func (d *Dir) Folder(name string) *segment.Folder {
	return &segment.Folder{Path: d.Path + "/" + name, Pool: d.set.Files, Logger: &d.set.Logger}
}

// Replicas returns the dir's replicas, ordered by name. The caller must not modify the slice.
// While a move completes, its replica is in both dirs.
func (d *Dir) Replicas() []Replica {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shared = true
	return d.replicas
}

// ReplicasOf returns the dir's replicas of one topic, or with "" of every topic.
func (d *Dir) ReplicasOf(topic string) []Replica {
	if topic == "" {
		return d.Replicas()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	from, _ := slices.BinarySearchFunc(d.replicas, TopicPartition{topic, 0}, compareReplica)
	to := from
	for to < len(d.replicas) && d.replicas[to].TopicPartition().Topic == topic {
		to++
	}
	return slices.Clone(d.replicas[from:to])
}

func (d *Dir) count() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.replicas)
}

// unshared returns the replicas in a slice that may be modified. The caller holds mu.
func (d *Dir) unshared() []Replica {
	if d.shared {
		d.replicas, d.shared = slices.Clone(d.replicas), false
	}
	return d.replicas
}

// Add includes a replica in the dir's checkpoints from now on.
func (d *Dir) Add(r Replica) {
	d.mu.Lock()
	defer d.mu.Unlock()
	i, _ := slices.BinarySearchFunc(d.replicas, r.TopicPartition(), compareReplica)
	d.replicas = slices.Insert(d.unshared(), i, r)
}

// Remove undoes Add.
func (d *Dir) Remove(tp TopicPartition) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if i, found := slices.BinarySearchFunc(d.replicas, tp, compareReplica); found {
		d.replicas = slices.Delete(d.unshared(), i, i+1)
	}
}

func compareReplica(r Replica, tp TopicPartition) int { return Compare(r.TopicPartition(), tp) }

// Offline returns why the dir is offline, or nil.
func (d *Dir) Offline() error {
	if cause := d.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// fullForMs is how long after a failed write a disk counts as full.
const fullForMs = 60_000

func (d *Dir) full() bool {
	at := d.fullAt.Load()
	return at != 0 && d.set.NowMs()-at < fullForMs
}

// HandleError logs an I/O error and wraps it in ErrStorage. A shortage of space or descriptors
// fails only the call. Anything else takes the dir offline, and leaves the others running (KIP-112).
func (d *Dir) HandleError(err error) error {
	if err == nil || errors.Is(err, ErrStorage) {
		return err
	}
	if !vfs.IsTransient(err) {
		cause := fmt.Errorf("%w: log dir %s is offline: %w", ErrStorage, d.Path, err)
		if d.cause.CompareAndSwap(nil, &cause) {
			d.set.Logger.Error().Str("dir", d.Path).Err(err).Msg("a log dir failed; its replicas are offline until the broker restarts")
			d.set.Failures.Add(d, 0)
		}
		return d.Offline()
	}
	problem, now := "is short of file descriptors or memory", d.set.NowMs()
	if vfs.IsFull(err) {
		problem = "is full"
		d.fullAt.Store(now)
		d.set.deletions.MakeDue(func(task deletion) bool { return task.dir == d })
	}
	if at := d.warnedAt.Load(); (now-at >= fullForMs || now < at) && d.warnedAt.CompareAndSwap(at, now) {
		d.set.Logger.Error().Str("dir", d.Path).Err(err).Msg("a log dir " + problem + "; writes fail until that ends, and then resume")
	}
	return fmt.Errorf("%w: log dir %s %s: %w", ErrStorage, d.Path, problem, err)
}

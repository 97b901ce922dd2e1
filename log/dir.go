package log

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// environment is what the dirs and logs of one Manager share.
type environment struct {
	files     *vfs.Pool
	now       func() time.Time
	logger    zerolog.Logger
	configFor func(topic string) Config
	// mayDiscard may be nil.
	mayDiscard func(TopicPartition) bool
	// onDamage may be nil.
	onDamage func()
	// manual is as in machine.
	manual bool

	flushes  agenda[flushTask]
	trash    agenda[trashTask]
	failures agenda[*dir]
}

func (e *environment) nowMs() int64 { return e.now().UnixMilli() }

// trashTask asks for a file or folder to be removed.
type trashTask struct {
	dir  *dir
	path string
}

// dir is one of log.dirs.
type dir struct {
	path   string
	env    *environment
	lock   io.Closer
	cause  atomic.Pointer[error] // Why it is offline.
	health health
	// fullAt is when a write last failed for lack of space, and warnedAt when that was last logged.
	fullAt, warnedAt atomic.Int64
	// lost is the answer to MayHaveLostWrites. It is guarded by checkpointing.
	lost bool

	checkpointing sync.Mutex // Taken after any lock of a log.
	saved         [checkpointKinds]savedCheckpoint

	mu   sync.Mutex // Taken last.
	logs []*Log     // Sorted by name.
	lent bool       // list has returned logs, so it must be copied before a change.
}

func (d *dir) folder(name string) *segment.Folder {
	return &segment.Folder{Path: d.path + "/" + name, Pool: d.env.files, Logger: &d.env.logger}
}

func (d *dir) list() []*Log {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lent = true
	return d.logs
}

func (d *dir) count() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.logs)
}

// own returns logs for changing. The caller holds mu.
func (d *dir) own() []*Log {
	if d.lent {
		d.logs, d.lent = slices.Clone(d.logs), false
	}
	return d.logs
}

func (d *dir) add(l *Log) {
	d.mu.Lock()
	defer d.mu.Unlock()
	i, _ := slices.BinarySearchFunc(d.logs, l, compareLogs)
	d.logs = slices.Insert(d.own(), i, l)
}

func (d *dir) remove(l *Log) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if i, found := slices.BinarySearchFunc(d.logs, l, compareLogs); found {
		d.logs = slices.Delete(d.own(), i, i+1)
	}
}

func compareLogs(a, b *Log) int { return CompareNames(a.tp, b.tp) }

// failed returns why the dir is offline, or nil.
func (d *dir) failed() error {
	if cause := d.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// fullForMs is how long after a failed write a disk counts as full.
const fullForMs = 60_000

func (d *dir) full() bool {
	at := d.fullAt.Load()
	return at != 0 && d.env.nowMs()-at < fullForMs
}

// failure wraps an I/O error in ErrStorage. A shortage of space or descriptors
// fails only the call; anything else takes the dir offline.
func (d *dir) failure(err error) error {
	if err == nil || errors.Is(err, ErrStorage) {
		return err
	}
	if !vfs.IsTransient(err) {
		cause := fmt.Errorf("%w: log dir %s is offline: %w", ErrStorage, d.path, err)
		if d.cause.CompareAndSwap(nil, &cause) {
			d.env.logger.Error().Str("dir", d.path).Err(err).Msg("a log dir failed; its replicas are offline until the broker restarts")
			d.env.failures.add(d, 0)
		}
		return d.failed()
	}
	problem, now := "is short of file descriptors or memory", d.env.nowMs()
	if vfs.IsFull(err) {
		problem = "is full"
		d.fullAt.Store(now)
		d.env.trash.hasten(func(t trashTask) bool { return t.dir == d })
	}
	if at := d.warnedAt.Load(); (now-at >= fullForMs || now < at) && d.warnedAt.CompareAndSwap(at, now) {
		d.env.logger.Error().Str("dir", d.path).Err(err).Msg("a log dir " + problem + "; writes fail until that ends, and then resume")
	}
	return fmt.Errorf("%w: log dir %s %s: %w", ErrStorage, d.path, problem, err)
}

// discard renames a file to .deleted and removes it after a delay, or on a full disk at once.
func (d *dir) discard(path string, delayMs int64) error {
	if delayMs <= 0 || d.full() {
		return d.env.files.Remove(path)
	}
	err := d.env.files.Rename(path, path+segment.Deleted)
	if vfs.IsFull(err) || vfs.IsMissing(err) {
		return d.env.files.Remove(path)
	}
	if err == nil {
		d.env.trash.add(trashTask{d, path + segment.Deleted}, addMs(d.env.nowMs(), delayMs))
	}
	return err
}

// The stages of a replica's folder, added to its name after a unique part.
const (
	deleteStage = "delete"
	futureStage = "future"
	strayStage  = "stray"
)

const maxNameLength = 255

var (
	replicaFolder = regexp.MustCompile(`^([a-zA-Z0-9._-]+)-(0|[1-9][0-9]*)$`)
	stagedFolder  = regexp.MustCompile(`^(.+)\.[0-9a-f]{32}-(delete|future|stray)$`)
)

// parseFolder reads a folder's name. The stage of a live replica is empty.
func parseFolder(name string) (tp TopicPartition, stage string, ok bool) {
	if match := stagedFolder.FindStringSubmatch(name); match != nil {
		name, stage = match[1], match[2]
	}
	match := replicaFolder.FindStringSubmatch(name)
	if match == nil {
		return tp, "", false
	}
	partition, err := strconv.ParseInt(match[2], 10, 32)
	return TopicPartition{strings.Clone(match[1]), int32(partition)}, stage, err == nil
}

// stagedName returns a folder name for a stage, with the topic cut to fit.
func stagedName(tp TopicPartition, stage string, now time.Time, serial uint64) string {
	suffix := fmt.Sprintf("-%d.%016x%016x-%s", tp.Partition, uint64(now.UnixNano()), serial, stage)
	return tp.Topic[:min(len(tp.Topic), maxNameLength-len(suffix))] + suffix
}

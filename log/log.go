// Package log owns every byte that a broker keeps on disk, in Apache Kafka's
// formats, so that either can take over the other's log dirs.
//
// A Manager holds the dirs and does the background work. A Log is one replica.
// What must stay true:
//
//   - start offset <= last stable offset <= high watermark <= end offset.
//   - An append that fails leaves no trace. What Flush has covered survives any crash.
//   - Indexes, epochs and producer state can be rebuilt from the segments.
//   - Damaged bytes are neither served nor silently removed.
//
// Everything exported is safe for concurrent use. An idle Log has no goroutine and no timer.
package log

import (
	"errors"
	"fmt"
	"math"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/klamm/klamm/log/internal/epoch"
	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// Log is one replica of a partition.
type Log struct {
	tp     TopicPartition
	env    *environment
	home   atomic.Pointer[dir]
	config atomic.Pointer[Config]
	closed atomic.Bool

	// The locks are taken in this order. Appends and reads never wait for a sync.

	// upkeep admits one flush, truncation, deletion, swap or move at a time.
	upkeep sync.Mutex
	// unsyncedFrom is an offset in the first segment that may not be durable.
	unsyncedFrom int64
	// namesUnsynced and idUnsynced say that the folder's entries, or the folder
	// itself and its topic id, may not be durable.
	namesUnsynced, idUnsynced atomic.Bool

	// writer is held through an append.
	writer    sync.Mutex
	producers producer.State
	snapshots []snapshot
	flushDue  bool

	// shape is shared by reads, and held alone while segments are cut or removed.
	shape sync.RWMutex
	// cuts counts truncations. It and folder change only under all the locks above.
	cuts   int64
	folder *segment.Folder

	// view guards what follows, and is never held across I/O.
	view sync.Mutex
	// segments is never empty. It changes only with writer held too, and never in place.
	segments []*segment.Segment
	epochs   epoch.History
	unstable unstable
	topicID  [16]byte
	// These change only under view, and may be read without it.
	start, stable, highWatermark, end, firstBase, size atomic.Int64

	// recoveryPoint is the first offset not known to be durable, and cleanedTo the first not compacted.
	recoveryPoint, cleanedTo atomic.Int64
	claims                   claims
	// lostTail is set while the log is opened.
	lostTail Extent
}

// TopicPartition returns the log's name.
func (l *Log) TopicPartition() TopicPartition { return l.tp }

// TopicID returns the topic's id, or zero if the log has not been given one.
func (l *Log) TopicID() [16]byte {
	l.view.Lock()
	defer l.view.Unlock()
	return l.topicID
}

// Size returns the bytes of batches on disk.
func (l *Log) Size() int64 { return l.size.Load() }

// StartOffset returns the first readable offset.
func (l *Log) StartOffset() int64 { return l.start.Load() }

// EndOffset returns the offset that the next record will get.
func (l *Log) EndOffset() int64 { return l.end.Load() }

// HighWatermark returns the first offset not known to be replicated.
func (l *Log) HighWatermark() int64 { return l.highWatermark.Load() }

// LastStableOffset returns the first offset that a read_committed consumer may not see yet.
func (l *Log) LastStableOffset() int64 { return l.stable.Load() }

// Watermarks returns the high watermark and the last stable offset of one moment.
func (l *Log) Watermarks() (highWatermark, lastStable int64) {
	l.view.Lock()
	defer l.view.Unlock()
	return l.highWatermark.Load(), l.stable.Load()
}

// SetHighWatermark moves the high watermark, within the log's bounds. It does no I/O.
func (l *Log) SetHighWatermark(offset int64) {
	l.view.Lock()
	defer l.view.Unlock()
	l.settle(offset)
}

// settle sets the high watermark and derives the last stable offset. The caller holds view.
func (l *Log) settle(highWatermark int64) {
	start := l.start.Load()
	highWatermark = max(start, min(highWatermark, l.end.Load()))
	stable := max(start, l.unstable.first(highWatermark))
	if stable < l.stable.Load() {
		l.stable.Store(stable)
	}
	l.highWatermark.Store(highWatermark)
	l.stable.Store(stable)
}

// AssignEpoch records that a leader epoch begins at an offset. The record
// reaches the disk in the background; recovery rebuilds it from the batches.
func (l *Log) AssignEpoch(epoch int32, startOffset int64) error {
	if err := l.usable(); err != nil {
		return err
	}
	l.view.Lock()
	defer l.view.Unlock()
	l.epochs.Assign(epoch, max(startOffset, 0))
	return nil
}

// LatestEpoch returns the newest leader epoch, or -1.
func (l *Log) LatestEpoch() int32 {
	l.view.Lock()
	defer l.view.Unlock()
	return l.epochs.Latest()
}

// EpochForOffset returns the leader epoch in which an offset was written, or -1.
func (l *Log) EpochForOffset(offset int64) int32 {
	l.view.Lock()
	defer l.view.Unlock()
	return l.epochs.At(offset)
}

// EndOffsetForEpoch returns the newest known epoch not above the given one and
// where it ends, or -1, -1.
func (l *Log) EndOffsetForEpoch(epoch int32) (foundEpoch int32, endOffset int64) {
	l.view.Lock()
	defer l.view.Unlock()
	return l.epochs.End(epoch, l.end.Load())
}

// reconfigure takes the topic's current settings.
func (l *Log) reconfigure() {
	l.writer.Lock()
	defer l.writer.Unlock()
	config := l.env.configFor(l.tp.Topic)
	l.config.Store(&config)
	l.folder.IndexInterval.Store(config.IndexIntervalBytes)
	if config.FlushMs != math.MaxInt64 && l.end.Load() > l.recoveryPoint.Load() {
		l.env.flushes.add(flushTask{l, true}, addMs(l.env.nowMs(), config.FlushMs))
	}
}

// active returns the last segment. The caller holds writer or view.
func (l *Log) active() *segment.Segment { return l.segments[len(l.segments)-1] }

func (l *Log) currentSegments() []*segment.Segment {
	l.view.Lock()
	defer l.view.Unlock()
	return l.segments
}

// setSegments installs a new list. The caller holds writer and view.
func (l *Log) setSegments(segments []*segment.Segment) {
	var size int64
	for _, s := range segments {
		size += s.Size()
	}
	l.segments = segments
	l.size.Store(size)
	l.firstBase.Store(segments[0].Base)
}

// segmentFor returns the index of the last segment that begins at or below offset, or 0.
func segmentFor(segments []*segment.Segment, offset int64) int {
	return max(0, sort.Search(len(segments), func(i int) bool { return segments[i].Base > offset })-1)
}

// exclusively runs do with appends and reads shut out. The caller holds upkeep.
func (l *Log) exclusively(do func() error) error {
	l.writer.Lock()
	defer l.writer.Unlock()
	l.shape.Lock()
	defer l.shape.Unlock()
	// A fatal error must close the dir before anyone can see what it left.
	return l.failure(do())
}

// maintain runs do under upkeep, if the log is usable.
func (l *Log) maintain(do func() error) error {
	l.upkeep.Lock()
	defer l.upkeep.Unlock()
	if err := l.usable(); err != nil {
		return err
	}
	return l.failure(do())
}

func (l *Log) usable() error {
	if err := l.home.Load().unusable(); err != nil {
		return err
	}
	if l.closed.Load() {
		return fmt.Errorf("%w: %s", ErrClosed, l.tp)
	}
	return nil
}

// failure turns an error from the files into one of this package's, and takes
// the dir offline if the disk is at fault.
func (l *Log) failure(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrStorage), errors.Is(err, ErrClosed), errors.Is(err, ErrOffsetOutOfRange), errors.Is(err, vfs.ErrSend):
		return err
	case errors.Is(err, ErrCorruptBatch), errors.Is(err, errOvertaken):
		return err
	case errors.Is(err, ErrInvalidRecord), errors.Is(err, ErrBatchTooLarge), errors.Is(err, ErrUnsupportedCompression):
		return fmt.Errorf("%w in %s: %s", ErrCorruptBatch, l.tp, err.Error())
	case errors.Is(err, vfs.ErrRetired), errors.Is(err, segment.ErrTruncated):
		if unusable := l.usable(); unusable != nil {
			return unusable
		}
		return fmt.Errorf("%w: %s: %w", ErrClosed, l.tp, err)
	}
	return l.home.Load().failure(err)
}

// shut refuses further use and closes the files. The caller holds upkeep.
func (l *Log) shut() {
	l.writer.Lock()
	defer l.writer.Unlock()
	l.shape.Lock()
	defer l.shape.Unlock()
	l.closed.Store(true)
	for _, s := range l.segments {
		s.Retire()
	}
}

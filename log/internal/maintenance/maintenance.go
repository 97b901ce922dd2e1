// Package maintenance is the boundary between a log and the jobs that work on its segments:
// retention, cleaning, moves between dirs, scrubbing and repair.
//
// A job never takes one of the log's locks. It takes a View, does its slow I/O while appends
// and reads go on, and then commits inside Log.Maintain, after checking that the View is not stale:
//
//	view := log.View()
//	// Read view.Segments, and write new files beside them.
//	err := log.Maintain(func(e Editor) error {
//		if view.Stale(e.View()) {
//			return ErrLogChanged
//		}
//		return e.Swap(old, rewrite)
//	})
//
// A Log is safe for concurrent use. An Editor is valid only during the call that it is passed to.
package maintenance

import (
	"errors"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/epoch"
	"github.com/klamm/klamm/log/internal/logdir"
	"github.com/klamm/klamm/log/internal/manifest"
	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/snapshot"
)

// ErrLogChanged means that the log changed during a job, which must start again.
var ErrLogChanged = errors.New("the log changed meanwhile")

// View is a log's segments and offsets at one moment.
type View struct {
	Segments segment.List
	Folder   *segment.Folder
	// Generation increases with each truncation and repair.
	Generation int64
	Closed     bool

	Start, LastStable, HighWatermark, End, Size int64
}

// Stale reports whether the log was closed, truncated, repaired or moved between v and now.
func (v View) Stale(now View) bool {
	return now.Closed || now.Generation != v.Generation || now.Folder != v.Folder
}

// State is what a job may read of a log. None of these methods waits for I/O.
type State interface {
	logdir.Replica
	Dir() *logdir.Dir
	// Manifest's saved content may be used only inside Maintain, and its atomic fields at any time.
	Manifest() *manifest.File
	SegmentList() segment.List
	StartOffset() int64
	HighWatermark() int64
	EndOffset() int64
	TopicID() [16]byte
	Epochs() []checkpoint.Epoch
	EpochForOffset(offset int64) int32
	// Compacted reports whether a gap between batches may come from compaction, here or on a leader.
	Compacted() bool
	FileDeleteDelayMs() int64
	// Usable fails if the log is closed, or its dir is offline or stalled.
	Usable() error
	// HandleError converts an error for the log's callers, and takes the dir offline if the disk is at fault.
	HandleError(error) error
}

// Log is a log as a job sees it.
type Log interface {
	State
	View() View
	// WithView keeps the segments from being truncated or removed while read runs.
	WithView(read func(View) error) error
	// Maintain runs edit if the log is usable, excluding other edits and flushes. Appends and reads go on.
	Maintain(edit func(Editor) error) error
	// WithRewriteLock admits one compaction or repair at a time. It must not be called inside another method.
	WithRewriteLock(job func() error) error
	// Abandon removes the files of a Rewrite that will not be swapped in. What it cannot remove, the next start does.
	Abandon(*Rewrite)
	Flush() error
	// RollIf begins a new segment if due says so. No append runs between the two.
	RollIf(due func(segment.List) (bool, error)) error
	LiveProducers() []producer.Producer
	// Snapshots returns the producer snapshots and the segments of one moment.
	Snapshots() (snapshot.List, segment.List)
}

// Editor changes a log inside Log.Maintain.
type Editor interface {
	State
	View() View
	RollIf(due func(segment.List) (bool, error)) error
	// UnsyncedFrom returns an offset in the first segment that may not be durable.
	UnsyncedFrom() int64
	// FlushSealed makes every segment but the active one durable.
	FlushSealed() error
	SaveManifest() error
	AdvanceStartOffset(offset int64) error
	// DeleteOldest deletes the first n segments, which must leave one. The files stay for delayMs.
	DeleteOldest(n int, delayMs int64, reason string) error
	// Swap replaces consecutive segments with a finished Rewrite.
	Swap(old segment.List, with *Rewrite) error
	// InvalidateViews makes every View taken so far stale.
	InvalidateViews() error
	// ReplayProducers durably rebuilds the producer state, and the transaction indexes of the segments after base.
	ReplayProducers(base int64) error
	// ReplaceEpochs durably replaces the leader epochs that begin below end.
	ReplaceEpochs(rebuilt epoch.History, end int64) error
	// Relocate runs do with appends and reads blocked.
	Relocate(do func(Relocator) error) error
}

// Relocator points a log at another dir, inside Editor.Relocate.
type Relocator interface {
	SetDir(*logdir.Dir)
	SetSegments(*segment.Folder, segment.List)
}

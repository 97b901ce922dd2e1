package segment

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/log/internal/vfs"
)

// The kinds of file that are named after an offset.
const (
	LogSuffix       = ".log"
	IndexSuffix     = ".index"
	TimeIndexSuffix = ".timeindex"
	TxnIndexSuffix  = ".txnindex"
	SnapshotSuffix  = ".snapshot"
)

// The other files of a partition that Kafka reads.
const (
	EpochFile   = "leader-epoch-checkpoint"
	TopicIDFile = "partition.metadata"
)

// The stages that files named after an offset pass through, added to their names.
const (
	Cleaned = ".cleaned"
	Swap    = ".swap"
	Deleted = ".deleted"
)

// ManifestName is the manifest's file. It ends in .deleted so that Kafka, or an older klamm, removes it
// on opening the log. A broker that does not maintain the manifest thus never leaves a stale one behind.
const ManifestName = "09223372036854775807.klamm" + Deleted

const offsetDigits = 20

// Folder is a partition's folder, and what its segments share.
type Folder struct {
	Path   string
	Pool   *vfs.Pool
	Logger *zerolog.Logger
	// OnFault, if not nil, is told that a segment has Faults. It is called under the segment's lock.
	OnFault func()
	// IndexInterval is index.interval.bytes.
	IndexInterval atomic.Int64
	// Batch, if set while the log is being closed, takes over the syncs of all but the .log files.
	Batch *vfs.Batch

	namesUnsynced atomic.Bool
}

// File returns the path of the file with that offset and suffix.
func (f *Folder) File(offset int64, suffix string) string {
	return fmt.Sprintf("%s/%0*d%s", f.Path, offsetDigits, offset, suffix)
}

// SplitName is the inverse of Folder.File for a file's name.
func SplitName(name string) (offset int64, suffix string, ok bool) {
	if len(name) <= offsetDigits || name[offsetDigits] != '.' {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:offsetDigits], 10, 63)
	return int64(n), name[offsetDigits:], err == nil
}

// Files holds the sizes of a segment's files, -1 for a missing one.
type Files struct {
	Base                            int64
	Log, Index, TimeIndex, TxnIndex int64
	// Modified is when the .log file was last written, in Unix milliseconds.
	Modified int64
}

// Suffixes lists the files that exist, the .log first.
func (f Files) Suffixes() []string {
	var suffixes []string
	for i, size := range [...]int64{f.Log, f.Index, f.TimeIndex, f.TxnIndex} {
		if size >= 0 {
			suffixes = append(suffixes, [...]string{LogSuffix, IndexSuffix, TimeIndexSuffix, TxnIndexSuffix}[i])
		}
	}
	return suffixes
}

// Writer returns the FS with which to write and sync the files that a flush saves.
func (f *Folder) Writer() vfs.FS {
	if f.Batch != nil {
		return f.Batch
	}
	return f.Pool
}

// Named returns the path of a file in the folder.
func (f *Folder) Named(name string) string { return filepath.Join(f.Path, name) }

// MarkDirUnsynced records that a file is being created, renamed or removed.
func (f *Folder) MarkDirUnsynced() { f.namesUnsynced.Store(true) }

// SyncDir makes the folder's entries durable, if MarkDirUnsynced was called since the last sync.
func (f *Folder) SyncDir() error {
	if !f.namesUnsynced.Swap(false) {
		return nil
	}
	err := f.Writer().SyncDir(f.Path)
	if err != nil {
		f.MarkDirUnsynced()
	}
	return err
}

// Inherit takes over the settings and state of the folder that this one replaces.
func (f *Folder) Inherit(old *Folder) {
	f.OnFault = old.OnFault
	f.IndexInterval.Store(old.IndexInterval.Load())
	f.namesUnsynced.Store(old.namesUnsynced.Load())
}

// RemoveSegments durably deletes segments, newest first so that a crash leaves a prefix of the log.
func (f *Folder) RemoveSegments(segments List) error {
	for _, s := range slices.Backward(segments) {
		if err := s.Delete(f.Pool.Remove); err != nil {
			return err
		}
	}
	return f.SyncDir()
}

// Delete retires the segment and calls remove for each of its files, the .log first.
func (s *Segment) Delete(remove func(path string) error) error {
	s.Retire()
	s.folder.MarkDirUnsynced()
	for _, suffix := range s.Files().Suffixes() {
		if err := remove(s.folder.File(s.Base, suffix)); err != nil {
			return err
		}
	}
	return nil
}

// InTransition reports whether a file is a .cleaned, .swap or .deleted one, other than the manifest.
func InTransition(name string) bool {
	_, suffix, ok := SplitName(name)
	stage := filepath.Ext(suffix)
	return ok && name != ManifestName && (stage == Cleaned || stage == Swap || stage == Deleted)
}

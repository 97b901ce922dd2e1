package manifest

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// File keeps one log's manifest on disk, and the offsets that only the manifest records.
type File struct {
	// Deleted, Cleaned and purged are the current values of the Offsets with those names.
	Deleted, Cleaned atomic.Int64
	purged           atomic.Int64
	// HasFaults is set while a segment may have faults, and Dirty while the file may be out of date.
	HasFaults, Dirty atomic.Bool
	// Loaded says that Load found a manifest.
	Loaded bool

	saved Manifest
}

// Purged returns the current value of Offsets.Purged.
func (f *File) Purged() int64 { return f.purged.Load() }

// RaiseCompactedBelow records that a cleaner, here or on another replica, may have dropped tombstones and markers below an offset.
func (f *File) RaiseCompactedBelow(below int64) {
	for known := f.purged.Load(); known < below && !f.purged.CompareAndSwap(known, below); {
		known = f.purged.Load()
	}
}

// ResetPurged follows the emptying of the log.
func (f *File) ResetPurged() { f.purged.Store(0) }

// EverCompacted reports whether a cleaner, here or on a leader, is known to have worked on the log.
func (f *File) EverCompacted() bool { return f.Cleaned.Load() > 0 || f.purged.Load() > 0 }

// Load reads the manifest and takes the offsets from it. A damaged one is removed, and counts as not found.
func (f *File) Load(folder *segment.Folder) (saved Manifest, found bool, err error) {
	path := folder.Named(segment.ManifestName)
	content, err := vfs.ReadFile(folder.Pool, path)
	if vfs.IsMissing(err) {
		return saved, false, nil
	} else if err != nil {
		return saved, false, err
	}
	if f.saved, err = Decode(content); err != nil {
		folder.Logger.Warn().Str("file", path).Msg("a log's manifest is damaged; rebuilding it from the files")
		return saved, false, folder.Pool.Remove(path)
	}
	f.Cleaned.Store(f.saved.Cleaned)
	f.Deleted.Store(f.saved.Deleted)
	f.purged.Store(f.saved.Purged)
	f.Loaded = true
	return f.saved, true, nil
}

// Save writes an entry for each segment that has one, making new ones for those that end at or below durableTo.
// With segment.Unsealed that includes the active one. The caller clears Dirty before it reads the arguments.
func (f *File) Save(folder *segment.Folder, topicID [16]byte, start int64, segments segment.List, durableTo int64) error {
	next := Manifest{TopicID: topicID, Offsets: Offsets{Start: start, Deleted: f.Deleted.Load(), Cleaned: f.Cleaned.Load(), Purged: f.purged.Load()}}
	for i, s := range segments {
		entry, known, err := s.ManifestEntry(segments.Limit(i, segment.Unsealed) <= durableTo)
		if err != nil {
			return err
		}
		if known {
			next.Entries = append(next.Entries, entry)
		}
	}
	if next.Empty() && f.saved.Empty() {
		return nil
	}
	return f.write(folder, next)
}

// write removes the file if the disk has no room for the new one, since a missing manifest is never wrong.
func (f *File) write(folder *segment.Folder, next Manifest) error {
	if next.Equal(f.saved) {
		return nil
	}
	path := folder.Named(segment.ManifestName)
	err := vfs.ReplaceFile(folder.Writer(), path, next.Encode())
	if err != nil {
		f.Dirty.Store(true)
	}
	if vfs.IsFull(err) {
		next, err = Manifest{}, errors.Join(folder.Pool.Remove(path), folder.Pool.SyncDir(folder.Path))
	}
	if err == nil {
		f.saved = next
	}
	return err
}

// BeforeTruncation durably removes the entries from the segment at base on, and caps the offsets.
func (f *File) BeforeTruncation(folder *segment.Folder, base, offset int64) error {
	next := f.saved.Without(base, math.MaxInt64)
	next.Start, next.Cleaned = min(next.Start, offset), min(next.Cleaned, base)
	f.Deleted.Store(min(f.Deleted.Load(), offset))
	next.Deleted = min(next.Deleted, offset)
	f.Dirty.Store(true)
	return f.write(folder, next)
}

// BeforeRetention durably removes the entries below a new start offset.
func (f *File) BeforeRetention(folder *segment.Folder, topicID [16]byte, start int64) error {
	next := f.saved.Without(0, start)
	next.TopicID, next.Start, next.Deleted = topicID, max(next.Start, start), max(next.Deleted, start)
	return f.write(folder, next)
}

// BeforeCompaction durably removes the entries of the segments in [from, to).
func (f *File) BeforeCompaction(folder *segment.Folder, topicID [16]byte, from, to, purged int64) error {
	f.RaiseCompactedBelow(purged)
	next := f.saved.Without(from, to)
	next.TopicID, next.Purged = topicID, f.purged.Load()
	return f.write(folder, next)
}

// MissingSegments returns the bases of the segments that have an entry but no .log file.
// In a compacted log it leaves out those that follow a segment whose size has changed, since they were merged into it.
func (f *File) MissingSegments(found []segment.Files, compacted bool) (bases []int64) {
	merged := false
	for _, entry := range f.saved.Entries {
		i, exists := slices.BinarySearchFunc(found, entry.Base, func(f segment.Files, base int64) int { return cmp.Compare(f.Base, base) })
		if exists {
			merged = found[i].Log != entry.Size && compacted
		} else if !merged {
			bases = append(bases, entry.Base)
		}
	}
	return bases
}

// Entry returns the saved entry of the segment at base.
func (f *File) Entry(base int64) (entry segment.ManifestEntry, exists bool) {
	i, exists := slices.BinarySearchFunc(f.saved.Entries, base, func(e segment.ManifestEntry, base int64) int { return cmp.Compare(e.Base, base) })
	if exists {
		entry = f.saved.Entries[i]
	}
	return entry, exists
}

// CheckAborts compares a sealed segment's transaction index with its entry, and marks the segment if they differ.
func (f *File) CheckAborts(folder *segment.Folder, s *segment.Segment) error {
	if entry, _ := f.Entry(s.Base); !entry.Sealed || s.Faults()&segment.BadAborts != 0 {
		return nil
	}
	matches, err := s.AbortsMatchManifest()
	if err == nil && !matches {
		folder.Logger.Error().Str("file", folder.File(s.Base, segment.TxnIndexSuffix)).Msg("a transaction index is not the one that was written")
		s.AddFaults(segment.BadAborts)
	}
	return err
}

// ChangeTopic gives the manifest of a closed log another topic id, and raises the offsets that it may not have been saved with.
func ChangeTopic(folder *segment.Folder, topicID [16]byte, start, deleted int64) error {
	var f File
	next, _, err := f.Load(folder)
	if err != nil {
		return err
	}
	next.TopicID, next.Start, next.Deleted = topicID, max(next.Start, start), max(next.Deleted, deleted)
	if next.Empty() && !f.Loaded {
		return nil
	}
	return f.write(folder, next)
}

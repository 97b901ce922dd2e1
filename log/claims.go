package log

import (
	"cmp"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klamm/klamm/log/internal/manifest"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// claims keeps one log's manifest. Its methods need the log's upkeep.
type claims struct {
	log   *Log
	saved manifest.Manifest
	// deleted and purged are as in manifest.Offsets.
	deleted, purged atomic.Int64
	// faulty is set while a segment may have faults, and unsaved while the manifest may lag.
	faulty, unsaved atomic.Bool
	// rewriting admits one compaction or repair at a time. It is taken before any lock of the log.
	rewriting sync.Mutex
}

func (c *claims) path() string { return filepath.Join(c.log.folder.Path, segment.ManifestName) }

func (c *claims) noteFault() {
	c.unsaved.Store(true)
	if !c.faulty.Swap(true) && c.log.env.onDamage != nil {
		c.log.env.onDamage()
	}
}

// load reports whether there is a manifest.
func (c *claims) load() (found bool, err error) {
	content, err := vfs.ReadFile(c.log.env.files, c.path())
	if vfs.IsMissing(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if c.saved, err = manifest.Decode(content); err != nil {
		c.log.env.logger.Warn().Str("file", c.path()).Msg("a log's manifest is damaged; making it anew from the files")
		return false, c.log.env.files.Remove(c.path())
	}
	return true, nil
}

// save claims the sealed segments that are synced, and with all the active one too.
func (c *claims) save(all bool) error {
	l := c.log
	c.unsaved.Store(false)
	next := manifest.Manifest{TopicID: l.TopicID(), Offsets: manifest.Offsets{
		Start: l.start.Load(), Deleted: c.deleted.Load(), Cleaned: l.cleanedTo.Load(), Purged: c.purged.Load(),
	}}
	segments := l.currentSegments()
	for i, s := range segments {
		claim, known, err := s.Claim(all || i+1 < len(segments) && segments[i+1].Base <= l.unsyncedFrom)
		if err != nil {
			return err
		}
		if known {
			next.Claims = append(next.Claims, claim)
		}
	}
	if next.Empty() && c.saved.Empty() {
		return nil
	}
	return c.write(next)
}

// write removes the manifest if the disk has no room for the next, since none is always true.
func (c *claims) write(next manifest.Manifest) error {
	if next.Equal(c.saved) {
		return nil
	}
	files := c.log.env.files
	err := vfs.ReplaceFile(files, c.path(), next.Encode())
	if err != nil {
		c.unsaved.Store(true)
	}
	if vfs.IsFull(err) {
		next, err = manifest.Manifest{}, errors.Join(files.Remove(c.path()), files.SyncDir(c.log.folder.Path))
	}
	if err == nil {
		c.saved = next
	}
	return err
}

// beforeCut withdraws what a truncation to an offset, in the segment at base, makes untrue.
func (c *claims) beforeCut(base, offset int64) error {
	next := c.saved.Without(base, math.MaxInt64)
	next.Start, next.Cleaned = min(next.Start, offset), min(next.Cleaned, base)
	c.deleted.Store(min(c.deleted.Load(), offset))
	next.Deleted = min(next.Deleted, offset)
	c.unsaved.Store(true)
	return c.write(next)
}

// beforeRetention withdraws the claims below a new start offset.
func (c *claims) beforeRetention(start int64) error {
	next := c.saved.Without(0, start)
	next.TopicID, next.Start, next.Deleted = c.log.TopicID(), max(next.Start, start), max(next.Deleted, start)
	return c.write(next)
}

// beforeCompaction withdraws the claims on the segments in [from, to).
func (c *claims) beforeCompaction(from, to, purged int64) error {
	c.notePurged(purged)
	next := c.saved.Without(from, to)
	next.TopicID, next.Purged = c.log.TopicID(), c.purged.Load()
	return c.write(next)
}

// compacted reports whether gaps between the log's batches may be the cleaner's, here or on a leader.
func (c *claims) compacted() bool {
	return c.log.config.Load().Compact || c.log.cleanedTo.Load() > 0 || c.purged.Load() > 0
}

// notePurged says that a cleaner, here or on another replica, may have dropped tombstones and markers below an offset. It needs no lock.
func (c *claims) notePurged(below int64) {
	for known := c.purged.Load(); known < below && !c.purged.CompareAndSwap(known, below); {
		known = c.purged.Load()
	}
}

// vanished returns the claimed segments that have no .log file. One that a compacted predecessor has grown over is none.
func (c *claims) vanished(found []segment.Files) (bases []int64) {
	absorbed := false
	for _, claim := range c.saved.Claims {
		i, exists := slices.BinarySearchFunc(found, claim.Base, func(f segment.Files, base int64) int { return cmp.Compare(f.Base, base) })
		if exists {
			absorbed = found[i].Log != claim.Size && c.compacted()
		} else if !absorbed {
			bases = append(bases, claim.Base)
		}
	}
	return bases
}

func (c *claims) on(base int64) (claim segment.Claim, exists bool) {
	i, exists := slices.BinarySearchFunc(c.saved.Claims, base, func(c segment.Claim, base int64) int { return cmp.Compare(c.Base, base) })
	if exists {
		claim = c.saved.Claims[i]
	}
	return claim, exists
}

// DeletedBefore returns the offset below which records are known to have gone by retention or DeleteRecords.
// It is below the start offset if only the files that were found say where the log starts.
func (l *Log) DeletedBefore() int64 { return l.claims.deleted.Load() }

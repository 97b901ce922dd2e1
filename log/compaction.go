package log

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/compact"
	"github.com/klamm/klamm/log/internal/index"
	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// errOvertaken means that a log changed under background work, which must begin again.
var errOvertaken = errors.New("the log changed meanwhile")

// compaction is one pass over a log. It reads without the log's locks, and
// checks that the log is as it was before it swaps a result in.
type compaction struct {
	log    *Log
	config *Config
	folder *segment.Folder
	cuts   int64
	// segments is those that may be compacted, and the one after them, which begins at end.
	segments   []*segment.Segment
	dirty, end int64
	ratio      float64
	// hold means that a replica may not have the tombstones and markers yet.
	hold bool

	pass *compact.Pass
	pace pacer
}

// overtaken reports whether the log was closed, cut, moved, shortened or found damaged since the plan.
func (c *compaction) overtaken() bool {
	l := c.log
	l.shape.RLock()
	defer l.shape.RUnlock()
	return l.closed.Load() || l.claims.faulty.Load() || l.cuts != c.cuts || l.folder != c.folder || l.firstBase.Load() != c.segments[0].Base
}

func (c *compaction) run(bufferBytes int64) error {
	l := c.log
	l.claims.rewriting.Lock()
	defer l.claims.rewriting.Unlock()
	// Recovery must never scan a compacted segment as if it were unflushed, nor
	// lose a marker in the active segment that the pass has acted on.
	if err := l.Flush(); err != nil {
		return err
	}
	if err := l.home.Load().checkpoint(recoveryPoints); err != nil {
		return err
	}
	c.pass = compact.NewPass(c.dirty, bufferBytes)
	defer func() { c.pass.Keys = nil }()
	c.pass.Now, c.pass.Levels, c.pass.Producers = l.env.nowMs(), c.config.levels(), map[int64]producer.Producer{}
	c.pass.Horizon, c.pass.Hold = addMs(c.pass.Now, c.config.DeleteRetentionMs), c.hold
	l.writer.Lock()
	for _, p := range l.producers.All() {
		c.pass.Producers[p.ID] = p
	}
	l.writer.Unlock()
	if err := c.mapKeys(); err != nil {
		return err
	}
	// Oldest first, so a tombstone never goes before the records it deletes.
	for first := 0; first < len(c.segments)-1 && c.segments[first].Base < c.pass.End; {
		end := c.groupEnd(first)
		if err := c.rewrite(first, end); err != nil {
			return err
		}
		first = end
	}
	return l.maintain(func() error {
		if c.overtaken() {
			return errOvertaken
		}
		l.cleanedTo.Store(c.pass.End)
		if err := l.claims.save(false); err != nil {
			return err
		}
		return l.home.Load().checkpoint(cleanedOffsets)
	})
}

// walk visits the batches of segment i from an offset on.
func (c *compaction) walk(i int, from int64, visit func(*batch.Header, []byte) (bool, error)) error {
	s, all := c.segments[i], c.log.currentSegments()
	c.pass.Aborted = map[int64][]compact.Extent{}
	err := visitAborts(all[segmentFor(all, s.Base):], s.Base, c.segments[i+1].Base, func(e index.Abort) {
		c.pass.Aborted[e.ProducerID] = append(c.pass.Aborted[e.ProducerID], compact.Extent{First: e.FirstOffset, Marker: e.MarkerOffset})
	})
	if err != nil {
		return err
	}
	return s.Walk(from, func(cursor *segment.Cursor) (bool, error) {
		if c.log.claims.faulty.Load() { // a repair is waiting
			return false, errOvertaken
		}
		b, err := cursor.Bytes()
		if err == nil {
			err = c.pace.spend(len(b))
		}
		if err != nil {
			return false, err
		}
		return visit(&cursor.Header, b)
	})
}

func (c *compaction) mapKeys() error {
	room := true
	for i := segmentFor(c.segments, c.dirty); i < len(c.segments)-1; i++ {
		err := c.walk(i, c.dirty, func(h *batch.Header, b []byte) (_ bool, err error) {
			room, err = c.pass.Map(h, b)
			return room, err
		})
		if err != nil || !room {
			return err
		}
	}
	c.pass.End = c.end
	return nil
}

// groupEnd returns the end of the run of segments from first that fits in one.
func (c *compaction) groupEnd(first int) int {
	total := c.segments[first].Files()
	end := first + 1
	for ; end < len(c.segments)-1 && c.segments[end].Base < c.pass.End; end++ {
		files := c.segments[end].Files()
		total.Log, total.Index, total.TimeIndex = total.Log+files.Log, total.Index+files.Index, total.TimeIndex+files.TimeIndex
		if total.Log > c.config.SegmentBytes || max(total.Index, total.TimeIndex) > c.config.SegmentIndexBytes ||
			c.segments[end+1].Base-1-total.Base > math.MaxInt32 {
			break
		}
	}
	return end
}

// rewrite replaces the segments [first, end) with one that holds what the pass keeps.
func (c *compaction) rewrite(first, end int) (err error) {
	l, old := c.log, c.segments[first:end]
	var output *segment.Segment
	err = l.maintain(func() (err error) {
		if c.overtaken() {
			return errOvertaken
		}
		output, err = c.folder.Create(old[0].Base, segment.Cleaned, 0)
		return err
	})
	if err != nil {
		return err
	}
	defer func() {
		if output.Retire(); err != nil {
			abandonRewrite(l, c.folder, output)
		}
	}()
	changed, err := c.filter(first, end, output)
	if err != nil {
		return err
	}
	if !changed && len(old) == 1 {
		abandonRewrite(l, c.folder, output)
		return nil
	}
	files, err := finishRewrite(l, c.folder, output, c.segments[end].Base, old[len(old)-1].Files().Modified)
	if err != nil {
		return err
	}
	return l.maintain(func() error {
		if c.overtaken() {
			return errOvertaken
		}
		if err := l.claims.beforeCompaction(files.Base, c.segments[end].Base, c.pass.Purged); err != nil {
			return err
		}
		return vfs.Fatal(l.swap(old, output, files, c.segments[end].Base))
	})
}

// finishRewrite makes a .cleaned segment durable. Retention falls back on the time modified for records that have none.
func finishRewrite(l *Log, folder *segment.Folder, output *segment.Segment, limit, modified int64) (segment.Files, error) {
	output.Seal(limit)
	err := output.WriteIndexes()
	if err == nil {
		err = output.Sync(true)
	}
	if err == nil {
		_, _, err = output.Claim(true)
	}
	if err == nil {
		err = l.env.files.SetModTime(folder.File(output.Base, segment.LogSuffix+segment.Cleaned), time.UnixMilli(modified))
	}
	files := output.Files()
	files.Modified = modified
	return files, err
}

// abandonRewrite removes an unused result. What it cannot remove, the next start does.
func abandonRewrite(l *Log, folder *segment.Folder, output *segment.Segment) {
	l.upkeep.Lock()
	defer l.upkeep.Unlock()
	// In a failed dir the files may be half swapped, and then they mark the swap as incomplete.
	if l.home.Load().failed() != nil {
		return
	}
	for _, suffix := range output.Files().Suffixes() {
		_ = l.failure(l.env.files.Remove(folder.File(output.Base, suffix+segment.Cleaned)))
	}
}

const compactionWriteBytes = 256 << 10

// filter writes what the pass keeps of the segments [first, end) to output.
func (c *compaction) filter(first, end int, output *segment.Segment) (changed bool, err error) {
	var pending []byte
	write := func() error {
		if len(pending) == 0 {
			return nil
		}
		err := errors.Join(output.Append(pending, 0), c.pace.spend(len(pending)))
		pending = pending[:0]
		return err
	}
	var placeholder []byte // For the latest batch, if it was dropped.
	for i := first; i < end; i++ {
		aborts := map[int64]index.Abort{}
		if _, err := c.segments[i].Aborts(0, math.MaxInt64, func(e index.Abort) { aborts[e.MarkerOffset] = e }); err != nil {
			return false, err
		}
		err := c.walk(i, c.segments[i].Base, func(h *batch.Header, b []byte) (bool, error) {
			kept, needed, err := c.pass.Filter(h, b)
			if err != nil {
				return false, err
			}
			if entry, isAbort := aborts[h.LastOffset]; isAbort && needed {
				output.AddAbort(entry)
			} else if isAbort {
				c.pass.Purged = max(c.pass.Purged, h.LastOffset+1)
			}
			changed = changed || placeholder != nil
			if placeholder = nil; kept == nil {
				placeholder = compact.Placeholder(h)
			}
			changed = changed || !slices.Equal(b, kept) && !slices.Equal(b, placeholder)
			if pending = append(pending, kept...); len(pending) >= compactionWriteBytes {
				err = write()
			}
			return true, err
		})
		if err != nil {
			return false, err
		}
	}
	// The last batch stays as a header. It carries readers to the next segment,
	// and tells recovery which segments this one replaces.
	pending = append(pending, placeholder...)
	return changed, write()
}

// swap puts a finished .cleaned segment in the place of old ones, by the steps
// that Kafka's recovery expects. The caller holds upkeep.
func (l *Log) swap(old []*segment.Segment, output *segment.Segment, files segment.Files, limit int64) error {
	claim, _, err := output.Claim(true)
	if err != nil {
		return err
	}
	fresh := l.folder.Open(files, limit)
	fresh.Adopt(claim, false)
	rename := func(from, to string) error {
		for _, suffix := range files.Suffixes() {
			if err := l.env.files.Rename(l.folder.File(files.Base, suffix+from), l.folder.File(files.Base, suffix+to)); err != nil {
				return err
			}
		}
		return nil
	}
	// Once this is durable, a crash finishes the swap instead of undoing it.
	if err := rename(segment.Cleaned, segment.Swap); err != nil {
		return err
	}
	if err := l.env.files.SyncDir(l.folder.Path); err != nil {
		return err
	}
	delayMs := max(l.config.Load().FileDeleteDelayMs, 1) // Unlinking is slow, and appends are waiting.
	err = l.exclusively(func() error {
		for _, s := range old {
			if err := l.discard(s, delayMs); err != nil {
				return vfs.Fatal(err)
			}
		}
		if err := rename(segment.Swap, ""); err != nil {
			return vfs.Fatal(err)
		}
		first := segmentFor(l.segments, files.Base)
		l.view.Lock()
		l.setSegments(slices.Concat(l.segments[:first], []*segment.Segment{fresh}, l.segments[first+len(old):]))
		l.view.Unlock()
		return vfs.Fatal(l.dropSnapshots(func(at int64) bool { return at > files.Base && at < limit }))
	})
	if err == nil {
		err = l.syncNames()
	}
	if err != nil {
		return err
	}
	return l.claims.save(false)
}

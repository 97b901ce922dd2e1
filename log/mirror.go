package log

import (
	"errors"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// segmentCopy is how much of one segment a move has copied.
type segmentCopy struct {
	source *segment.Segment
	files  segment.Files
	// final means that the segment is sealed and its indexes are copied too.
	final bool
}

const mirrorChunk = 1 << 20

// catchUp copies what the log holds now while it stays in use, and returns how many bytes that took.
func (mv *move) catchUp(rate *atomic.Int64) (copied int64, err error) {
	l := mv.log
	var segments []*segment.Segment
	var folder *segment.Folder
	var cuts, flushed, end int64
	if err := mv.pace.ctx.Err(); err != nil {
		return 0, err
	}
	err = l.maintain(func() error {
		err := l.flush(false)
		end, segments, folder, cuts, flushed = l.end.Load(), l.currentSegments(), l.folder, l.cuts, l.unsyncedFrom
		return err
	})
	if err != nil {
		return 0, err
	}
	err = mv.mirror(folder, segments, cuts, flushed, end, func(bytes int) error {
		if perSecond := float64(rate.Load()); perSecond != mv.pace.bytesPerSecond {
			mv.pace = pacer{ctx: mv.pace.ctx, bytesPerSecond: perSecond}
		}
		copied += int64(bytes)
		return mv.pace.spend(bytes)
	})
	if errors.Is(err, vfs.ErrRetired) || vfs.IsMissing(err) || errors.Is(err, io.ErrUnexpectedEOF) || mv.pace.ctx.Err() != nil {
		return copied, err // The source changed, which the next round allows for.
	}
	return copied, l.failure(err)
}

// mirror makes the future folder hold the given segments, with indexes for those below the offset final.
// An error of the destination is already wrapped in ErrStorage.
func (mv *move) mirror(source *segment.Folder, segments []*segment.Segment, cuts, final, end int64, spend func(int) error) error {
	for _, base := range slices.Sorted(maps.Keys(mv.copies)) {
		if c := mv.copies[base]; cuts != mv.cuts || segments[segmentFor(segments, base)] != c.source {
			for _, suffix := range (segment.Files{}).Suffixes() {
				if err := mv.folder.Pool.Remove(mv.folder.File(base, suffix)); err != nil {
					return mv.to.failure(err)
				}
			}
			mv.bytes.Add(-c.files.Log)
			delete(mv.copies, base)
		}
	}
	mv.cuts = cuts
	for _, s := range segments {
		c := mv.copies[s.Base]
		if c == nil {
			if err := vfs.WriteFile(mv.folder.Pool, mv.folder.File(s.Base, segment.LogSuffix), nil, false); err != nil {
				return mv.to.failure(err)
			}
			c = &segmentCopy{source: s, files: segment.Files{Base: s.Base, Index: -1, TimeIndex: -1, TxnIndex: -1}}
			mv.copies[s.Base] = c
		}
		mv.reached.Store(s.Base)
		if err := mv.copyBatches(c, spend); err != nil {
			return err
		}
		if s.Base < final && !c.final {
			if err := mv.copyIndexes(source, c); err != nil {
				return err
			}
		}
	}
	mv.reached.Store(end)
	return nil
}

// destination blames the errors of a file on the dir that it is in.
type destination struct {
	vfs.File
	dir *dir
}

func (d destination) WriteAt(p []byte, position int64) error {
	return d.dir.failure(d.File.WriteAt(p, position))
}

func (mv *move) copyBatches(c *segmentCopy, spend func(int) error) (err error) {
	now := c.source.Files()
	if c.files.Log == now.Log {
		return nil
	}
	path := mv.folder.File(now.Base, segment.LogSuffix)
	f, err := mv.folder.Pool.Open(path)
	if err != nil {
		return mv.to.failure(err)
	}
	defer func() {
		// Whatever the count covers must be durable, even if the round ends early.
		ending := errors.Join(vfs.Fatal(f.Sync()), f.Close(), mv.folder.Pool.SetModTime(path, time.UnixMilli(now.Modified)))
		c.files.Modified, err = now.Modified, errors.Join(err, mv.to.failure(ending))
	}()
	for c.files.Log < now.Log {
		n := min(now.Log-c.files.Log, mirrorChunk)
		if err := c.source.CopyTo(destination{f, mv.to}, c.files.Log, c.files.Log, c.files.Log+n); err != nil {
			return err
		}
		c.files.Log += n
		mv.bytes.Add(n)
		if err := spend(int(n)); err != nil {
			return err
		}
	}
	return nil
}

func (mv *move) copyIndexes(source *segment.Folder, c *segmentCopy) error {
	sizes := map[string]*int64{
		segment.IndexSuffix: &c.files.Index, segment.TimeIndexSuffix: &c.files.TimeIndex, segment.TxnIndexSuffix: &c.files.TxnIndex,
	}
	for _, suffix := range c.source.Files().Suffixes()[1:] {
		content, err := vfs.ReadFile(source.Pool, source.File(c.files.Base, suffix))
		if err != nil {
			return err
		}
		if err := mv.write(filepath.Base(source.File(c.files.Base, suffix)), content); err != nil {
			return err
		}
		*sizes[suffix] = int64(len(content))
	}
	c.final = true
	return nil
}

func (mv *move) write(name string, content []byte) error {
	return mv.to.failure(vfs.WriteFile(mv.folder.Pool, filepath.Join(mv.folder.Path, name), content, true))
}

// complete copies the rest, and the folder's other files. The caller has the log to itself.
func (mv *move) complete() error {
	l := mv.log
	defer func() {
		// If the switch fails, the newest segments may grow again.
		for _, c := range mv.copies {
			c.final = c.final && c.files.Base < l.unsyncedFrom
		}
	}()
	for _, s := range l.segments[segmentFor(l.segments, l.unsyncedFrom):] {
		if err := s.WriteIndexes(); err != nil {
			return err
		}
	}
	if err := mv.mirror(l.folder, l.segments, l.cuts, segment.Unsealed, l.end.Load(), func(int) error { return nil }); err != nil {
		return err
	}
	if err := mv.copyOthers(); err != nil {
		return err
	}
	l.view.Lock()
	epochs := l.epochs.Entries()
	l.view.Unlock()
	if err := mv.write(epochFile, checkpoint.FormatEpochs(epochs)); err != nil {
		return err
	}
	return mv.to.failure(mv.folder.Pool.SyncDir(mv.folder.Path))
}

// copyOthers copies snapshots, the topic id and whatever else is not a segment, replacing those of an earlier attempt.
func (mv *move) copyOthers() error {
	pool, source := mv.folder.Pool, mv.log.folder.Path
	other := func(e vfs.Entry) bool {
		_, suffix, _ := segment.SplitName(e.Name)
		return !e.IsDir && !inTransit(e) && !slices.Contains(segment.Files{}.Suffixes(), suffix) && !strings.HasPrefix(e.Name, epochFile)
	}
	stale, err := pool.List(mv.folder.Path)
	for _, e := range stale {
		if err == nil && other(e) {
			err = pool.Remove(filepath.Join(mv.folder.Path, e.Name))
		}
	}
	if err != nil {
		return mv.to.failure(err)
	}
	entries, err := pool.List(source)
	for _, e := range entries {
		if err == nil && other(e) {
			err = mv.copyFile(filepath.Join(source, e.Name), e)
		}
	}
	return err
}

func (mv *move) copyFile(path string, e vfs.Entry) (err error) {
	src, err := mv.folder.Pool.Open(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, src.Close()) }()
	dst, err := mv.folder.Pool.Create(filepath.Join(mv.folder.Path, e.Name))
	if err != nil {
		return mv.to.failure(err)
	}
	err = vfs.Copy(destination{dst, mv.to}, 0, src, 0, e.Size)
	return errors.Join(err, mv.to.failure(errors.Join(dst.Sync(), dst.Close())))
}

package move

import (
	"context"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/log/internal/background"
	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/logdir"
	"github.com/klamm/klamm/log/internal/maintenance"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// move is one replica's move to another dir.
type move struct {
	log    maintenance.Log
	to     *logdir.Dir
	folder *segment.Folder // The -future folder.
	ctx    context.Context
	cancel context.CancelFunc
	// bytes and reached are the size of the copy and its end offset.
	bytes, reached atomic.Int64

	// copying is held during a round. It is taken before any lock of the log.
	copying    sync.Mutex
	throttler  background.Throttler
	copies     map[int64]*segmentCopy
	generation int64 // Of the view that copies was made from.
}

// segmentCopy is how much of one segment a move has copied.
type segmentCopy struct {
	source *segment.Segment
	files  segment.Files
	// final means that the segment is sealed and its indexes are copied too.
	final bool
}

const copyChunk = 1 << 20

// catchUp copies what the log holds now while it stays in use, and returns how many bytes that took.
func (mv *move) catchUp(rate *atomic.Int64) (copied int64, err error) {
	if err := mv.ctx.Err(); err != nil {
		return 0, err
	}
	var view maintenance.View
	var flushed int64
	err = mv.log.Maintain(func(e maintenance.Editor) error {
		err := e.FlushSealed()
		view, flushed = e.View(), e.UnsyncedFrom()
		return err
	})
	if err != nil {
		return 0, err
	}
	err = mv.copySegments(view, flushed, func(bytes int) error {
		if perSecond := float64(rate.Load()); perSecond != mv.throttler.BytesPerSecond {
			mv.throttler = background.Throttler{BytesPerSecond: perSecond}
		}
		copied += int64(bytes)
		return mv.throttler.Wait(mv.ctx, bytes)
	})
	if errors.Is(err, vfs.ErrRetired) || vfs.IsMissing(err) || errors.Is(err, io.ErrUnexpectedEOF) || mv.ctx.Err() != nil {
		return copied, err // The source changed, which the next round allows for.
	}
	return copied, mv.log.HandleError(err)
}

// copySegments makes the future folder hold the view's segments, with indexes for those below the offset final.
// An error of the destination is already wrapped in ErrStorage.
func (mv *move) copySegments(view maintenance.View, final int64, throttle func(int) error) error {
	for _, base := range slices.Sorted(maps.Keys(mv.copies)) {
		if c := mv.copies[base]; view.Generation != mv.generation || view.Segments.At(base) != c.source {
			for _, suffix := range (segment.Files{}).Suffixes() {
				if err := mv.folder.Pool.Remove(mv.folder.File(base, suffix)); err != nil {
					return mv.to.HandleError(err)
				}
			}
			mv.bytes.Add(-c.files.Log)
			delete(mv.copies, base)
		}
	}
	mv.generation = view.Generation
	for _, s := range view.Segments {
		c := mv.copies[s.Base]
		if c == nil {
			if err := vfs.WriteFile(mv.folder.Pool, mv.folder.File(s.Base, segment.LogSuffix), nil, false); err != nil {
				return mv.to.HandleError(err)
			}
			c = &segmentCopy{source: s, files: segment.Files{Base: s.Base, Index: -1, TimeIndex: -1, TxnIndex: -1}}
			mv.copies[s.Base] = c
		}
		mv.reached.Store(s.Base)
		if err := mv.copyBatches(c, throttle); err != nil {
			return err
		}
		if s.Base < final && !c.final {
			if err := mv.copyIndexes(view.Folder, c); err != nil {
				return err
			}
		}
	}
	mv.reached.Store(view.End)
	return nil
}

// destination reports write errors to the destination's dir, so that the source's stays online.
type destination struct {
	vfs.File
	dir *logdir.Dir
}

func (d destination) WriteAt(p []byte, position int64) error {
	return d.dir.HandleError(d.File.WriteAt(p, position))
}

func (mv *move) copyBatches(c *segmentCopy, throttle func(int) error) (err error) {
	now := c.source.Files()
	if c.files.Log == now.Log {
		return nil
	}
	path := mv.folder.File(now.Base, segment.LogSuffix)
	f, err := mv.folder.Pool.Open(path)
	if err != nil {
		return mv.to.HandleError(err)
	}
	defer func() {
		// The bytes counted in c.files.Log must be durable, even if the round ends early.
		closeErr := errors.Join(vfs.Fatal(f.Sync()), f.Close(), mv.folder.Pool.SetModTime(path, time.UnixMilli(now.Modified)))
		c.files.Modified, err = now.Modified, errors.Join(err, mv.to.HandleError(closeErr))
	}()
	for c.files.Log < now.Log {
		n := min(now.Log-c.files.Log, copyChunk)
		if err := c.source.CopyTo(destination{f, mv.to}, c.files.Log, c.files.Log, c.files.Log+n); err != nil {
			return err
		}
		c.files.Log += n
		mv.bytes.Add(n)
		if err := throttle(int(n)); err != nil {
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
	return mv.to.HandleError(vfs.WriteFile(mv.folder.Pool, mv.folder.Named(name), content, true))
}

// complete copies the rest, and the folder's other files. Appends and reads are blocked.
func (mv *move) complete(e maintenance.Editor, view maintenance.View) error {
	defer func() {
		// If the switch fails, the newest segments may grow again.
		for _, c := range mv.copies {
			c.final = c.final && c.files.Base < e.UnsyncedFrom()
		}
	}()
	for _, s := range view.Segments.From(e.UnsyncedFrom()) {
		if err := s.WriteIndexes(); err != nil {
			return err
		}
	}
	if err := mv.copySegments(view, segment.Unsealed, func(int) error { return nil }); err != nil {
		return err
	}
	if err := mv.copyOthers(view.Folder.Path); err != nil {
		return err
	}
	if err := mv.write(segment.EpochFile, checkpoint.FormatEpochs(e.Epochs())); err != nil {
		return err
	}
	return mv.to.HandleError(mv.folder.Pool.SyncDir(mv.folder.Path))
}

// copyOthers copies snapshots, the topic id and whatever else is not a segment, replacing those of an earlier attempt.
func (mv *move) copyOthers(source string) error {
	pool := mv.folder.Pool
	other := func(e vfs.Entry) bool {
		_, suffix, _ := segment.SplitName(e.Name)
		return !e.IsDir && !segment.InTransition(e.Name) && !slices.Contains(segment.Files{}.Suffixes(), suffix) && !strings.HasPrefix(e.Name, segment.EpochFile)
	}
	stale, err := pool.List(mv.folder.Path)
	for _, e := range stale {
		if err == nil && other(e) {
			err = pool.Remove(mv.folder.Named(e.Name))
		}
	}
	if err != nil {
		return mv.to.HandleError(err)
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
	dst, err := mv.folder.Pool.Create(mv.folder.Named(e.Name))
	if err != nil {
		return mv.to.HandleError(err)
	}
	err = vfs.Copy(destination{dst, mv.to}, 0, src, 0, e.Size)
	return errors.Join(err, mv.to.HandleError(errors.Join(dst.Sync(), dst.Close())))
}

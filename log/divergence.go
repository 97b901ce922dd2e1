package log

import (
	"cmp"
	"errors"
	"math"
	"path/filepath"
	"slices"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// EpochStart is where a leader epoch's records begin.
type EpochStart struct {
	Epoch  int32
	Offset int64
	// Checksum is that of the first batch, or zero if that may not be as its leader wrote it.
	Checksum uint32
}

// EpochStarts returns the last few epochs that have records, in order. It reads two batches for each.
func (l *Log) EpochStarts(most int) (starts []EpochStart) {
	l.stateMu.Lock()
	entries, end := l.epochs.Entries(), l.end.Load()
	l.stateMu.Unlock()
	var buf []byte
	for i, entry := range entries {
		if entry.StartOffset >= end || i < len(entries)-most {
			continue
		}
		start := EpochStart{Epoch: entry.Epoch, Offset: entry.StartOffset}
		// Retention moves the first entry's offset, and a follower's epoch begins at whatever its leader's compaction
		// has left. A batch that cannot be read leaves the checksum unknown.
		if start.Offset > 0 && (i == 0 || !l.batchEndsAt(start.Offset-1)) {
			starts = append(starts, start)
			continue
		}
		if f, err := l.Read(start.Offset, 1, ToLogEnd, true); err == nil && f.Span.Len() > 0 {
			buf, _ = eachBatch(f.Span, buf, func(h *batch.Header, _ []byte) error {
				whole := h.BaseOffset == start.Offset && int64(h.Count) == h.LastOffset-h.BaseOffset+1 && !h.Has(batch.FlagDeleteHorizon)
				if whole {
					start.Checksum = h.CRC
				}
				return nil
			})
		}
		starts = append(starts, start)
	}
	return starts
}

// batchEndsAt reports whether a batch ends at an offset.
func (l *Log) batchEndsAt(offset int64) bool {
	f, err := l.Read(offset, 1, ToLogEnd, true)
	defer f.Span.Release()
	return err == nil && f.Span.Len() > 0 && f.Span.batches.Next == offset+1
}

// CopyTail copies a log's records from an offset on to a -stray folder, where they stay until an operator removes it.
func (m *Manager) CopyTail(tp TopicPartition, offset int64) (folder string, err error) {
	l, err := m.find(tp)
	if l == nil || err != nil {
		return "", cmp.Or(err, ErrClosed)
	}
	stray, err := l.dir.Load().StrayFolder(tp, m.nestsStrays())
	if err != nil {
		return "", l.handleError(err)
	}
	if err := copyTail(l, max(offset, l.StartOffset()), stray); err != nil {
		return "", errors.Join(l.handleError(err), m.env.files.Remove(stray.Path))
	}
	return stray.Path, nil
}

// copyTail durably writes the batches from an offset on into a new folder, as segments of 1 GiB at most.
func copyTail(l *Log, from int64, to *segment.Folder) error {
	if err := l.env.files.Mkdir(to.Path); err != nil {
		return err
	}
	for from < l.EndOffset() {
		file, err := l.env.files.Create(to.File(from, segment.LogSuffix))
		if err != nil {
			return err
		}
		from, err = copyBatches(l, from, file)
		if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return errors.Join(l.env.files.SyncDir(to.Path), l.env.files.SyncDir(filepath.Dir(to.Path)))
}

func copyBatches(l *Log, from int64, to vfs.File) (next int64, err error) {
	var buf []byte
	for position := int64(0); position < 1<<30; {
		f, err := l.Read(from, scanBytes, ToLogEnd, true)
		if errors.Is(err, ErrCorruptBatch) {
			from++ // Damaged batches are skipped.
			continue
		}
		if err != nil || f.Span.Len() == 0 {
			return math.MaxInt64, err
		}
		buf = slices.Grow(buf[:0], f.Span.Len())[:f.Span.Len()]
		err = f.Span.ReadInto(buf)
		f.Span.Release()
		if err == nil {
			err = to.WriteAt(buf, position)
		}
		if err != nil {
			return from, err
		}
		from, position = f.Span.batches.Next, position+int64(len(buf))
	}
	return from, nil
}

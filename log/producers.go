package log

import (
	"errors"
	"math"
	"path/filepath"
	"slices"

	"github.com/klamm/klamm/log/internal/index"
	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// ProducerState is what a log knows of one idempotent or transactional producer.
type ProducerState struct {
	ID, LastTimestamp int64
	// TransactionStart is the first offset of its open transaction, or -1.
	TransactionStart               int64
	LastSequence, CoordinatorEpoch int32
	Epoch                          int16
}

// Producers returns the producers that have not expired, ordered by id.
func (l *Log) Producers() []ProducerState {
	l.writer.Lock()
	all := l.producers.All()
	l.writer.Unlock()
	states := make([]ProducerState, len(all))
	for i, p := range all {
		states[i] = ProducerState{p.ID, p.LastTimestamp, p.TransactionStart, p.Last().LastSequence, p.CoordinatorEpoch, p.Epoch}
	}
	return states
}

// InTransaction reports whether a producer has an open transaction here in that epoch.
func (l *Log) InTransaction(producerID int64, epoch int16) bool {
	l.writer.Lock()
	defer l.writer.Unlock()
	return l.producers.InTransaction(producerID, epoch)
}

// ProducersIncomplete reports whether the producer state was derived past damage that is yet to be repaired.
func (l *Log) ProducersIncomplete() bool {
	return l.claims.faulty.Load() && slices.ContainsFunc(l.currentSegments(), func(s *segment.Segment) bool { return s.Faults()&segment.Unreplayed != 0 })
}

// unstable holds the transactions that keep the last stable offset back.
type unstable struct {
	// open is where the oldest open transaction begins, or math.MaxInt64.
	open int64
	// ended holds transactions whose markers are not replicated yet. Both their
	// offsets rise: one that a later one encloses decides nothing.
	ended []producer.Ended
}

// maxEnded bounds the list while the high watermark stands still.
const maxEnded = 4096

func (u *unstable) add(e producer.Ended) {
	n := len(u.ended)
	for n > 0 && u.ended[n-1].FirstOffset >= e.FirstOffset {
		n--
	}
	if n == maxEnded {
		n--
		e.FirstOffset = u.ended[n].FirstOffset // Merging only holds readers back a little longer.
	}
	u.ended = append(u.ended[:n], e)
}

// first returns the first unstable offset, at most the high watermark.
func (u *unstable) first(highWatermark int64) int64 {
	n := 0
	for n < len(u.ended) && u.ended[n].MarkerOffset < highWatermark {
		n++
	}
	if u.ended = u.ended[n:]; len(u.ended) > 0 {
		highWatermark = min(highWatermark, u.ended[0].FirstOffset)
	}
	return min(highWatermark, u.open)
}

func abortEntry(e producer.Ended) index.Abort {
	return index.Abort{ProducerID: e.ProducerID, FirstOffset: e.FirstOffset, MarkerOffset: e.MarkerOffset, LastStableOffset: e.LastStableOffset}
}

// snapshot is the producer state below an offset.
type snapshot struct {
	offset int64
	// unsaved is its content until the next flush writes it.
	unsaved []byte
	// recent goes into recentFile at the same time.
	recent []byte
}

// recentFile holds producer.State.Recent as of the newest snapshot. Kafka ignores it.
const recentFile = "klamm.producers"

// maxUnsaved bounds the snapshots in memory when rolls outpace flushes. Only the newest is essential.
const maxUnsaved = 8

// takeSnapshot notes the current state as that below offset. The caller holds writer.
func (l *Log) takeSnapshot(offset int64) {
	n := len(l.snapshots)
	if n > 0 && l.snapshots[n-1].offset >= offset {
		return
	}
	if n >= maxUnsaved && l.snapshots[n-maxUnsaved].unsaved != nil {
		l.snapshots = slices.Delete(l.snapshots, n-maxUnsaved, n-maxUnsaved+1)
	}
	l.snapshots = append(l.snapshots, snapshot{offset, l.producers.Snapshot(), l.producers.Recent()})
}

func (l *Log) hasSnapshotAt(offset int64) bool {
	l.writer.Lock()
	defer l.writer.Unlock()
	return slices.ContainsFunc(l.snapshots, func(s snapshot) bool { return s.offset == offset })
}

// saveSnapshots writes the snapshots up to offset. The caller holds upkeep.
func (l *Log) saveSnapshots(offset int64) error {
	l.writer.Lock()
	first := len(l.snapshots)
	for first > 0 && l.snapshots[first-1].unsaved != nil {
		first--
	}
	unsaved := slices.Clone(l.snapshots[first:])
	l.writer.Unlock()
	for _, s := range unsaved {
		if s.offset > offset {
			break
		}
		path := l.folder.File(s.offset, segment.SnapshotSuffix)
		l.namesUnsynced.Store(true)
		if err := vfs.WriteFile(l.env.files, path, s.unsaved, true); err != nil {
			return errors.Join(err, l.env.files.Remove(path))
		}
		if s.recent != nil {
			if err := vfs.ReplaceFile(l.env.files, filepath.Join(l.folder.Path, recentFile), s.recent); err != nil && !vfs.IsFull(err) {
				return err
			}
		}
		l.writer.Lock()
		i, found := slices.BinarySearchFunc(l.snapshots, s.offset, func(s snapshot, offset int64) int { return int(s.offset - offset) })
		if found {
			l.snapshots[i] = snapshot{offset: s.offset}
		} else {
			l.snapshots = slices.Insert(l.snapshots, i, snapshot{offset: s.offset})
		}
		l.writer.Unlock()
	}
	return nil
}

// dropSnapshots removes the snapshots that match. The caller holds upkeep and writer.
func (l *Log) dropSnapshots(match func(offset int64) bool) (err error) {
	l.snapshots = slices.DeleteFunc(l.snapshots, func(s snapshot) bool {
		if err != nil || !match(s.offset) {
			return false
		}
		if s.unsaved == nil {
			l.namesUnsynced.Store(true)
			err = l.env.files.Remove(l.folder.File(s.offset, segment.SnapshotSuffix))
		}
		return err == nil
	})
	return err
}

// restoreProducers loads the newest intact snapshot at or below offset, drops
// all later ones, and returns where replay must begin.
func (l *Log) restoreProducers(offset int64) (from int64, err error) {
	firstBase := l.segments[0].Base
	for {
		if err := l.dropSnapshots(func(at int64) bool { return at > offset || at < firstBase }); err != nil {
			return 0, err
		}
		if len(l.snapshots) == 0 {
			l.producers = producer.State{}
			return firstBase, nil
		}
		newest := l.snapshots[len(l.snapshots)-1]
		path, content := l.folder.File(newest.offset, segment.SnapshotSuffix), newest.unsaved
		if content == nil {
			if content, err = vfs.ReadFile(l.env.files, path); err != nil && !vfs.IsMissing(err) {
				return 0, err
			}
		}
		if l.producers, err = producer.Restore(content, newest.offset); err == nil {
			recent := newest.recent
			if recent == nil {
				recent, _ = vfs.ReadFile(l.env.files, filepath.Join(l.folder.Path, recentFile)) // often there is none
			}
			l.producers.RestoreRecent(recent)
			return newest.offset, nil
		}
		l.env.logger.Warn().Str("file", path).Msg("a producer snapshot is damaged; rebuilding it from the log")
		offset = newest.offset - 1
	}
}

// replay applies a stored batch to the producer state.
func (l *Log) replay(c *segment.Cursor, into *unstable) (ended producer.Ended, isEnd bool, err error) {
	marker, err := c.Marker()
	if err != nil {
		return ended, false, err
	}
	if ended, isEnd = l.producers.Apply(&c.Header, marker); isEnd && ended.MarkerOffset >= l.highWatermark.Load() {
		into.add(ended)
	}
	return ended, isEnd, nil
}

// replayProducers derives the producer state anew, from the last snapshot at or below an offset. The segments
// that begin above that offset get new transaction indexes. The caller holds all locks but view.
func (l *Log) replayProducers(trusted int64) error {
	rewound := unstable{open: math.MaxInt64}
	from, err := l.restoreProducers(trusted)
	if err != nil {
		return err
	}
	for _, s := range l.segments[segmentFor(l.segments, from):] {
		if s.Base > from {
			l.takeSnapshot(s.Base)
		}
		if s.Base > trusted {
			if err := s.DropAborts(); err != nil {
				return err
			}
		}
		err := s.Survey(func(c *segment.Cursor) error {
			if c.LastOffset < from {
				return nil
			}
			ended, isEnd, err := l.replay(c, &rewound)
			if isEnd && ended.Aborted && s.Base > trusted {
				s.AddAbort(abortEntry(ended))
			}
			return err
		})
		if err != nil {
			return err
		}
		s.NoteReplay()
	}
	rewound.open = l.producers.FirstOpen()
	l.view.Lock()
	defer l.view.Unlock()
	l.unstable = rewound
	l.settle(l.highWatermark.Load())
	return nil
}

func (l *Log) expireProducers(timestamp int64) {
	l.writer.Lock()
	defer l.writer.Unlock()
	l.producers.Expire(timestamp)
}

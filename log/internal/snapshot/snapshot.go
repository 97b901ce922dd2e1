// Package snapshot keeps a log's producer snapshots, and rebuilds the producer state from them.
//
// A snapshot is taken in memory at each roll and written by the next flush, after the batches
// that it describes are durable. A List is not safe for concurrent use.
package snapshot

import (
	"cmp"
	"errors"
	"slices"

	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// recentFile holds producer.State.Recent as of the newest snapshot. Kafka ignores it.
const recentFile = "klamm.producers"

// maxUnsaved bounds the snapshots in memory when rolls outpace flushes. Only the newest is essential.
const maxUnsaved = 8

// Snapshot is the producer state below an offset.
type Snapshot struct {
	Offset int64
	// unsaved and recent are the content of the .snapshot file and of recentFile, until they are written.
	unsaved, recent []byte
}

// Write writes the snapshot's files. The folder's names remain to be synced.
func (s Snapshot) Write(folder *segment.Folder) error {
	path := folder.File(s.Offset, segment.SnapshotSuffix)
	folder.MarkDirUnsynced()
	if err := vfs.WriteFile(folder.Writer(), path, s.unsaved, true); err != nil {
		return errors.Join(err, folder.Pool.Remove(path))
	}
	if s.recent != nil {
		if err := vfs.ReplaceFile(folder.Writer(), folder.Named(recentFile), s.recent); !vfs.IsFull(err) {
			return err
		}
	}
	return nil
}

// List is a log's snapshots, oldest first.
type List []Snapshot

// Take records state as the one below offset, unless there is a snapshot at or after it.
func (l *List) Take(state *producer.State, offset int64) {
	n := len(*l)
	if n > 0 && (*l)[n-1].Offset >= offset {
		return
	}
	if n >= maxUnsaved && (*l)[n-maxUnsaved].unsaved != nil {
		*l = slices.Delete(*l, n-maxUnsaved, n-maxUnsaved+1)
	}
	*l = append(*l, Snapshot{offset, state.Snapshot(), state.Recent()})
}

// Has reports whether there is a snapshot at offset.
func (l *List) Has(offset int64) bool {
	return slices.ContainsFunc(*l, func(s Snapshot) bool { return s.Offset == offset })
}

// Unsaved returns a copy of the snapshots after the last one that was written.
func (l *List) Unsaved() List {
	first := len(*l)
	for first > 0 && (*l)[first-1].unsaved != nil {
		first--
	}
	return slices.Clone((*l)[first:])
}

// MarkSaved follows Write. It lists the snapshot again if Take has evicted it meanwhile.
func (l *List) MarkSaved(offset int64) {
	i, found := slices.BinarySearchFunc(*l, offset, func(s Snapshot, offset int64) int { return cmp.Compare(s.Offset, offset) })
	if found {
		(*l)[i] = Snapshot{Offset: offset}
	} else {
		*l = slices.Insert(*l, i, Snapshot{Offset: offset})
	}
}

// Drop removes the snapshots that match, with their files. The folder's names remain to be synced.
func (l *List) Drop(folder *segment.Folder, match func(offset int64) bool) (err error) {
	*l = slices.DeleteFunc(*l, func(s Snapshot) bool {
		if err != nil || !match(s.Offset) {
			return false
		}
		if s.unsaved == nil {
			folder.MarkDirUnsynced()
			err = folder.Pool.Remove(folder.File(s.Offset, segment.SnapshotSuffix))
		}
		return err == nil
	})
	return err
}

// Restore sets state to the newest intact snapshot in [firstBase, offset], or empties it, and drops
// the snapshots that are later or below firstBase. It returns the offset from which to replay.
func (l *List) Restore(folder *segment.Folder, state *producer.State, firstBase, offset int64) (from int64, err error) {
	for {
		if err := l.Drop(folder, func(at int64) bool { return at > offset || at < firstBase }); err != nil {
			return 0, err
		}
		if len(*l) == 0 {
			*state = producer.State{}
			return firstBase, nil
		}
		newest := (*l)[len(*l)-1]
		path, content := folder.File(newest.Offset, segment.SnapshotSuffix), newest.unsaved
		if content == nil {
			if content, err = vfs.ReadFile(folder.Pool, path); err != nil && !vfs.IsMissing(err) {
				return 0, err
			}
		}
		if *state, err = producer.Restore(content, newest.Offset); err == nil {
			recent := newest.recent
			if recent == nil {
				recent, _ = vfs.ReadFile(folder.Pool, folder.Named(recentFile)) // The file is optional.
			}
			state.RestoreRecent(recent)
			return newest.Offset, nil
		}
		folder.Logger.Warn().Str("file", path).Msg("a producer snapshot is damaged; rebuilding it from the log")
		offset = newest.Offset - 1
	}
}

// Replay applies a stored batch to state, and to unstable if it ends a transaction that is not replicated yet.
func Replay(c *segment.Cursor, state *producer.State, unstable *producer.Unstable, highWatermark int64) (ended producer.Ended, aborted bool, err error) {
	marker, err := c.Marker()
	if err != nil {
		return ended, false, err
	}
	ended, isEnd := state.Apply(&c.Header, marker)
	if isEnd && ended.MarkerOffset >= highWatermark {
		unstable.Add(ended)
	}
	return ended, isEnd && ended.Aborted, nil
}

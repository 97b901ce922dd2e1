package log

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/vfs"
)

const (
	epochFile   = "leader-epoch-checkpoint"
	topicIDFile = "partition.metadata"
)

// flushTask asks for a log to be flushed: all of it, or its sealed segments.
type flushTask struct {
	log *Log
	all bool
}

// Flush makes everything appended so far durable.
func (l *Log) Flush() error { return l.maintain(func() error { return l.flush(true) }) }

// flushIfFull applies flush.messages. Appends that wait together share one sync.
func (l *Log) flushIfFull(config *Config) error {
	end := l.end.Load()
	if end-l.recoveryPoint.Load() < config.FlushMessages {
		return nil
	}
	return l.maintain(func() error {
		if l.recoveryPoint.Load() >= end {
			return nil
		}
		return l.flush(true)
	})
}

// flush syncs the sealed segments, and with all the active one, and then moves
// the recovery point. The caller holds upkeep.
func (l *Log) flush(all bool) error {
	l.writer.Lock()
	segments, active := l.segments, l.active()
	point := active.Base
	if all {
		point, l.flushDue = l.end.Load(), false
	}
	l.writer.Unlock()
	sealed := segments[segmentFor(segments, l.unsyncedFrom) : len(segments)-1]
	for _, s := range sealed {
		if err := s.WriteIndexes(); err != nil {
			return err
		}
		if err := s.Sync(true); err != nil {
			return err
		}
	}
	l.unsyncedFrom = active.Base
	if all {
		// Recovery rebuilds the active segment's indexes, so they can wait.
		if err := active.Sync(false); err != nil {
			return err
		}
	}
	if err := l.saveSnapshots(point); err != nil {
		return err
	}
	if err := l.saveMetadata(); err != nil {
		return err
	}
	l.recoveryPoint.Store(max(l.recoveryPoint.Load(), point))
	if !l.claims.unsaved.Load() && len(sealed) == 0 {
		return nil
	}
	return l.claims.save(false)
}

// saveMetadata makes the epochs, the topic id and the files' names durable. The caller holds upkeep.
func (l *Log) saveMetadata() error {
	if err := l.saveEpochs(); err != nil {
		return err
	}
	if l.idUnsynced.Load() {
		if err := l.syncIdentity(); err != nil {
			return err
		}
		l.idUnsynced.Store(false)
	}
	return l.syncNames()
}

func (l *Log) syncNames() error {
	if !l.namesUnsynced.Swap(false) {
		return nil
	}
	err := l.env.files.SyncDir(l.folder.Path)
	if err != nil {
		l.namesUnsynced.Store(true)
	}
	return err
}

func (l *Log) syncIdentity() error {
	f, err := l.env.files.Open(filepath.Join(l.folder.Path, topicIDFile))
	if err == nil {
		err = errors.Join(vfs.Fatal(f.Sync()), f.Close())
	}
	if err != nil && !vfs.IsMissing(err) {
		return err
	}
	return l.env.files.SyncDir(filepath.Dir(l.folder.Path))
}

func (l *Log) saveEpochs() error {
	l.view.Lock()
	if !l.epochs.Changed {
		l.view.Unlock()
		return nil
	}
	entries := l.epochs.Entries()
	l.epochs.Changed = false
	l.view.Unlock()
	err := vfs.ReplaceFile(l.env.files, filepath.Join(l.folder.Path, epochFile), checkpoint.FormatEpochs(entries))
	if err != nil {
		l.view.Lock()
		l.epochs.Changed = true
		l.view.Unlock()
	}
	return err
}

// metadataUnsaved reports whether a log that holds records has epochs or an id to save.
func (l *Log) metadataUnsaved() bool {
	l.view.Lock()
	defer l.view.Unlock()
	return l.end.Load() > 0 && (l.epochs.Changed || l.idUnsynced.Load() || l.claims.unsaved.Load())
}

// claim checks the log against a topic id, which it takes if it has none.
func (l *Log) claim(id [16]byte) error {
	l.upkeep.Lock()
	defer l.upkeep.Unlock()
	switch stored := l.TopicID(); stored {
	case id:
		return nil
	case [16]byte{}:
	default:
		return fmt.Errorf("%w: %s holds topic %s, not %s", ErrInconsistentTopicID, l.folder.Path, checkpoint.IDText(stored), checkpoint.IDText(id))
	}
	if err := l.usable(); err != nil {
		return err
	}
	if err := vfs.ReplaceFile(l.env.files, filepath.Join(l.folder.Path, topicIDFile), checkpoint.FormatTopicID(id)); err != nil {
		return l.failure(err)
	}
	l.view.Lock()
	defer l.view.Unlock()
	l.topicID = id
	return nil
}

// finish leaves the files as a clean stop must, and shuts the log.
func (l *Log) finish() error {
	l.upkeep.Lock()
	defer l.upkeep.Unlock()
	defer l.shut()
	if err := l.usable(); err != nil {
		return err
	}
	l.writer.Lock()
	l.closed.Store(true)
	l.writer.Unlock()
	return l.failure(l.flushCompletely())
}

// flushCompletely is flush with the active segment's indexes and a snapshot, so
// that the next start need not scan. Nothing may be appending.
func (l *Log) flushCompletely() error {
	l.writer.Lock()
	active, end := l.active(), l.end.Load()
	l.writer.Unlock()
	if end == 0 {
		return l.syncEmpty()
	}
	if err := errors.Join(active.Trim(), active.WriteIndexes()); err != nil {
		return errors.Join(err, active.Sync(false))
	}
	if err := active.Sync(true); err != nil {
		return err
	}
	l.writer.Lock()
	l.takeSnapshot(end)
	l.writer.Unlock()
	l.claims.unsaved.Store(false) // one save will do
	if err := l.flush(true); err != nil {
		return err
	}
	if err := l.claims.save(true); err != nil {
		return err
	}
	l.writer.Lock()
	defer l.writer.Unlock()
	// Only the newest snapshot from inside a segment is worth keeping.
	return l.dropSnapshots(func(at int64) bool { return at != end && l.segments[segmentFor(l.segments, at)].Base != at })
}

// syncEmpty saves a log that never held a record. Its epochs are not worth a sync.
func (l *Log) syncEmpty() error {
	if err := l.active().Trim(); err != nil || !l.idUnsynced.Load() {
		return err
	}
	return l.syncIdentity()
}

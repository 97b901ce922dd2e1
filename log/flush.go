package log

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/klamm/klamm/log/internal/segment"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/vfs"
)

// flushTask asks for a log to be flushed: all of it, or its sealed segments.
type flushTask struct {
	log *Log
	all bool
}

// Flush makes everything appended so far durable.
func (l *Log) Flush() error { return l.withMaintenanceLock(func() error { return l.flush(true) }) }

// applyFlushMessages makes a flush due if flush.messages asks for one at this log end. The caller holds
// appendMu and has not published that end yet, so that AcknowledgeableEnd never returns it too soon.
func (l *Log) applyFlushMessages(end int64) {
	if end-max(l.recoveryPoint.Load(), l.flushDueTo.Load()) >= l.config.Load().FlushMessages {
		l.flushDueTo.Store(end)
	}
}

// FlushDue reports whether flush.messages asks for a flush. An append never syncs: its caller sees to FlushIfDue.
func (l *Log) FlushDue() bool { return l.recoveryPoint.Load() < l.flushDueTo.Load() }

// FlushesEveryAppend reports whether flush.messages is 1.
func (l *Log) FlushesEveryAppend() bool { return l.config.Load().FlushMessages == 1 }

// FlushIfDue is Flush if FlushDue. One sync covers all appends that came before it.
func (l *Log) FlushIfDue() error {
	if !l.FlushDue() {
		return nil
	}
	defer l.dir.Load().AwaitFlushSlot()()
	return l.Flush()
}

// AcknowledgeableEnd returns the end of the records that flush.messages lets count as written:
// the end of what is synced while a flush is due, and the log end otherwise.
func (l *Log) AcknowledgeableEnd() int64 {
	end := l.end.Load()
	if synced := l.recoveryPoint.Load(); synced < l.flushDueTo.Load() {
		return synced
	}
	return end
}

// flush syncs the sealed segments, and with all the active one, and then moves
// the recovery point. The caller holds maintenanceMu.
func (l *Log) flush(all bool) error {
	l.appendMu.Lock()
	segments, active := l.segments, l.active()
	point := active.Base
	if all {
		point, l.flushScheduled = l.end.Load(), false
	}
	l.appendMu.Unlock()
	sealed := segments[segments.Index(l.unsyncedFrom) : len(segments)-1]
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
	if !l.manifest.Dirty.Load() && len(sealed) == 0 {
		return nil
	}
	return l.saveManifest(false)
}

// saveMetadata makes the epochs, the topic id and the files' names durable. The caller holds maintenanceMu.
func (l *Log) saveMetadata() error {
	if err := l.saveEpochs(); err != nil {
		return err
	}
	if l.topicIDUnsynced.Load() {
		if err := l.syncTopicID(); err != nil {
			return err
		}
		l.topicIDUnsynced.Store(false)
	}
	return l.folder.SyncDir()
}

func (l *Log) syncTopicID() error {
	f, err := l.folder.Writer().Open(l.folder.Named(segment.TopicIDFile))
	if err == nil {
		err = errors.Join(vfs.Fatal(f.Sync()), f.Close())
	}
	if err != nil && !vfs.IsMissing(err) {
		return err
	}
	return l.folder.Writer().SyncDir(filepath.Dir(l.folder.Path))
}

func (l *Log) saveEpochs() error {
	l.stateMu.Lock()
	if !l.epochs.Changed {
		l.stateMu.Unlock()
		return nil
	}
	entries := l.epochs.Entries()
	l.epochs.Changed = false
	l.stateMu.Unlock()
	err := vfs.ReplaceFile(l.folder.Writer(), l.folder.Named(segment.EpochFile), checkpoint.FormatEpochs(entries))
	if err != nil {
		l.stateMu.Lock()
		l.epochs.Changed = true
		l.stateMu.Unlock()
	}
	return err
}

// saveManifest records the sealed segments that are synced, and with all the active one too. The caller holds maintenanceMu.
func (l *Log) saveManifest(all bool) error {
	durableTo := l.unsyncedFrom
	if all {
		durableTo = segment.Unsealed
	}
	l.manifest.Dirty.Store(false)
	return l.manifest.Save(l.folder, l.TopicID(), l.start.Load(), l.currentSegments(), durableTo)
}

// saveMetadataIfIdle saves what has changed of the epochs, topic id and manifest, unless the log is empty or under maintenance.
func (l *Log) saveMetadataIfIdle() error {
	l.stateMu.Lock()
	changed := l.end.Load() > 0 && (l.epochs.Changed || l.topicIDUnsynced.Load() || l.manifest.Dirty.Load())
	l.stateMu.Unlock()
	if !changed || !l.maintenanceMu.TryLock() {
		return nil
	}
	defer l.maintenanceMu.Unlock()
	if err := l.checkUsable(); err != nil {
		return err
	}
	return errors.Join(l.saveMetadata(), l.saveManifest(false))
}

// assignTopicID stores a topic id if the log has none, and fails if it has another (KIP-516).
func (l *Log) assignTopicID(id [16]byte) error {
	l.maintenanceMu.Lock()
	defer l.maintenanceMu.Unlock()
	switch stored := l.TopicID(); stored {
	case id:
		return nil
	case [16]byte{}:
	default:
		return fmt.Errorf("%w: %s holds topic %s, not %s", ErrInconsistentTopicID, l.folder.Path, checkpoint.IDText(stored), checkpoint.IDText(id))
	}
	if err := l.checkUsable(); err != nil {
		return err
	}
	if err := vfs.ReplaceFile(l.env.files, l.folder.Named(segment.TopicIDFile), checkpoint.FormatTopicID(id)); err != nil {
		return l.handleError(err)
	}
	l.stateMu.Lock()
	defer l.stateMu.Unlock()
	l.topicID = id
	return nil
}

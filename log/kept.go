package log

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/log/internal/background"
	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/logdir"
	"github.com/klamm/klamm/log/internal/manifest"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// A replica of a deleted topic goes through these states:
//
//	live --Keep--> kept --Restore--> restored --ConfirmRestore--> live, under a new topic id
//	                |  <--Unrestore--
//	                +--> erased: by Erase, when its time is up, or when the disk runs short
//
// A restored log is an ordinary log to any broker. Only its logdir.KeptFile says where it came from.

// Kept describes a replica of a deleted topic.
type Kept = logdir.Kept

// Keep closes a log, and keeps its folder for that long. An absent log is no error.
func (m *Manager) Keep(tp TopicPartition, keepFor time.Duration, mayLackWrites bool) error {
	return m.remove(tp, func(l *Log, d *logdir.Dir, path string) error {
		kept := l.Describe()
		kept.SinceMs, kept.MayLackWrites = m.env.nowMs(), mayLackWrites
		kept.UntilMs = background.AddMs(kept.SinceMs, keepFor.Milliseconds())
		return d.KeepFolder(path, kept)
	})
}

// Describe returns what Keep would record of the log's content.
func (l *Log) Describe() Kept {
	return Kept{
		Topic: l.tp.Topic, Partition: l.tp.Partition, TopicID: l.TopicID(),
		Start: l.StartOffset(), DeletedBefore: l.DeletedBefore(), Cleaned: l.manifest.Cleaned.Load(), RecoveryPoint: l.recoveryPoint.Load(),
		HighWatermark: l.HighWatermark(), End: l.EndOffset(), LastEpoch: l.EpochForOffset(l.EndOffset() - 1),
		Bytes: l.Size(), OpenTransactions: len(l.inOpenTransactions()),
	}
}

func (l *Log) inOpenTransactions() (open []ProducerState) {
	for _, p := range l.Producers() {
		if p.TransactionStart >= 0 {
			open = append(open, p)
		}
	}
	return open
}

// Kept lists the kept replicas, oldest first. It does no I/O.
func (m *Manager) Kept() (all []Kept) {
	for _, f := range m.dirs.KeptFolders() {
		all = append(all, f.Kept)
	}
	return all
}

// Erase removes the matching kept replicas before it returns.
func (m *Manager) Erase(reason string, match func(Kept) bool) error {
	return m.dirs.RemoveKept(reason, match)
}

// Restore makes a kept replica a log of another topic, and checks it as after a crash. The log may end before
// Kept.End, and is not flushed. It returns nil if the replica has been erased.
func (m *Manager) Restore(kept Kept, topic string, topicID [16]byte) (*Log, error) {
	tp := TopicPartition{Topic: topic, Partition: kept.Partition}
	if !logdir.ValidName(tp) {
		return nil, fmt.Errorf("%q is not a valid name for a partition", tp)
	}
	for _, f := range m.dirs.KeptFolders() {
		if f.Kept != kept {
			continue
		}
		if err := m.dirs.RunChange(func() error { return m.withChangeLock(func() error { return m.restore(f, tp, topicID) }) }); err != nil {
			return nil, err
		}
		if l := m.Get(tp); l != nil && l.TopicID() == topicID {
			return l, nil
		}
	}
	return nil, nil
}

func (m *Manager) restore(f *logdir.KeptFolder, tp TopicPartition, topicID [16]byte) error {
	d, files := f.Dir, m.env.files
	if l, err := m.find(tp); l != nil {
		return fmt.Errorf("%s holds a log of another topic", l.dir.Load().Folder(tp.String()).Path)
	} else if err := errors.Join(err, d.Unusable()); err != nil || !m.dirs.TakeKept(f) {
		return err
	}
	folder := &segment.Folder{Path: f.Path, Pool: files, Logger: &m.env.Logger}
	err := errors.Join(
		d.LowerCheckpoints(logHandle{&Log{tp: tp}}), // Those of a deleted replica of the same name must not apply.
		manifest.ChangeTopic(folder, topicID, f.Start, f.DeletedBefore),
		vfs.ReplaceFile(files, folder.Named(segment.TopicIDFile), checkpoint.FormatTopicID(topicID)))
	if err == nil {
		err = files.Rename(f.Path, d.Folder(tp.String()).Path)
	}
	if err != nil {
		m.dirs.AddKept(f)
		return d.HandleError(err)
	}
	l, _, err := loadLog(m.env, logdir.Stored{
		TopicPartition: tp, Dir: d, LastRun: logdir.LastRun{Crashed: true},
		RecoveryPoint: f.RecoveryPoint, HighWatermark: f.HighWatermark, StartOffset: f.Start, CleanedOffset: f.Cleaned,
	})
	if err != nil {
		if err := files.Rename(d.Folder(tp.String()).Path, f.Path); err != nil {
			return d.HandleError(vfs.Fatal(err))
		}
		m.dirs.AddKept(f)
		return d.HandleError(err)
	}
	l.topicIDUnsynced.Store(true) // So that the next flush syncs the rename.
	m.add(d, l)
	return nil
}

// findRestored looks for the KeptFile in a log that is being loaded. One with the log's own topic
// id is left over from a crash during Keep, and means nothing.
func (l *Log) findRestored() error {
	kept, err := l.dir.Load().ReadKept(l.folder.Path)
	if kept != nil && kept.TopicID != l.topicID {
		l.restoredFrom.Store(kept)
	}
	return err
}

// RestoredFrom returns what the log was restored from, or nil if it was not or that is confirmed.
func (l *Log) RestoredFrom() *Kept { return l.restoredFrom.Load() }

// ConfirmRestore records that a restored log's topic exists.
func (l *Log) ConfirmRestore() error {
	if l.RestoredFrom() == nil {
		return nil
	}
	return l.dir.Load().UnlessStalled(func() error {
		return l.withMaintenanceLock(func() error {
			if err := l.env.files.Remove(l.folder.Named(logdir.KeptFile)); err != nil {
				return err
			}
			l.restoredFrom.Store(nil)
			return l.env.files.SyncDir(l.folder.Path)
		})
	})
}

// Unrestore makes a restored log the kept replica that it was. Any other log stays.
func (m *Manager) Unrestore(l *Log) error {
	kept := l.RestoredFrom()
	if kept == nil || m.Get(l.tp) != l {
		return nil
	}
	return m.remove(l.tp, func(_ *Log, d *logdir.Dir, path string) error { return d.KeepAgain(path, *kept) })
}

// AbortTransactions ends each open transaction of a restored log with an abort marker, and flushes them.
// Coordinators write no markers for a deleted topic, so nothing else would end them.
func (l *Log) AbortTransactions(leaderEpoch int32) error {
	return l.dir.Load().UnlessStalled(func() error {
		for _, p := range l.inOpenTransactions() {
			marker, err := l.Validate(EncodeBatch([]Record{{
				Timestamp: l.env.nowMs(), ProducerID: p.ID, ProducerEpoch: p.Epoch, Transactional: true, Control: true,
				Key:   (&kmsg.ControlRecordKey{Type: kmsg.ControlRecordKeyTypeAbort}).AppendTo(nil),
				Value: (&kmsg.EndTxnMarker{CoordinatorEpoch: max(p.CoordinatorEpoch, 0)}).AppendTo(nil),
			}}), FromCoordinator, -1)
			if err == nil {
				_, err = l.AppendAsLeader(marker, leaderEpoch)
			}
			if err != nil {
				return err
			}
		}
		return l.Flush()
	})
}

package log

import (
	"errors"
	"fmt"
	"slices"

	"github.com/klamm/klamm/log/internal/logdir"
)

// MayHaveLostWrites reports whether the broker may have lost records that it once held: a dir
// is new, recovery truncated a log, or the last stop was unclean and the machine has rebooted
// since. The flag survives restarts until ClearLostWritesFlag.
func (m *Manager) MayHaveLostWrites() bool {
	return slices.ContainsFunc(m.dirs.Dirs, (*logdir.Dir).MayHaveLostWrites)
}

// ClearLostWritesFlag records that the cluster has been told of MayHaveLostWrites.
func (m *Manager) ClearLostWritesFlag() error {
	var errs []error
	for _, d := range m.dirs.Dirs {
		if d.Offline() == nil {
			errs = append(errs, d.HandleError(d.SetLostWrites(false)))
		}
	}
	return errors.Join(errs...)
}

// MissingAtStartup returns the committed offsets that the checkpoints listed, and that Open did not find.
func (m *Manager) MissingAtStartup() map[TopicPartition]Extent { return m.missing }

// HasOfflineDir reports whether a dir is offline. A replica that should exist
// but is absent may then be in it, and must not be created again.
func (m *Manager) HasOfflineDir() bool { return m.dirs.HasOffline() }

// StalledDirs returns the log dirs that have stopped responding.
func (m *Manager) StalledDirs() []string { return m.dirs.StalledPaths() }

// Slow reports whether a disk is slow to respond, but not yet stalled.
func (m *Manager) Slow() bool { return m.dirs.Slow() }

// DirInfo describes one log dir.
type DirInfo struct {
	Path string
	// Err is why the dir is offline or stalled, in which case the rest is empty and the sizes are -1.
	Err                     error
	TotalBytes, UsableBytes int64
	Replicas                []ReplicaInfo
}

// ReplicaInfo describes one replica in a dir.
type ReplicaInfo struct {
	TopicPartition
	Size int64
	// Future marks the copy that a move is making. Its OffsetLag is how far it is
	// behind the log; that of a live replica is always zero.
	Future    bool
	OffsetLag int64
}

// Dirs describes the log dirs, in the order of Options.Dirs.
func (m *Manager) Dirs() []DirInfo {
	infos := make([]DirInfo, len(m.dirs.Dirs))
	for i, d := range m.dirs.Dirs {
		var total, usable int64
		err := d.Offline()
		if err == nil {
			err = d.HandleError(d.UnlessStalled(func() (err error) {
				total, usable, err = m.env.files.Space(d.Path)
				return err
			}))
		}
		if err != nil {
			infos[i] = DirInfo{Path: d.Path, Err: err, TotalBytes: -1, UsableBytes: -1}
			continue
		}
		info := DirInfo{Path: d.Path, TotalBytes: total, UsableBytes: usable}
		for l := range logsIn(d) {
			if l.dir.Load() == d {
				info.Replicas = append(info.Replicas, ReplicaInfo{TopicPartition: l.tp, Size: l.Size()})
			}
		}
		for _, p := range m.mover.MovesInto(d) {
			info.Replicas = append(info.Replicas, ReplicaInfo{p.TopicPartition, p.Size, true, p.OffsetLag})
		}
		infos[i] = info
	}
	return infos
}

// SetMoveRate limits how fast replicas are copied between dirs. Zero is no limit.
func (m *Manager) SetMoveRate(bytesPerSecond int64) { m.mover.BytesPerSecond.Store(bytesPerSecond) }

// Move begins to move a replica to another log dir and returns. The Log stays
// in use throughout, and is the same value afterwards. Naming its current dir
// cancels a move. If the replica does not exist, it will be created in that dir.
// Move fails with ErrUnknownDir or ErrStorage.
func (m *Manager) Move(tp TopicPartition, dir string) (exists bool, err error) {
	to := m.dirs.Find(dir)
	if to == nil {
		return false, fmt.Errorf("%w: %s", ErrUnknownDir, dir)
	}
	err = m.withChangeLock(func() error {
		l, err := m.find(tp)
		exists = l != nil
		if err := errors.Join(err, to.Offline()); err != nil {
			return err
		}
		if l == nil {
			m.mover.Prefer(tp, to)
			return nil
		}
		return m.mover.Start(logHandle{l}, to)
	})
	return exists, err
}

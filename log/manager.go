package log

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klamm/klamm/log/internal/vfs"
)

// Manager holds a broker's log dirs and the logs in them.
type Manager struct {
	options  Options
	env      *environment
	dirs     []*dir
	manual   bool
	worker   worker
	mover    mover
	scrubbed atomic.Int64
	// unwatched is the filesystem for probes.
	unwatched        vfs.FS
	abandonedChanges atomic.Int32
	// shortfalls is filled by Open.
	shortfalls map[TopicPartition]Extent

	// changing admits one creation, deletion or change of dir at a time. It is taken before any lock of a log.
	changing sync.Mutex
	serial   uint64 // Makes folder names unique.
	closed   bool

	mu      sync.RWMutex // Never held across I/O.
	logs    map[TopicPartition]*Log
	offline map[TopicPartition]*dir
}

// Get returns a log, or nil if it is absent or offline.
func (m *Manager) Get(tp TopicPartition) *Log {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.logs[tp]
}

// Logs returns the online logs, ordered by name.
func (m *Manager) Logs() []*Log {
	m.mu.RLock()
	logs := slices.Collect(maps.Values(m.logs))
	m.mu.RUnlock()
	slices.SortFunc(logs, compareLogs)
	return logs
}

// find is Get with an error for a replica in an offline dir.
func (m *Manager) find(tp TopicPartition) (*Log, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if d := m.offline[tp]; d != nil {
		return nil, d.failed()
	}
	if l := m.logs[tp]; l != nil {
		return l, l.home.Load().unusable()
	}
	return nil, nil
}

// GetOrCreate returns a log, which it makes in the dir with the fewest if it is
// absent. A zero id matches any topic. It fails with ErrStorage for a replica
// known to be in an offline dir.
func (m *Manager) GetOrCreate(tp TopicPartition, topicID [16]byte) (*Log, error) {
	l, err := m.find(tp)
	if l == nil && err == nil {
		err = m.change(func() error { return m.create(tp, topicID) })
		if l = m.Get(tp); l == nil {
			err = cmp.Or(err, ErrClosed)
		}
	}
	if err == nil && topicID != [16]byte{} && topicID != l.TopicID() {
		err = l.home.Load().unlessStalled(func() error { return l.claim(topicID) })
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (m *Manager) create(tp TopicPartition, topicID [16]byte) error {
	if parsed, stage, ok := parseFolder(tp.String()); !ok || parsed != tp || stage != "" || len(tp.String()) > maxNameLength {
		return fmt.Errorf("%q is not a valid name for a partition", tp)
	}
	m.changing.Lock()
	defer m.changing.Unlock()
	if m.closed {
		return ErrClosed
	}
	if l, err := m.find(tp); l != nil || err != nil {
		return err
	}
	var errs []error
	for _, d := range m.placements(tp) {
		// A deleted namesake's checkpoints must not apply to the new log.
		err := d.retract(&Log{tp: tp})
		var l *Log
		if err == nil {
			l, err = createLog(d, tp, topicID)
		}
		if err != nil {
			errs = append(errs, d.failure(err))
			continue
		}
		d.add(l)
		m.mu.Lock()
		m.logs[tp] = l
		m.mu.Unlock()
		// Reconfigure may have passed while the log was not listed yet.
		l.reconfigure()
		return nil
	}
	return errors.Join(append(errs, fmt.Errorf("%w: no log dir can take %s", ErrStorage, tp))...)
}

// placements returns the online dirs, the best for a new log first.
func (m *Manager) placements(tp TopicPartition) []*dir {
	preferred := m.mover.takePreference(tp)
	cost := func(d *dir) int {
		switch {
		case d == preferred:
			return -1
		case d.full():
			return 1 << 30
		}
		return d.count()
	}
	dirs := slices.DeleteFunc(slices.Clone(m.dirs), func(d *dir) bool { return d.unusable() != nil })
	slices.SortStableFunc(dirs, func(a, b *dir) int { return cost(a) - cost(b) })
	return dirs
}

// Delete closes a log and removes its folder after file.delete.delay.ms. An absent log is no error.
func (m *Manager) Delete(tp TopicPartition) error {
	return m.change(func() error { return m.forget(tp, m.discardFolder) })
}

// SetAside closes a log and renames its folder to -stray, where it stays until
// an operator removes it. An absent log is no error.
func (m *Manager) SetAside(tp TopicPartition) (folder string, _ error) {
	var stray string
	rename := func(d *dir, _ *Log, path string) error {
		m.serial++
		stray = filepath.Join(d.path, stagedName(tp, strayStage, m.env.now(), m.serial))
		if err := m.env.files.Rename(path, stray); err != nil {
			return err
		}
		m.env.logger.Warn().Stringer("partition", tp).Str("folder", stray).Msg("set a replica aside; remove the folder once it is not needed")
		return nil
	}
	if err := m.change(func() error { return m.forget(tp, rename) }); err != nil {
		return "", err
	}
	return stray, nil
}

func (m *Manager) forget(tp TopicPartition, dispose func(d *dir, l *Log, path string) error) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	if m.closed {
		return ErrClosed
	}
	l, err := m.find(tp)
	if l == nil || err != nil {
		return err
	}
	if err := m.cancelMove(tp); err != nil {
		return err
	}
	l.upkeep.Lock()
	defer l.upkeep.Unlock()
	l.shut()
	d := l.home.Load()
	if err := dispose(d, l, l.folder.Path); err != nil {
		return d.failure(vfs.Fatal(err))
	}
	d.remove(l)
	m.mu.Lock()
	delete(m.logs, tp)
	m.mu.Unlock()
	return nil
}

// discardFolder renames a log's folder to -delete and queues its removal. The caller holds changing.
func (m *Manager) discardFolder(d *dir, l *Log, path string) error {
	m.serial++
	doomed := filepath.Join(d.path, stagedName(l.tp, deleteStage, m.env.now(), m.serial))
	err := m.env.files.Rename(path, doomed)
	if vfs.IsFull(err) {
		return m.env.files.Remove(path)
	}
	if err != nil {
		return err
	}
	due := addMs(m.env.nowMs(), l.config.Load().FileDeleteDelayMs)
	if d.full() {
		due = 0
	}
	m.env.trash.add(trashTask{d, doomed}, due)
	return nil
}

// Reconfigure asks ConfigFor again for one topic's settings, or with "" for every topic's.
func (m *Manager) Reconfigure(topic string) {
	for _, d := range m.dirs {
		_ = d.unlessStalled(func() error { // its caller reconfigures everything when a stall ends
			for _, l := range d.list() {
				if topic == "" || l.tp.Topic == topic {
					l.reconfigure()
				}
			}
			return nil
		})
	}
}

// MayHaveLostWrites reports whether this start cannot vouch for all that the
// broker once held: a dir is new, a log was cut, or the last stop was unclean
// and the machine has rebooted since. The answer survives restarts until ClearLostWritesFlag.
func (m *Manager) MayHaveLostWrites() bool {
	return slices.ContainsFunc(m.dirs, (*dir).mayHaveLostWrites)
}

// ClearLostWritesFlag records that the cluster has been told of MayHaveLostWrites.
func (m *Manager) ClearLostWritesFlag() error {
	var errs []error
	for _, d := range m.dirs {
		if d.failed() == nil {
			errs = append(errs, d.failure(d.setLost(false)))
		}
	}
	return errors.Join(errs...)
}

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
	infos := make([]DirInfo, len(m.dirs))
	for i, d := range m.dirs {
		info := DirInfo{Path: d.path}
		if info.Err = d.failed(); info.Err == nil {
			var total, usable int64
			info.Err = d.failure(d.unlessStalled(func() (err error) {
				total, usable, err = m.env.files.Space(d.path)
				return err
			}))
			if info.Err == nil {
				info.TotalBytes, info.UsableBytes = total, usable
			}
		}
		if info.Err != nil {
			infos[i] = DirInfo{Path: d.path, Err: info.Err, TotalBytes: -1, UsableBytes: -1}
			continue
		}
		for _, l := range d.list() {
			if l.home.Load() == d {
				info.Replicas = append(info.Replicas, ReplicaInfo{TopicPartition: l.tp, Size: l.Size()})
			}
		}
		info.Replicas = append(info.Replicas, m.mover.describe(d)...)
		infos[i] = info
	}
	return infos
}

// HasOfflineDir reports whether a dir is offline. A replica that should exist
// but is absent may then be in it, and must not be made anew.
func (m *Manager) HasOfflineDir() bool {
	return slices.ContainsFunc(m.dirs, func(d *dir) bool { return d.failed() != nil })
}

func (m *Manager) dirAt(path string) *dir {
	for _, d := range m.dirs {
		if d.path == filepath.Clean(path) {
			return d
		}
	}
	return nil
}

// takeOffline closes the logs of a failed dir and returns their names.
func (m *Manager) takeOffline(d *dir) []TopicPartition {
	var names []TopicPartition
	m.mu.Lock()
	for _, l := range d.list() {
		if l.home.Load() == d {
			names = append(names, l.tp)
			m.offline[l.tp] = d
			delete(m.logs, l.tp)
		}
	}
	m.mu.Unlock()
	return names
}

// Close flushes and closes every log and marks the dirs as cleanly stopped.
func (m *Manager) Close() error {
	m.changing.Lock()
	closed := m.closed
	m.closed = true
	m.changing.Unlock()
	if closed {
		return nil
	}
	m.worker.stop()
	var errs []error
	for _, d := range m.dirs {
		errs = append(errs, m.closeDir(d), d.release())
	}
	return errors.Join(errs...)
}

func (m *Manager) closeDir(d *dir) error {
	logs, wasOffline := d.list(), d.failed() != nil
	errs := make([]error, len(logs))
	m.inParallel(len(logs), func(i int) { errs[i] = logs[i].finish() })
	if wasOffline {
		return nil
	}
	var err error
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		err = errs[i]
	}
	// A recovery point that is not saved only costs a longer scan.
	err = errors.Join(err, d.checkpoint(recoveryPoints, highWatermarks, startOffsets, cleanedOffsets))
	if err == nil {
		err = d.markClean()
	}
	if vfs.IsFull(err) {
		m.env.logger.Warn().Str("dir", d.path).Err(err).Msg("a log dir is too full to be marked as clean; the next start will check it")
		return nil
	}
	if err == nil {
		err = m.env.files.Remove(filepath.Join(d.path, lockFile))
	}
	return d.failure(err)
}

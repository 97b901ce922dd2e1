package log

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/log/internal/background"
	"github.com/klamm/klamm/log/internal/logdir"
	"github.com/klamm/klamm/log/internal/move"
	"github.com/klamm/klamm/log/internal/scrub"
)

// Manager holds a broker's log dirs and the logs in them.
type Manager struct {
	cleanerFigures       CleanerFigures
	env                  *environment
	dirs                 *logdir.Set
	mover                *move.Mover
	scrubber             scrub.Scrubber
	cleanerConfig        *background.Variable[CleanerConfig]
	producerIDExpiration *background.Variable[time.Duration]
	// missing is filled by Open.
	missing map[TopicPartition]Extent

	// changeMu admits one creation, deletion or change of dir at a time. It is taken before any lock of a log.
	changeMu sync.Mutex
	closed   bool

	mu      sync.RWMutex // Never held across I/O.
	logs    map[TopicPartition]*Log
	offline map[TopicPartition]*logdir.Dir
}

// logsIn yields the logs that a dir lists, ordered by name.
func logsIn(d *logdir.Dir) iter.Seq[*Log] {
	return func(yield func(*Log) bool) {
		for _, r := range d.Replicas() {
			if !yield(r.(logHandle).Log) {
				return
			}
		}
	}
}

// withChangeLock runs change under changeMu, unless the Manager is closed.
func (m *Manager) withChangeLock(change func() error) error {
	m.changeMu.Lock()
	defer m.changeMu.Unlock()
	if m.closed {
		return ErrClosed
	}
	return change()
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
	slices.SortFunc(logs, func(a, b *Log) int { return CompareNames(a.tp, b.tp) })
	return logs
}

// find is Get with an error for a replica in an offline or stalled dir.
func (m *Manager) find(tp TopicPartition) (*Log, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if d := m.offline[tp]; d != nil {
		return nil, d.Offline()
	}
	if l := m.logs[tp]; l != nil {
		return l, l.dir.Load().Unusable()
	}
	return nil, nil
}

// GetOrCreate returns a log. If it is absent, it is created in the dir with the fewest logs.
// A zero id matches any topic. It fails with ErrStorage for a replica known to be in an offline dir.
func (m *Manager) GetOrCreate(tp TopicPartition, topicID [16]byte) (*Log, error) {
	l, err := m.find(tp)
	if l == nil && err == nil {
		err = m.dirs.RunChange(func() error {
			if !logdir.ValidName(tp) {
				return fmt.Errorf("%q is not a valid name for a partition", tp)
			}
			return m.withChangeLock(func() error { return m.create(tp, topicID) })
		})
		l = m.Get(tp)
		if l == nil {
			err = cmp.Or(err, ErrClosed)
		}
	}
	if err == nil && topicID != [16]byte{} && topicID != l.TopicID() {
		err = l.dir.Load().UnlessStalled(func() error { return l.assignTopicID(topicID) })
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (m *Manager) create(tp TopicPartition, topicID [16]byte) error {
	if l, err := m.find(tp); l != nil || err != nil {
		return err
	}
	var errs []error
	for _, d := range m.dirs.Candidates(m.mover.TakePreference(tp)) {
		// The checkpoints of a deleted replica of the same name must not apply to the new one.
		err := d.LowerCheckpoints(logHandle{&Log{tp: tp}})
		var l *Log
		if err == nil {
			l, err = createLog(m.env, d, tp, topicID)
		}
		if err != nil {
			errs = append(errs, d.HandleError(err))
			continue
		}
		m.add(d, l)
		return nil
	}
	return errors.Join(append(errs, fmt.Errorf("%w: no log dir can take %s", ErrStorage, tp))...)
}

func (m *Manager) add(d *logdir.Dir, l *Log) {
	d.Add(logHandle{l})
	m.mu.Lock()
	m.logs[l.tp] = l
	m.mu.Unlock()
	// Reconfigure may have run before the log was listed.
	l.reconfigure()
}

// Delete closes a log and removes its folder after file.delete.delay.ms. An absent log is no error.
func (m *Manager) Delete(tp TopicPartition) error {
	return m.remove(tp, func(l *Log, d *logdir.Dir, path string) error {
		return d.DeleteFolder(tp, path, l.config.Load().FileDeleteDelayMs)
	})
}

// MarkStray closes a log and renames its folder to -stray, where it stays until
// an operator removes it. An absent log is no error.
func (m *Manager) MarkStray(tp TopicPartition) (folder string, _ error) {
	var stray string // Not the result variable, since an abandoned call may set it later.
	err := m.remove(tp, func(_ *Log, d *logdir.Dir, path string) error {
		to, err := d.StrayFolder(tp, m.nestsStrays())
		if err != nil {
			return err
		}
		stray = to.Path
		if err := m.env.files.Rename(path, stray); err != nil {
			return err
		}
		if parent := filepath.Dir(stray); parent != d.Path {
			if err := m.env.files.SyncDir(parent); err != nil {
				return err
			}
		}
		m.env.Logger.Warn().Stringer("partition", tp).Str("folder", stray).Msg("set a replica aside; remove the folder once it is not needed")
		return nil
	})
	if err != nil {
		return "", err
	}
	return stray, nil
}

func (m *Manager) nestsStrays() bool { return m.env.NestStrays != nil && m.env.NestStrays() }

func (m *Manager) remove(tp TopicPartition, dispose func(l *Log, d *logdir.Dir, path string) error) error {
	change := func() error {
		l, err := m.find(tp)
		if l == nil || err != nil {
			return err
		}
		if err := m.mover.Cancel(tp); err != nil {
			return err
		}
		if err := l.remove(func(d *logdir.Dir, path string) error { return dispose(l, d, path) }); err != nil {
			return err
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.logs, tp)
		return nil
	}
	return m.dirs.RunChange(func() error { return m.withChangeLock(change) })
}

// Reconfigure calls ConfigFor again for one topic, or with "" for every topic.
// It skips a stalled dir, so the caller must reconfigure everything when a stall ends.
func (m *Manager) Reconfigure(topic string) {
	for _, d := range m.dirs.Dirs {
		_ = d.UnlessStalled(func() error {
			for _, r := range d.ReplicasOf(topic) {
				r.(logHandle).reconfigure()
			}
			return nil
		})
	}
}

// PartitionsOf names the logs of one topic, or with "" of every topic.
func (m *Manager) PartitionsOf(topic string) (names []TopicPartition) {
	for _, d := range m.dirs.Dirs {
		for _, r := range d.ReplicasOf(topic) {
			names = append(names, r.(logHandle).tp)
		}
	}
	return names
}

// takeOffline marks the logs of a failed dir as offline and returns their names.
func (m *Manager) takeOffline(d *logdir.Dir) (names []TopicPartition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for l := range logsIn(d) {
		if l.dir.Load() == d {
			names = append(names, l.tp)
			m.offline[l.tp] = d
			delete(m.logs, l.tp)
		}
	}
	return names
}

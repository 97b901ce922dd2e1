// Package move moves replicas between the log dirs of one broker (KIP-113).
//
// A move copies the log's files into a -future folder in rounds, while the log stays in use. When little
// is left, it blocks appends and reads, copies the rest, renames the original to -delete and then gives
// the copy its name. So after a crash either the original exists and wins, or only the complete copy does.
//
// Start and Cancel must be called under the change lock, and Resume before Schedule. The rest is safe for concurrent use.
package move

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klamm/klamm/log/internal/background"
	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/logdir"
	"github.com/klamm/klamm/log/internal/maintenance"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

const (
	// maxPreferences bounds the dirs remembered for replicas that do not exist yet.
	maxPreferences = 1 << 16
	// switchBytes is the most that a round may have copied for the switch to follow it.
	switchBytes = 4 << 20
)

// Mover runs the moves of one broker, one round at a time.
type Mover struct {
	// BytesPerSecond limits the copying. Zero is no limit.
	BytesPerSecond atomic.Int64

	dirs           *logdir.Set
	withChangeLock func(func() error) error
	rounds         background.Queue[*move]

	mu          sync.Mutex // Taken last.
	moves       map[logdir.TopicPartition]*move
	preferences map[logdir.TopicPartition]*logdir.Dir
}

// NewMover takes a function that runs a task while no replica is being created or deleted, or fails if the broker is stopping.
func NewMover(dirs *logdir.Set, withChangeLock func(func() error) error) *Mover {
	return &Mover{
		dirs: dirs, withChangeLock: withChangeLock,
		moves: map[logdir.TopicPartition]*move{}, preferences: map[logdir.TopicPartition]*logdir.Dir{},
	}
}

// Schedule starts the background job.
func (m *Mover) Schedule() { background.Consume(m.dirs.Scheduler, &m.rounds, m.runRound) }

// Prefer records the dir for a replica that does not exist yet.
func (m *Mover) Prefer(tp logdir.TopicPartition, d *logdir.Dir) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.preferences) >= maxPreferences {
		clear(m.preferences)
	}
	m.preferences[tp] = d
}

// TakePreference returns and forgets what Prefer recorded, or nil.
func (m *Mover) TakePreference(tp logdir.TopicPartition) *logdir.Dir {
	m.mu.Lock()
	defer m.mu.Unlock()
	d := m.preferences[tp]
	delete(m.preferences, tp)
	return d
}

func (m *Mover) get(tp logdir.TopicPartition) *move {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.moves[tp]
}

// end forgets a move and stops its copying.
func (m *Mover) end(mv *move) {
	m.mu.Lock()
	delete(m.moves, mv.log.TopicPartition())
	m.mu.Unlock()
	mv.cancel()
}

// Progress is how far a move has come.
type Progress struct {
	TopicPartition  logdir.TopicPartition
	Size, OffsetLag int64
}

// MovesInto describes the moves to a dir, ordered by name.
func (m *Mover) MovesInto(d *logdir.Dir) (all []Progress) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for tp, mv := range m.moves {
		if mv.to == d {
			all = append(all, Progress{tp, mv.bytes.Load(), max(mv.log.EndOffset()-mv.reached.Load(), 0)})
		}
	}
	slices.SortFunc(all, func(a, b Progress) int { return logdir.Compare(a.TopicPartition, b.TopicPartition) })
	return all
}

// Start begins to move a log, in place of any move to another dir. With the log's own dir it only cancels.
func (m *Mover) Start(l maintenance.Log, to *logdir.Dir) error {
	tp := l.TopicPartition()
	if current := m.get(tp); current != nil && current.to == to {
		return nil
	}
	if err := m.Cancel(tp); err != nil || l.Dir() == to {
		return err
	}
	mv := &move{log: l, to: to, folder: to.StagedFolder(tp, logdir.Future), copies: map[int64]*segmentCopy{}}
	if parsed, _, _ := logdir.ParseFolder(filepath.Base(mv.folder.Path)); parsed != tp {
		return fmt.Errorf("%w: the name of %s is too long for a move between dirs", logdir.ErrStorage, tp)
	}
	if err := m.dirs.Files.Mkdir(mv.folder.Path); err != nil {
		return to.HandleError(err)
	}
	mv.ctx, mv.cancel = context.WithCancel(m.dirs.Scheduler.Context())
	m.mu.Lock()
	m.moves[tp] = mv
	m.mu.Unlock()
	m.rounds.Add(mv, 0)
	return nil
}

// Resume deletes the copy that an interrupted move left, and starts that move again.
func (m *Mover) Resume(l maintenance.Log, f logdir.FutureFolder) {
	if f.Dir.Offline() != nil {
		return
	}
	err := f.Dir.HandleError(f.Dir.DeleteFolder(f.TopicPartition, f.Path, l.FileDeleteDelayMs()))
	if err == nil && m.get(f.TopicPartition) == nil {
		err = m.Start(l, f.Dir)
	}
	if err != nil {
		m.dirs.Logger.Error().Stringer("partition", f.TopicPartition).Err(err).Msg("cannot resume moving a replica")
	}
}

// Cancel ends a partition's move, if it has one, and deletes the copy.
func (m *Mover) Cancel(tp logdir.TopicPartition) error {
	mv := m.get(tp)
	if mv == nil {
		return nil
	}
	m.end(mv)
	mv.copying.Lock()
	defer mv.copying.Unlock()
	if mv.to.Offline() != nil {
		return nil
	}
	// The rename is synced, because start-up takes a copy without an original for the replica.
	err := mv.to.DeleteFolder(tp, mv.folder.Path, mv.log.FileDeleteDelayMs())
	if err == nil {
		err = m.dirs.Files.SyncDir(mv.to.Path)
	}
	return mv.to.HandleError(vfs.Fatal(err))
}

// runRound copies what is new, and then switches dirs if that was little.
func (m *Mover) runRound(mv *move) {
	mv.copying.Lock()
	copied, err := mv.catchUp(&m.BytesPerSecond)
	mv.copying.Unlock()
	if err == nil && copied > switchBytes {
		m.rounds.Add(mv, 0)
		return
	}
	l, tp := mv.log, mv.log.TopicPartition()
	_ = m.withChangeLock(func() error { // If the broker is stopping, the next start resumes the move.
		if m.get(tp) != mv {
			return nil
		}
		if err == nil {
			err = l.Maintain(mv.switchDirs)
		}
		switch {
		case err == nil:
			m.end(mv)
			m.dirs.Logger.Info().Stringer("partition", tp).Str("dir", mv.to.Path).Msg("replica moved")
		case l.Usable() == nil && mv.to.Offline() == nil:
			m.rounds.Add(mv, m.dirs.NowMs()+background.RetryMs)
		case l.Dir().Offline() != nil:
			m.end(mv) // The copy stays: if the switch had begun, it is the replica.
		default:
			m.dirs.Logger.Error().Stringer("partition", tp).Err(err).Msg("gave up moving a replica")
			_ = m.Cancel(tp) // The dir has logged why.
		}
		return nil
	})
}

// switchDirs completes the copy and makes it the replica.
func (mv *move) switchDirs(e maintenance.Editor) error {
	tp, from, files := e.TopicPartition(), e.Dir(), mv.folder.Pool
	// What the checkpoints say must be true of both folders.
	if err := e.FlushSealed(); err != nil {
		return err
	}
	return e.Relocate(func(r maintenance.Relocator) error {
		view := e.View()
		// A copy that ends in damage would fail to open, and take the destination dir offline.
		if _, intact, err := view.Segments.Active().LastBatch(); err != nil || !intact && view.Segments.Active().Size() > 0 {
			return cmp.Or(err, fmt.Errorf("%w: %s ends in damage", batch.ErrCorrupt, tp))
		}
		if err := mv.complete(e, view); err != nil {
			return err
		}
		mv.to.Add(mv.log)
		err := mv.to.WriteAllCheckpoints()
		if err == nil {
			err = files.SyncDir(mv.to.Path)
		}
		if err != nil {
			mv.to.Remove(tp)
			return mv.to.HandleError(err)
		}
		view.Segments.Retire()
		// The original is renamed first. A crash in between leaves only the copy, which the next start promotes.
		if err = from.DeleteFolder(tp, view.Folder.Path, e.FileDeleteDelayMs()); err == nil {
			err = files.SyncDir(from.Path)
		}
		if err != nil {
			mv.to.Remove(tp)
			return from.HandleError(vfs.Fatal(err))
		}
		from.Remove(tp)
		r.SetDir(mv.to)
		return vfs.Fatal(mv.promote(r, view))
	})
}

// promote gives the copy the replica's name and points the log at it.
func (mv *move) promote(r maintenance.Relocator, old maintenance.View) error {
	folder := mv.to.Folder(mv.log.TopicPartition().String())
	if err := folder.Pool.Rename(mv.folder.Path, folder.Path); err != nil {
		return err
	}
	if err := folder.Pool.SyncDir(mv.to.Path); err != nil {
		return err
	}
	folder.Inherit(old.Folder)
	segments := make(segment.List, len(old.Segments))
	for i, s := range old.Segments {
		segments[i] = folder.Open(mv.copies[s.Base].files, old.Segments.Limit(i, segment.Unsealed))
		if entry, known, _ := s.ManifestEntry(false); known {
			segments[i].RestoreManifestEntry(entry, mv.log.Compacted())
		}
		segments[i].AddFaults(s.Faults())
	}
	r.SetSegments(folder, segments)
	broken, err := segments.Active().Recover(segment.Recovery{From: old.End, Flushed: old.End, Limit: segment.Unsealed})
	if broken != nil {
		return fmt.Errorf("the moved replica ends in damage: %s", broken.Error())
	}
	return err
}

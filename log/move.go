package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// maxPreferences bounds the dirs remembered for replicas that do not exist yet.
const maxPreferences = 1 << 16

// mover holds the moves between dirs. They run one at a time.
type mover struct {
	agenda         agenda[*move]
	bytesPerSecond atomic.Int64

	mu          sync.Mutex // Taken last.
	moves       map[TopicPartition]*move
	preferences map[TopicPartition]*dir
}

// move is a replica on its way to another dir.
type move struct {
	log    *Log
	to     *dir
	folder *segment.Folder // The -future folder.
	cancel context.CancelFunc
	pace   pacer
	// copying is held while the folder is written to. It is taken before any lock of the log.
	copying sync.Mutex
	copies  map[int64]*segmentCopy
	cuts    int64
	// bytes and reached say how far the copy has come.
	bytes, reached atomic.Int64
}

func (v *mover) takePreference(tp TopicPartition) *dir {
	v.mu.Lock()
	defer v.mu.Unlock()
	d := v.preferences[tp]
	delete(v.preferences, tp)
	return d
}

func (v *mover) prefer(tp TopicPartition, d *dir) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.preferences == nil || len(v.preferences) >= maxPreferences {
		v.preferences = map[TopicPartition]*dir{}
	}
	v.preferences[tp] = d
}

// set makes mv the partition's move, or with nil ends it, and returns the one before.
func (v *mover) set(tp TopicPartition, mv *move) *move {
	v.mu.Lock()
	defer v.mu.Unlock()
	previous := v.moves[tp]
	if delete(v.moves, tp); mv != nil {
		if v.moves == nil {
			v.moves = map[TopicPartition]*move{}
		}
		v.moves[tp] = mv
	}
	return previous
}

func (v *mover) get(tp TopicPartition) *move {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.moves[tp]
}

func (v *mover) describe(d *dir) (futures []ReplicaInfo) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for tp, mv := range v.moves {
		if mv.to == d {
			futures = append(futures, ReplicaInfo{tp, mv.bytes.Load(), true, max(mv.log.EndOffset()-mv.reached.Load(), 0)})
		}
	}
	slices.SortFunc(futures, func(a, b ReplicaInfo) int { return CompareNames(a.TopicPartition, b.TopicPartition) })
	return futures
}

// SetMoveRate limits how fast replicas are copied between dirs. Zero is no limit.
func (m *Manager) SetMoveRate(bytesPerSecond int64) { m.mover.bytesPerSecond.Store(bytesPerSecond) }

// Move begins to move a replica to another log dir and returns. The Log stays
// in use throughout, and is the same value afterwards. Naming its current dir
// cancels a move. If the replica does not exist, it will be made in that dir.
// Move fails with ErrUnknownDir or ErrStorage.
func (m *Manager) Move(tp TopicPartition, dir string) (exists bool, err error) {
	to := m.dirAt(dir)
	if to == nil {
		return false, fmt.Errorf("%w: %s", ErrUnknownDir, dir)
	}
	m.changing.Lock()
	defer m.changing.Unlock()
	if m.closed {
		return false, ErrClosed
	}
	l, err := m.find(tp)
	if err = errors.Join(err, to.failed()); err != nil {
		return l != nil, err
	}
	if l == nil {
		m.mover.prefer(tp, to)
		return false, nil
	}
	if current := m.mover.get(tp); current != nil && current.to == to {
		return true, nil
	}
	if err := m.cancelMove(tp); err != nil || l.home.Load() == to {
		return true, err
	}
	return true, m.beginMove(l, to)
}

func (m *Manager) beginMove(l *Log, to *dir) error {
	m.serial++
	name := stagedName(l.tp, futureStage, m.env.now(), m.serial)
	if tp, _, _ := parseFolder(name); tp != l.tp {
		return fmt.Errorf("%w: the name of %s is too long for a move between dirs", ErrStorage, l.tp)
	}
	mv := &move{log: l, to: to, folder: to.folder(name), copies: map[int64]*segmentCopy{}}
	if err := m.env.files.Mkdir(mv.folder.Path); err != nil {
		return to.failure(err)
	}
	mv.pace.ctx, mv.cancel = context.WithCancel(m.worker.ctx)
	m.mover.set(l.tp, mv)
	m.mover.agenda.add(mv, 0)
	return nil
}

// cancelMove ends a partition's move, if it has one. The caller holds changing.
func (m *Manager) cancelMove(tp TopicPartition) error {
	mv := m.mover.set(tp, nil)
	if mv == nil {
		return nil
	}
	mv.cancel()
	mv.copying.Lock()
	defer mv.copying.Unlock()
	if mv.to.failed() != nil {
		return nil
	}
	// Synced, because a copy found without its original is taken for the replica.
	err := m.discardFolder(mv.to, mv.log, mv.folder.Path)
	if err == nil {
		err = m.env.files.SyncDir(mv.to.path)
	}
	return mv.to.failure(vfs.Fatal(err))
}

// closeEnough is how few bytes a round must copy for the next to run with appends shut out.
const closeEnough = 4 << 20

// move runs one round of a move, and the switch if little is left.
func (m *Manager) move(mv *move) {
	mv.copying.Lock()
	copied, err := mv.catchUp(&m.mover.bytesPerSecond)
	mv.copying.Unlock()
	if err == nil && copied > closeEnough {
		m.mover.agenda.add(mv, 0)
		return
	}
	m.changing.Lock()
	defer m.changing.Unlock()
	if m.mover.get(mv.log.tp) != mv || m.closed {
		return
	}
	if err == nil {
		err = mv.log.maintain(func() error { return m.switchDirs(mv) })
	}
	switch {
	case err == nil:
		m.mover.set(mv.log.tp, nil)
		mv.cancel()
		m.env.logger.Info().Stringer("partition", mv.log.tp).Str("dir", mv.to.path).Msg("replica moved")
	case mv.log.usable() == nil && mv.to.failed() == nil:
		m.mover.agenda.add(mv, m.env.nowMs()+retryMs)
	case mv.log.home.Load().failed() != nil:
		// The copy stays: if the switch had begun, it is the replica.
		m.mover.set(mv.log.tp, nil)
		mv.cancel()
	default:
		m.env.logger.Error().Stringer("partition", mv.log.tp).Err(err).Msg("gave up moving a replica")
		_ = m.cancelMove(mv.log.tp) // The dir has logged why.
	}
}

// switchDirs completes the copy and makes it the replica. The caller holds changing and upkeep.
func (m *Manager) switchDirs(mv *move) error {
	l, from := mv.log, mv.log.home.Load()
	// What the checkpoints say must be true of both folders.
	if err := l.flush(false); err != nil {
		return err
	}
	return l.exclusively(func() error {
		// The copy could not be opened, and that would be held against its dir.
		if _, intact, err := l.active().LastBatch(); err != nil || !intact && l.active().Size() > 0 {
			return cmp.Or(err, fmt.Errorf("%w: %s ends in damage", ErrCorruptBatch, l.tp))
		}
		if err := mv.complete(); err != nil {
			return err
		}
		mv.to.add(l)
		err := mv.to.checkpoint(recoveryPoints, highWatermarks, startOffsets, cleanedOffsets)
		if err == nil {
			err = m.env.files.SyncDir(mv.to.path)
		}
		if err != nil {
			mv.to.remove(l)
			return mv.to.failure(err)
		}
		for _, s := range l.segments {
			s.Retire()
		}
		// The original goes first. A crash in between leaves only the copy, which the next start adopts.
		if err = m.discardFolder(from, l, l.folder.Path); err == nil {
			err = m.env.files.SyncDir(from.path)
		}
		if err != nil {
			mv.to.remove(l)
			return from.failure(vfs.Fatal(err))
		}
		from.remove(l)
		l.home.Store(mv.to)
		return vfs.Fatal(mv.adopt())
	})
}

// adopt gives the copy the replica's name and points the log at it.
func (mv *move) adopt() error {
	l, folder := mv.log, mv.to.folder(mv.log.tp.String())
	if err := l.env.files.Rename(mv.folder.Path, folder.Path); err != nil {
		return err
	}
	if err := l.env.files.SyncDir(mv.to.path); err != nil {
		return err
	}
	folder.IndexInterval.Store(l.folder.IndexInterval.Load())
	folder.OnFault = l.folder.OnFault
	segments, end := make([]*segment.Segment, len(l.segments)), l.end.Load()
	for i := range segments {
		limit := int64(segment.Unsealed)
		if i+1 < len(segments) {
			limit = l.segments[i+1].Base
		}
		segments[i] = folder.Open(mv.copies[l.segments[i].Base].files, limit)
		if claim, known, _ := l.segments[i].Claim(false); known {
			segments[i].Adopt(claim, l.claims.compacted())
		}
		segments[i].AddFaults(l.segments[i].Faults())
	}
	l.folder = folder
	l.view.Lock()
	l.setSegments(segments)
	l.view.Unlock()
	broken, err := l.active().Recover(segment.Recovery{From: end, Flushed: end, Limit: segment.Unsealed})
	if broken != nil {
		return fmt.Errorf("the moved replica ends in damage: %s", broken.Error())
	}
	return err
}

// settleFutures adopts a copy whose original is gone, since a move was then
// interrupted during its switch. With a dir offline that cannot be known.
func (m *Manager) settleFutures(found *survey) {
	found.futures = slices.DeleteFunc(found.futures, func(f future) bool {
		if found.homes[f.tp] != nil {
			return false
		}
		if m.HasOfflineDir() {
			return true
		}
		m.env.logger.Warn().Str("folder", f.path).Msg("adopting the copy of a replica whose move was interrupted")
		// It might instead be an unfinished copy of a replica on a disk that was replaced.
		err := f.dir.setLost(true)
		if err == nil {
			err = m.env.files.Rename(f.path, filepath.Join(f.dir.path, f.tp.String()))
		}
		if err == nil {
			err = m.env.files.SyncDir(f.dir.path)
		}
		_ = f.dir.failure(vfs.Fatal(err)) // Collected by the caller.
		found.homes[f.tp] = f.dir
		return true
	})
}

// resumeMoves begins the interrupted moves again, from nothing.
func (m *Manager) resumeMoves(futures []future) {
	for _, f := range futures {
		l := m.logs[f.tp]
		if l == nil || f.dir.failed() != nil {
			continue
		}
		err := f.dir.failure(m.discardFolder(f.dir, l, f.path))
		if err == nil && l.home.Load() != f.dir && m.mover.get(f.tp) == nil {
			err = m.beginMove(l, f.dir)
		}
		if err != nil {
			m.env.logger.Error().Stringer("partition", f.tp).Err(err).Msg("cannot resume moving a replica")
		}
	}
}

package logdir

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/vfs"
)

// LastRun is how the previous process to use a dir ended.
type LastRun struct {
	// Clean means that it flushed and closed every log.
	Clean bool
	// Crashed means that it was klamm, did not stop cleanly, and left its recovery points.
	Crashed bool
	// PowerLost means that it Crashed and the page cache was lost, so any unsynced write may be missing.
	PowerLost bool
}

// Stored is a replica's folder as start-up found it.
type Stored struct {
	TopicPartition TopicPartition
	Dir            *Dir
	LastRun
	// These are its lines in the dir's checkpoints, or zero.
	RecoveryPoint, HighWatermark, StartOffset, CleanedOffset int64
}

// FutureFolder is the copy that an interrupted move between dirs left behind.
type FutureFolder struct {
	TopicPartition TopicPartition
	Dir            *Dir
	Path           string
}

// Contents is what start-up found in the dirs.
type Contents struct {
	// Replicas is ordered by name.
	Replicas []Stored
	// Futures holds the copies whose originals exist.
	Futures []FutureFolder
	// Missing holds the replicas that a checkpoint lists but that have no folder.
	Missing []Stored

	dirOf map[TopicPartition]*Dir
	// dropped holds the replicas whose absence a -delete or -stray folder explains.
	dropped map[TopicPartition]bool
}

// Open checks and locks the dirs, records that a run has begun, and lists the replicas.
// The caller recovers those, and then calls MarkRecovered on each dir.
func (s *Set) Open(identity checkpoint.Meta) (*Contents, error) {
	found := &Contents{dirOf: map[TopicPartition]*Dir{}, dropped: map[TopicPartition]bool{}}
	runs := map[*Dir]LastRun{}
	// Nothing is written until every dir has passed the first step.
	for _, step := range []func(*Dir) error{
		func(d *Dir) error {
			_, _, err := d.checkIdentity(identity)
			return err
		},
		(*Dir).acquire,
		found.list,
		func(d *Dir) (err error) {
			runs[d], err = d.beginRun(identity, found)
			return err
		},
	} {
		if err := s.StartupStep(step); err != nil {
			return nil, err
		}
	}
	s.promoteOrphanedFutures(found)
	for tp, d := range found.dirOf {
		found.Replicas = append(found.Replicas, d.stored(tp, runs[d]))
	}
	slices.SortFunc(found.Replicas, func(a, b Stored) int { return Compare(a.TopicPartition, b.TopicPartition) })
	return found, nil
}

func (d *Dir) stored(tp TopicPartition, run LastRun) Stored {
	return Stored{
		TopicPartition: tp, Dir: d, LastRun: run,
		RecoveryPoint: d.saved[RecoveryPoints].offset(tp), HighWatermark: d.saved[HighWatermarks].offset(tp),
		StartOffset: d.saved[StartOffsets].offset(tp), CleanedOffset: d.saved[CleanedOffsets].offset(tp),
	}
}

// StartupStep runs a step on each online dir. An error takes that dir offline.
// It fails only on a configuration error, or when no dir is left.
func (s *Set) StartupStep(step func(*Dir) error) error {
	var causes []error
	for _, d := range s.Dirs {
		if d.Offline() == nil {
			err := step(d)
			if IsConfigError(err) {
				return err
			}
			_ = d.HandleError(vfs.Fatal(err)) // Collected below.
		}
		if err := d.Offline(); err != nil {
			causes = append(causes, err)
		}
	}
	if len(causes) == len(s.Dirs) {
		return errors.Join(causes...)
	}
	return nil
}

func (c *Contents) list(d *Dir) error {
	entries, err := d.set.Files.List(d.Path)
	if err != nil {
		return err
	}
	var checkpointed time.Time
	if i := slices.IndexFunc(entries, func(e vfs.Entry) bool { return e.Name == checkpointFiles[HighWatermarks] }); i >= 0 {
		checkpointed = entries[i].ModTime
	}
	for _, e := range entries {
		path := filepath.Join(d.Path, e.Name)
		switch tp, stage, ok := ParseFolder(e.Name); {
		case !e.IsDir:
		case ok && tp == StrayParent && stage == Live:
			if err := c.listNestedStrays(d); err != nil {
				return err
			}
		case stage == Stray:
			c.dropped[tp] = true
		case !ok:
			d.set.Logger.Warn().Str("folder", path).Msg("skipping a folder that is not named like a partition")
		case stage == Delete:
			kept, err := d.findKept(path)
			if err != nil {
				return err
			}
			c.dropped[tp] = c.dropped[tp] || kept == nil || kept.mayStillBeListed(checkpointed)
		case stage == Future:
			c.Futures = append(c.Futures, FutureFolder{tp, d, path})
		case c.dirOf[tp] != nil:
			return configError{fmt.Errorf("%s is in both %s and %s: remove the stale copy", tp, c.dirOf[tp].Path, d.Path)}
		default:
			c.dirOf[tp] = d
		}
	}
	return nil
}

// beginRun reads how the last run ended, and records that a new one has begun.
func (d *Dir) beginRun(identity checkpoint.Meta, found *Contents) (run LastRun, err error) {
	files := d.set.Files
	stored, used, err := d.checkIdentity(identity)
	if err != nil {
		return run, err
	}
	state, err := d.readState()
	if err != nil {
		return run, err
	}
	cleanPath := filepath.Join(d.Path, CleanShutdownFile)
	if _, err = vfs.ReadFile(files, cleanPath); err != nil && !vfs.IsMissing(err) {
		return run, err
	}
	run.Clean = err == nil
	if err := d.loadCheckpoints(); err != nil {
		return run, err
	}
	boot := d.bootID()
	cacheLost := !run.Clean && (state.boot != boot || boot == unknownBoot)
	run.Crashed = !run.Clean && state.boot != "" && d.saved[RecoveryPoints].current
	run.PowerLost = run.Crashed && cacheLost
	d.lostWrites = state.lost || !used || cacheLost
	d.findMissing(run, found)

	if run.PowerLost {
		// The old boot id stays until recovery is over, in case that is interrupted too.
		boot = state.boot
	}
	if err := d.writeState(runState{boot, d.lostWrites}); err != nil && !vfs.IsFull(err) {
		return run, err
	}
	if stored != identity {
		err := vfs.ReplaceFile(files, filepath.Join(d.Path, metaFile), checkpoint.FormatMeta(identity))
		if err == nil {
			err = files.SyncDir(filepath.Dir(d.Path))
		}
		if err != nil && (!used || !vfs.IsFull(err)) {
			return run, err
		}
	}
	if err := files.Remove(cleanPath); err != nil {
		return run, err
	}
	if !run.Clean && used {
		d.set.Logger.Info().Str("dir", d.Path).Msg("the last stop was not clean; checking what was not flushed")
	}
	return run, files.SyncDir(d.Path)
}

// findMissing counts as lost each replica that had records according to the checkpoints, and has no folder.
func (d *Dir) findMissing(run LastRun, found *Contents) {
	lines := d.saved[RecoveryPoints].lines
	if !run.Clean {
		// Recovery points lag by a minute, and leave out the active segment.
		lines = d.saved[HighWatermarks].lines
	}
	for _, line := range lines {
		if tp := nameOf(line); line.Offset > 0 && found.dirOf[tp] == nil && (run.Clean || !found.dropped[tp]) {
			d.set.Logger.Warn().Stringer("partition", tp).Str("dir", d.Path).Msg("a replica's folder has disappeared")
			d.lostWrites = true
			found.Missing = append(found.Missing, d.stored(tp, run))
		}
	}
}

// promoteOrphanedFutures makes a future folder the replica if its original is gone, which means that a
// move was interrupted between its two renames. With a dir offline the original may be there, so it does nothing.
func (s *Set) promoteOrphanedFutures(found *Contents) {
	found.Futures = slices.DeleteFunc(found.Futures, func(f FutureFolder) bool {
		if found.dirOf[f.TopicPartition] != nil {
			return false
		}
		if s.HasOffline() {
			return true
		}
		s.Logger.Warn().Str("folder", f.Path).Msg("adopting the copy of a replica whose move was interrupted")
		// It might instead be an unfinished copy of a replica on a disk that was replaced.
		err := f.Dir.SetLostWrites(true)
		if err == nil {
			err = s.Files.Rename(f.Path, filepath.Join(f.Dir.Path, f.TopicPartition.String()))
		}
		if err == nil {
			err = s.Files.SyncDir(f.Dir.Path)
		}
		_ = f.Dir.HandleError(vfs.Fatal(err)) // The next StartupStep collects it.
		found.dirOf[f.TopicPartition] = f.Dir
		return true
	})
}

// MarkRecovered records the current boot id, once every log in the dir has been recovered.
func (d *Dir) MarkRecovered() {
	if d.Offline() != nil {
		return
	}
	if err := d.writeState(runState{d.bootID(), d.lostWrites}); !vfs.IsFull(err) {
		_ = d.HandleError(vfs.Fatal(err)) // The next StartupStep collects it.
	}
}

// MarkClosed marks the shutdown as clean, unless closing the logs or writing the checkpoints failed with err.
func (d *Dir) MarkClosed(err error) error {
	if err == nil {
		err = d.markClean()
	}
	if vfs.IsFull(err) {
		d.set.Logger.Warn().Str("dir", d.Path).Err(err).Msg("a log dir is too full to be marked as clean; the next start will check it")
		return nil
	}
	if err == nil {
		err = d.set.Files.Remove(filepath.Join(d.Path, lockFile))
	}
	return d.HandleError(err)
}

package logdir

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/vfs"
)

// Checkpoint is one of a dir's offset checkpoint files.
type Checkpoint int

// The checkpoints.
const (
	RecoveryPoints Checkpoint = iota
	HighWatermarks
	StartOffsets
	CleanedOffsets
	checkpointCount
)

var checkpointFiles = [checkpointCount]string{
	"recovery-point-offset-checkpoint", "replication-offset-checkpoint", "log-start-offset-checkpoint", "cleaner-offset-checkpoint",
}

// savedCheckpoint is the content of one checkpoint file.
type savedCheckpoint struct {
	lines []checkpoint.Offset // Sorted.
	// current is false if the file is missing or damaged, or a write to it failed.
	current bool
}

func nameOf(line checkpoint.Offset) TopicPartition { return TopicPartition{line.Topic, line.Partition} }

func lineFor(tp TopicPartition, offset int64) checkpoint.Offset {
	return checkpoint.Offset{Topic: tp.Topic, Partition: tp.Partition, Offset: offset}
}

func compareLine(line checkpoint.Offset, tp TopicPartition) int { return Compare(nameOf(line), tp) }

func (c *savedCheckpoint) offset(tp TopicPartition) int64 {
	if i, found := slices.BinarySearchFunc(c.lines, tp, compareLine); found {
		return c.lines[i].Offset
	}
	return 0
}

// loadCheckpoints reads the four files. A damaged one counts as empty, which is always safe.
func (d *Dir) loadCheckpoints() error {
	for kind, name := range checkpointFiles {
		path := filepath.Join(d.Path, name)
		content, err := vfs.ReadFile(d.set.Files, path)
		if vfs.IsMissing(err) {
			continue
		}
		if err != nil {
			return err
		}
		lines, err := checkpoint.ParseOffsets(content)
		if err != nil {
			d.set.Logger.Warn().Str("file", path).Err(err).Msg("a checkpoint is damaged; rebuilding it from the logs")
			continue
		}
		slices.SortFunc(lines, func(a, b checkpoint.Offset) int { return compareLine(a, nameOf(b)) })
		d.saved[kind] = savedCheckpoint{lines, true}
	}
	return nil
}

// WriteAllCheckpoints is WriteCheckpoints for all four.
func (d *Dir) WriteAllCheckpoints() error {
	return d.WriteCheckpoints(RecoveryPoints, HighWatermarks, StartOffsets, CleanedOffsets)
}

// WriteCheckpoints writes those of the given files whose content has changed.
func (d *Dir) WriteCheckpoints(kinds ...Checkpoint) error {
	d.filesMu.Lock()
	defer d.filesMu.Unlock()
	var errs []error
	for _, kind := range kinds {
		errs = append(errs, d.writeCheckpoint(kind))
	}
	return errors.Join(errs...)
}

func (d *Dir) writeCheckpoint(kind Checkpoint) error {
	if err := d.Offline(); err != nil {
		return err
	}
	saved, replicas := &d.saved[kind], d.Replicas()
	unchanged, n := saved.current, 0
	for _, r := range replicas {
		if offset, listed := r.Checkpointed(kind); listed && unchanged {
			unchanged = n < len(saved.lines) && saved.lines[n] == lineFor(r.TopicPartition(), offset)
			n++
		}
	}
	if unchanged && n == len(saved.lines) {
		return nil
	}
	var lines []checkpoint.Offset
	for _, r := range replicas {
		if offset, listed := r.Checkpointed(kind); listed {
			lines = append(lines, lineFor(r.TopicPartition(), offset))
		}
	}
	if err := vfs.ReplaceFile(d.set.Files, filepath.Join(d.Path, checkpointFiles[kind]), checkpoint.FormatOffsets(lines)); err != nil {
		// The file may hold the old content or the new, so assume the higher offset of each line.
		for _, line := range saved.lines {
			i, found := slices.BinarySearchFunc(lines, nameOf(line), compareLine)
			if found {
				lines[i].Offset = max(lines[i].Offset, line.Offset)
			} else {
				lines = slices.Insert(lines, i, line)
			}
		}
		*saved = savedCheckpoint{lines, false}
		return err
	}
	*saved = savedCheckpoint{lines, true}
	return nil
}

// LowerCheckpoints rewrites each checkpoint that is above the replica's current value.
// On a full disk it removes the file instead, which reads as zero for every replica.
func (d *Dir) LowerCheckpoints(r Replica) error {
	d.filesMu.Lock()
	defer d.filesMu.Unlock()
	for kind := range checkpointCount {
		if offset, _ := r.Checkpointed(kind); d.saved[kind].offset(r.TopicPartition()) <= offset {
			continue
		}
		err := d.writeCheckpoint(kind)
		if vfs.IsFull(err) {
			if err = d.set.Files.Remove(filepath.Join(d.Path, checkpointFiles[kind])); err == nil {
				err = d.set.Files.SyncDir(d.Path)
			}
			if err == nil {
				d.saved[kind] = savedCheckpoint{}
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

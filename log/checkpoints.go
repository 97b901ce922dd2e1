package log

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm/klamm/log/internal/checkpoint"
	"github.com/klamm/klamm/log/internal/vfs"
)

// checkpointKind is one of a dir's four offset checkpoints.
type checkpointKind int

const (
	recoveryPoints checkpointKind = iota
	highWatermarks
	startOffsets
	cleanedOffsets
	checkpointKinds
)

var checkpointFiles = [checkpointKinds]string{
	"recovery-point-offset-checkpoint", "replication-offset-checkpoint", "log-start-offset-checkpoint", "cleaner-offset-checkpoint",
}

// checkpointed returns the log's value for a checkpoint, and whether it needs a line there. It takes no lock.
func (l *Log) checkpointed(kind checkpointKind) (offset int64, listed bool) {
	switch kind {
	case recoveryPoints:
		return l.recoveryPoint.Load(), true
	case highWatermarks:
		return l.highWatermark.Load(), true
	case startOffsets:
		offset = l.start.Load()
		return offset, offset > l.firstBase.Load()
	default:
		offset = l.cleanedTo.Load()
		return offset, offset > 0
	}
}

// CompareNames orders by topic, and then by partition.
func CompareNames(a, b TopicPartition) int {
	return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

func compareLine(line checkpoint.Offset, tp TopicPartition) int {
	return CompareNames(TopicPartition{line.Topic, line.Partition}, tp)
}

// savedCheckpoint mirrors one checkpoint file.
type savedCheckpoint struct {
	lines []checkpoint.Offset // Sorted.
	// current is false if the file is missing or damaged, or a write to it failed.
	current bool
}

func (c *savedCheckpoint) offset(tp TopicPartition) int64 {
	if i, found := slices.BinarySearchFunc(c.lines, tp, compareLine); found {
		return c.lines[i].Offset
	}
	return 0
}

// loadCheckpoints reads the four files. A damaged one counts as empty, which is always safe.
func (d *dir) loadCheckpoints() error {
	for kind, name := range checkpointFiles {
		path := filepath.Join(d.path, name)
		content, err := vfs.ReadFile(d.env.files, path)
		if vfs.IsMissing(err) {
			continue
		}
		if err != nil {
			return err
		}
		lines, err := checkpoint.ParseOffsets(content)
		if err != nil {
			d.env.logger.Warn().Str("file", path).Err(err).Msg("a checkpoint is damaged; rebuilding it from the logs")
			continue
		}
		slices.SortFunc(lines, func(a, b checkpoint.Offset) int { return compareLine(a, TopicPartition{b.Topic, b.Partition}) })
		d.saved[kind] = savedCheckpoint{lines, true}
	}
	return nil
}

// checkpoint writes those of the given files whose content has changed. The caller may hold any lock of a log.
func (d *dir) checkpoint(kinds ...checkpointKind) error {
	d.checkpointing.Lock()
	defer d.checkpointing.Unlock()
	var errs []error
	for _, kind := range kinds {
		errs = append(errs, d.writeCheckpoint(kind))
	}
	return errors.Join(errs...)
}

func (d *dir) writeCheckpoint(kind checkpointKind) error {
	if err := d.failed(); err != nil {
		return err
	}
	saved, logs := &d.saved[kind], d.list()
	unchanged, n := saved.current, 0
	for _, l := range logs {
		if offset, listed := l.checkpointed(kind); listed && unchanged {
			unchanged = n < len(saved.lines) && saved.lines[n] == checkpoint.Offset{Topic: l.tp.Topic, Partition: l.tp.Partition, Offset: offset}
			n++
		}
	}
	if unchanged && n == len(saved.lines) {
		return nil
	}
	var lines []checkpoint.Offset
	for _, l := range logs {
		if offset, listed := l.checkpointed(kind); listed {
			lines = append(lines, checkpoint.Offset{Topic: l.tp.Topic, Partition: l.tp.Partition, Offset: offset})
		}
	}
	if err := vfs.ReplaceFile(d.env.files, filepath.Join(d.path, checkpointFiles[kind]), checkpoint.FormatOffsets(lines)); err != nil {
		// The file may hold either content now, so assume the higher of each.
		for _, line := range saved.lines {
			i, found := slices.BinarySearchFunc(lines, TopicPartition{line.Topic, line.Partition}, compareLine)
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

// retract rewrites each checkpoint that claims more for the log than is now
// true. On a full disk it removes the file instead, which claims nothing.
func (d *dir) retract(l *Log) error {
	d.checkpointing.Lock()
	defer d.checkpointing.Unlock()
	for kind := range checkpointKinds {
		if offset, _ := l.checkpointed(kind); d.saved[kind].offset(l.tp) <= offset {
			continue
		}
		err := d.writeCheckpoint(kind)
		if vfs.IsFull(err) {
			if err = d.env.files.Remove(filepath.Join(d.path, checkpointFiles[kind])); err == nil {
				err = d.env.files.SyncDir(d.path)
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

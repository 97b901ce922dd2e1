package logdir

import (
	"errors"

	"github.com/klamm/klamm/log/internal/background"
	"github.com/klamm/klamm/log/internal/segment"
	"github.com/klamm/klamm/log/internal/vfs"
)

// deletion is a renamed file or folder that waits out file.delete.delay.ms.
type deletion struct {
	dir  *Dir
	path string
}

// ScheduleDeletions starts the job that removes what DeleteSegment and DeleteFolder have renamed.
func (s *Set) ScheduleDeletions() {
	background.Consume(s.Scheduler, &s.deletions, func(task deletion) {
		if errors.Is(task.dir.Unusable(), ErrStalled) {
			s.deletions.Add(task, s.NowMs()+background.RetryMs)
		} else if task.dir.Offline() == nil {
			_ = task.dir.HandleError(s.Files.Remove(task.path)) // Logged there; the next start tries again.
		}
	})
}

// DeleteSegment renames a segment's files to .deleted and removes them after a delay, or on a full disk at once.
func (d *Dir) DeleteSegment(s *segment.Segment, delayMs int64) error {
	return s.Delete(func(path string) error {
		if delayMs <= 0 || d.full() {
			return d.set.Files.Remove(path)
		}
		err := d.set.Files.Rename(path, path+segment.Deleted)
		if vfs.IsFull(err) || vfs.IsMissing(err) {
			return d.set.Files.Remove(path)
		}
		if err == nil {
			d.set.deletions.Add(deletion{d, path + segment.Deleted}, background.AddMs(d.set.NowMs(), delayMs))
		}
		return err
	})
}

// DeleteFolder renames a replica's folder to -delete and removes it after a delay, or on a full disk at once.
func (d *Dir) DeleteFolder(tp TopicPartition, path string, delayMs int64) error {
	renamed := d.StagedFolder(tp, Delete).Path
	err := d.set.Files.Rename(path, renamed)
	if vfs.IsFull(err) {
		return d.set.Files.Remove(path)
	}
	if err != nil {
		return err
	}
	due := background.AddMs(d.set.NowMs(), delayMs)
	if d.full() {
		due = 0
	}
	d.set.deletions.Add(deletion{d, renamed}, due)
	return nil
}

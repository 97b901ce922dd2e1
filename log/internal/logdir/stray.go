package logdir

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/klamm/klamm/log/internal/segment"
)

// StrayParent holds a dir's -stray folders while Kafka before 3.7 may come back, which does not start on
// a folder that it cannot read as a partition. It takes this one for an empty log, and looks no deeper.
var StrayParent = TopicPartition{Topic: "__klamm_stray"}

// StrayFolder returns a new name for records that are set aside, below StrayParent if nested.
func (d *Dir) StrayFolder(tp TopicPartition, nested bool) (*segment.Folder, error) {
	folder := d.StagedFolder(tp, Stray)
	if !nested {
		return folder, nil
	}
	if err := d.set.Files.Mkdir(d.Folder(StrayParent.String()).Path); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return d.Folder(filepath.Join(StrayParent.String(), filepath.Base(folder.Path))), d.set.Files.SyncDir(d.Path)
}

func (c *Contents) listNestedStrays(d *Dir) error {
	c.dropped[StrayParent] = true // Kafka lists it in its checkpoints
	entries, err := d.set.Files.List(d.Folder(StrayParent.String()).Path)
	for _, e := range entries {
		if tp, stage, ok := ParseFolder(e.Name); ok && stage == Stray {
			c.dropped[tp] = true
		}
	}
	return err
}

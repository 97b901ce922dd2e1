package log

import (
	"errors"
	"path/filepath"

	"github.com/klamm/klamm/log/internal/vfs"
)

// A note is a small file that the broker keeps in every log dir, and that Kafka ignores.
// One goroutine at a time may write each name. A write that skips a stalled or slow dir fails with ErrStalled.

// ReadFileFromEachDir returns the content of a note in each dir that has it.
func (m *Manager) ReadFileFromEachDir(name string) (contents [][]byte) {
	for _, d := range m.dirs.Dirs {
		if d.Offline() != nil {
			continue
		}
		if content, err := vfs.ReadFile(m.env.files, filepath.Join(d.Path, name)); !vfs.IsMissing(err) && d.HandleError(err) == nil {
			contents = append(contents, content)
		}
	}
	return contents
}

// WriteFileToEachDir sets a note durably. A crash leaves the old content or the new.
func (m *Manager) WriteFileToEachDir(name string, content []byte) error {
	return m.dirs.InEachDir(name, func(path string) error { return vfs.ReplaceFile(m.env.files, path, content) })
}

// OverwriteNote sets a note of a fixed size, within one sector, without waiting for the disk.
// It survives a process crash at once, and a power loss after SyncNote.
func (m *Manager) OverwriteNote(name string, content []byte) error {
	return m.dirs.InEachDir(name, func(path string) error {
		f, err := m.env.files.Open(path)
		if vfs.IsMissing(err) {
			return vfs.ReplaceFile(m.env.files, path, content)
		} else if err != nil {
			return err
		}
		return errors.Join(f.WriteAt(content, 0), f.Close())
	})
}

// SyncNote makes OverwriteNote durable. The two may run concurrently.
func (m *Manager) SyncNote(name string) error {
	return m.dirs.InEachDir(name, func(path string) error {
		f, err := m.env.files.Open(path)
		if vfs.IsMissing(err) {
			return nil
		} else if err != nil {
			return err
		}
		return errors.Join(f.Sync(), f.Close())
	})
}

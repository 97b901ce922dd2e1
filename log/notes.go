package log

import (
	"errors"
	"path/filepath"

	"github.com/klamm/klamm/log/internal/vfs"
)

// A note is a small file that the broker keeps in every log dir, and that Kafka ignores.
// One goroutine at a time may write each name.

// ReadNotes returns the content of a note in each dir that has it.
func (m *Manager) ReadNotes(name string) (contents [][]byte) {
	_ = m.eachNote(name, func(path string) error { // logged by the dir
		content, err := vfs.ReadFile(m.env.files, path)
		if vfs.IsMissing(err) {
			return nil
		}
		contents = append(contents, content)
		return err
	})
	return contents
}

// ReplaceNote sets a note durably. A crash leaves the old content or the new.
func (m *Manager) ReplaceNote(name string, content []byte) error {
	return m.eachNote(name, func(path string) error { return vfs.ReplaceFile(m.env.files, path, content) })
}

// OverwriteNote sets a note of a fixed size, within one sector, without waiting for the disk.
// It survives the end of the process at once, and that of the machine after SyncNote.
func (m *Manager) OverwriteNote(name string, content []byte) error {
	return m.eachNote(name, func(path string) error {
		f, err := m.env.files.Open(path)
		if vfs.IsMissing(err) {
			return vfs.ReplaceFile(m.env.files, path, content)
		} else if err != nil {
			return err
		}
		return errors.Join(f.WriteAt(content, 0), f.Close())
	})
}

// SyncNote may run beside OverwriteNote.
func (m *Manager) SyncNote(name string) error {
	return m.eachNote(name, func(path string) error {
		f, err := m.env.files.Open(path)
		if vfs.IsMissing(err) {
			return nil
		} else if err != nil {
			return err
		}
		return errors.Join(f.Sync(), f.Close())
	})
}

func (m *Manager) eachNote(name string, do func(path string) error) (err error) {
	for _, d := range m.dirs {
		if d.failed() == nil {
			err = errors.Join(err, d.failure(do(filepath.Join(d.path, name))))
		}
	}
	return err
}

package log

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/klamm/klamm/log/internal/vfs"
)

// A note is a small file that the broker keeps in every log dir, and that Kafka ignores.
// One goroutine at a time may write each name.

// ReadNotes returns the content of a note in each dir that has it.
func (m *Manager) ReadNotes(name string) (contents [][]byte) {
	for _, d := range m.dirs {
		if d.failed() != nil {
			continue
		}
		if content, err := vfs.ReadFile(m.env.files, filepath.Join(d.path, name)); !vfs.IsMissing(err) && d.failure(err) == nil {
			contents = append(contents, content)
		}
	}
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

// eachNote fails with ErrStalled if it has left out a dir. It waits for a slow one only if there is no better.
func (m *Manager) eachNote(name string, do func(path string) error) (err error) {
	isQuick := func(d *dir) bool { return d.unusable() == nil && !d.health.slow.Load() }
	for _, d := range m.dirs {
		giveUp := func() bool {
			return d.health.stalled.Load() || d.health.abandoned.Load() > 0 || !isQuick(d) && slices.ContainsFunc(m.dirs, isQuick)
		}
		if d.failed() == nil {
			err = errors.Join(err, d.failure(m.env.await(&d.health.abandoned, giveUp, func() error { return do(filepath.Join(d.path, name)) })))
		}
	}
	return err
}

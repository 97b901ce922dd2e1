package vfs

import (
	"maps"
	"slices"
	"sync"
)

// Batch is an FS that puts off syncs and renames until Commit, which takes two syncs of the whole filesystem
// for any number of files. As with ReplaceFile, a crash leaves each renamed file with its old content or its new.
// Other writes may reach the disk in any order, and a renamed file keeps its old name until Commit.
type Batch struct {
	FS
	dir string

	mu      sync.Mutex
	renames map[string]string // By the old name.
}

// NewBatch returns a Batch for the files in and below dir. It syncs what has been written so far, and
// fails with errors.ErrUnsupported if the filesystem cannot be synced as a whole.
func NewBatch(fsys FS, dir string) (*Batch, error) {
	if err := fsys.SyncFilesystem(dir); err != nil {
		return nil, err
	}
	return &Batch{FS: fsys, dir: dir, renames: map[string]string{}}, nil
}

type batchFile struct{ File }

func (batchFile) Sync() error { return nil }

func inBatch(f File, err error) (File, error) {
	if err != nil {
		return nil, err
	}
	return batchFile{f}, nil
}

// Open implements FS.
func (b *Batch) Open(path string) (File, error) { return inBatch(b.FS.Open(path)) }

// Create implements FS. It cancels a rename of the path, whose content is about to change.
func (b *Batch) Create(path string) (File, error) {
	b.mu.Lock()
	delete(b.renames, path)
	b.mu.Unlock()
	return inBatch(b.FS.Create(path))
}

// SyncDir implements FS.
func (b *Batch) SyncDir(string) error { return nil }

// Rename implements FS.
func (b *Batch) Rename(from, to string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.renames[from] = to
	return nil
}

// Commit makes everything durable. Nothing may use the Batch meanwhile or afterwards.
func (b *Batch) Commit() error {
	if err := b.FS.SyncFilesystem(b.dir); err != nil {
		return Fatal(err)
	}
	for _, from := range slices.Sorted(maps.Keys(b.renames)) {
		if err := b.FS.Rename(from, b.renames[from]); err != nil {
			return err
		}
	}
	return Fatal(b.FS.SyncFilesystem(b.dir))
}

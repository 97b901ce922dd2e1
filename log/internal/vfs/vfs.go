// Package vfs is the log's interface to the disk: the few file operations
// a log needs, the real implementation, and a bound on open descriptors.
//
// Nothing is durable until its file, or for a name its directory, is synced.
// Everything here is safe for concurrent use.
package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"
)

// FS is a filesystem.
type FS interface {
	// Open opens an existing file for reading and writing.
	Open(path string) (File, error)
	// OpenUncached opens a file for ReadAt from the disk itself, which neither uses nor
	// fills the page cache. On a filesystem that cannot do that it is Open.
	OpenUncached(path string) (File, error)
	// Create opens a file, making it if absent and emptying it if present.
	Create(path string) (File, error)
	Rename(from, to string) error
	// Remove removes a file or a whole tree. A missing path is no error.
	Remove(path string) error
	// Mkdir makes a directory and its missing parents.
	Mkdir(path string) error
	// List returns a directory's entries, sorted by name.
	List(dir string) ([]Entry, error)
	SyncDir(dir string) error
	// OpenFilesystem returns a File whose Sync makes every file and name durable on the filesystem that holds dir, and
	// reports any write there that has failed since. It fails with errors.ErrUnsupported where that cannot be relied on.
	OpenFilesystem(dir string) (File, error)
	SetModTime(path string, t time.Time) error
	// Lock takes the lock that a Java broker takes, or fails with ErrLocked.
	Lock(path string) (io.Closer, error)
	// Space returns the size of the filesystem that holds dir and how much of it is free.
	Space(dir string) (total, usable int64, err error)
	// BootID changes whenever the page cache may have been lost. It is empty if unknown.
	BootID() string
}

// File is an open file. Reads and writes transfer everything or fail.
type File interface {
	// ReadAt fails with io.ErrUnexpectedEOF if the file ends early.
	ReadAt(p []byte, position int64) error
	WriteAt(p []byte, position int64) error
	// SendTo writes a range of the file to a socket. Socket errors wrap ErrSend.
	SendTo(conn syscall.RawConn, position int64, length int) error
	Size() (int64, error)
	// Allocate sets disk blocks aside for a range that is about to be written, where that makes writing faster.
	// The size stays as it is, and Truncate frees the blocks beyond it. It reports whether there may be such blocks.
	Allocate(position, length int64) bool
	Truncate(size int64) error
	Sync() error
	Close() error
}

// Entry is one name in a directory.
type Entry struct {
	Name    string
	IsDir   bool
	Size    int64
	ModTime time.Time
	// Device tells filesystems apart.
	Device uint64
}

var (
	// ErrLocked means that another broker holds a lock.
	ErrLocked = errors.New("locked")
	// ErrSend marks a failure of the socket, as opposed to the disk.
	ErrSend = errors.New("sending to the socket")
)

// IsFull reports whether err means that the disk or the user's quota is full, and nothing worse.
func IsFull(err error) bool {
	return (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)) && !isFatal(err)
}

// IsTransient reports whether err is a shortage, which does not mean that the disk has failed.
func IsTransient(err error) bool {
	if isFatal(err) {
		return false
	}
	return IsFull(err) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

func isFatal(err error) bool {
	_, is := errors.AsType[fatal](err)
	return is
}

// Fatal marks an error after which the files no longer match memory, so that
// even a shortage must take the dir offline. Fatal(nil) is nil.
func Fatal(err error) error {
	if err == nil {
		return nil
	}
	return fatal{err}
}

// IsMissing reports whether err means that a path does not exist.
func IsMissing(err error) bool { return errors.Is(err, fs.ErrNotExist) }

const maxWholeFile = 1 << 30

// ReadFile returns a file's content.
func ReadFile(fsys FS, path string) (content []byte, err error) {
	f, err := fsys.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	if size > maxWholeFile {
		return nil, fmt.Errorf("%s holds %d bytes, too many for a file of its kind", path, size)
	}
	content = make([]byte, size)
	return content, f.ReadAt(content, 0)
}

// WriteFile sets a file's content in place. A crash may leave any part of it.
func WriteFile(fsys FS, path string, content []byte, sync bool) error {
	f, err := fsys.Create(path)
	if err != nil {
		return err
	}
	if len(content) > 0 {
		err = f.WriteAt(content, 0)
	}
	if err == nil && sync {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// ReplaceFile sets a file's content durably. A crash leaves the old content or the new.
func ReplaceFile(fsys FS, path string, content []byte) error {
	aside := path + ".tmp"
	err := WriteFile(fsys, aside, content, true)
	if err == nil {
		err = fsys.Rename(aside, path)
	}
	if err != nil {
		_ = fsys.Remove(aside) // The next attempt overwrites it anyway.
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}

// Copy copies the bytes [from, to) of src to dst at the given position.
func Copy(dst File, position int64, src File, from, to int64) error {
	buf := make([]byte, min(to-from, 256<<10))
	for from < to {
		chunk := buf[:min(to-from, int64(len(buf)))]
		if err := src.ReadAt(chunk, from); err != nil {
			return err
		}
		if err := dst.WriteAt(chunk, position); err != nil {
			return err
		}
		from += int64(len(chunk))
		position += int64(len(chunk))
	}
	return nil
}

package vfs

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// windowBytes is how much an uncached file reads at a time. It is a multiple of every block size.
const windowBytes = 1 << 20

// OpenUncached implements FS.
func (o OS) OpenUncached(path string) (File, error) {
	file, err := openDirect(path)
	if errors.Is(err, unix.EINVAL) {
		return o.Open(path)
	} else if err != nil {
		return nil, err
	}
	// Direct reads need a buffer that begins on a page.
	buffer, err := unix.Mmap(-1, 0, windowBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, errors.Join(pathError("mmap", path, err), file.Close())
	}
	return &directFile{osFile: file.(*osFile), buffer: buffer}, nil
}

// directFile serves reads of any size and position from an aligned window.
type directFile struct {
	*osFile
	buffer   []byte
	from, to int64
}

func (f *directFile) ReadAt(p []byte, position int64) error {
	for len(p) > 0 {
		if position < f.from || position >= f.to {
			var n int
			f.from = position - position%windowBytes
			err := uninterrupted(func() (err error) {
				n, err = unix.Pread(f.fd, f.buffer, f.from)
				return err
			})
			f.to = f.from + int64(max(n, 0))
			if err != nil {
				return pathError("read", f.path, err)
			}
			if position >= f.to {
				return io.ErrUnexpectedEOF
			}
		}
		n := copy(p, f.buffer[position-f.from:f.to-f.from])
		p, position = p[n:], position+int64(n)
	}
	return nil
}

func (f *directFile) Close() error { return errors.Join(unix.Munmap(f.buffer), f.osFile.Close()) }

package memfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/klamm/klamm/log/internal/vfs"
)

type mount struct {
	disk    *Disk
	process int
}

// do runs one operation under the disk's lock, unless it is to fail.
func (m *mount) do(op Op, name string, run func() error) error {
	m.disk.mu.Lock()
	defer m.disk.mu.Unlock()
	err := m.admit(op, name)
	if err == nil {
		err = run()
	}
	return wrap(op, name, err)
}

func (m *mount) admit(op Op, name string) error {
	if m.process != m.disk.process {
		return syscall.ESRCH
	}
	if m.disk.fault != nil {
		return m.disk.fault(op, name)
	}
	return nil
}

func wrap(op Op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: string(op), Path: name, Err: err}
}

func (m *mount) find(name string) *node {
	n := m.disk.root
	for part := range strings.SplitSeq(name, "/") {
		if part != "" && n != nil {
			n = n.children[part]
		}
	}
	return n
}

// on runs an operation on a path that must exist.
func (m *mount) on(op Op, name string, run func(*node) error) error {
	return m.do(op, name, func() error {
		if n := m.find(name); n != nil {
			return run(n)
		}
		return syscall.ENOENT
	})
}

func (m *mount) opened(name string, n *node) vfs.File {
	m.disk.open++
	return &file{mount: m, name: name, node: n}
}

func (m *mount) Open(name string) (f vfs.File, err error) {
	err = m.on(OpOpen, name, func(n *node) error { f = m.opened(name, n); return nil })
	return f, err
}

func (m *mount) Create(name string) (f vfs.File, err error) {
	err = m.do(OpCreate, name, func() error {
		parent, n := m.find(path.Dir(name)), m.find(name)
		if parent == nil {
			return syscall.ENOENT
		}
		if n == nil {
			n = new(node)
			parent.change(change{to: path.Base(name), node: n})
		}
		n.write(write{}, m.disk.now())
		f = m.opened(name, n)
		return nil
	})
	return f, err
}

func (m *mount) Rename(from, to string) error {
	return m.on(OpRename, from, func(n *node) error {
		if path.Dir(from) != path.Dir(to) {
			return syscall.EXDEV
		}
		m.find(path.Dir(from)).change(change{path.Base(from), path.Base(to), n})
		return nil
	})
}

func (m *mount) Remove(name string) error {
	return m.do(OpRemove, name, func() error {
		if m.find(name) != nil {
			m.find(path.Dir(name)).change(change{from: path.Base(name)})
		}
		return nil
	})
}

func (m *mount) Mkdir(name string) error {
	return m.do(OpMkdir, name, func() error {
		n := m.disk.root
		for part := range strings.SplitSeq(strings.Trim(name, "/"), "/") {
			if n.children[part] == nil {
				n.change(change{to: part, node: newDirectory()})
			}
			n = n.children[part]
			if n.children == nil {
				return syscall.ENOTDIR
			}
		}
		return nil
	})
}

func (m *mount) List(dir string) (entries []vfs.Entry, err error) {
	err = m.on(OpList, dir, func(n *node) error {
		for _, name := range slices.Sorted(maps.Keys(n.children)) {
			child := n.children[name]
			entries = append(entries, vfs.Entry{Name: name, IsDir: child.children != nil, Size: int64(len(child.data)), ModTime: child.modified})
		}
		return nil
	})
	return entries, err
}

func (m *mount) SyncDir(dir string) error {
	return m.on(OpSyncDir, dir, func(n *node) error { n.sync(); return nil })
}

func (m *mount) SetModTime(name string, t time.Time) error {
	return m.on(OpTouch, name, func(n *node) error { n.modified = t; return nil })
}

type lock struct {
	*mount
	name string
}

func (l lock) Close() error {
	l.disk.mu.Lock()
	defer l.disk.mu.Unlock()
	if l.process == l.disk.process {
		delete(l.disk.locks, l.name)
	}
	return nil
}

func (m *mount) Lock(name string) (io.Closer, error) {
	err := m.do(OpOpen, name, func() error {
		if m.disk.locks[name] {
			return vfs.ErrLocked
		}
		m.disk.locks[name] = true
		return nil
	})
	if err != nil {
		return nil, err
	}
	return lock{m, name}, nil
}

func (m *mount) Space(dir string) (total, usable int64, err error) {
	err = m.on(OpList, dir, func(*node) error {
		total = m.disk.capacity
		if total == 0 {
			total = 1 << 40
		}
		usable = max(total-m.disk.root.used(), 0)
		return nil
	})
	return total, usable, err
}

func (m *mount) BootID() string {
	m.disk.mu.Lock()
	defer m.disk.mu.Unlock()
	return fmt.Sprintf("boot-%d", m.disk.boot)
}

type file struct {
	*mount
	name   string
	node   *node
	closed bool
}

// use panics on a closed file: a real descriptor might by then be another file's.
func (f *file) use(op Op, run func() error) error {
	return f.do(op, f.name, func() error {
		if f.closed {
			panic("use of closed file " + f.name)
		}
		return run()
	})
}

func (f *file) ReadAt(p []byte, position int64) error {
	return f.use(OpRead, func() error {
		if len(p) > 0 && position+int64(len(p)) > int64(len(f.node.data)) {
			return io.ErrUnexpectedEOF
		}
		copy(p, f.node.data[min(position, int64(len(f.node.data))):])
		return nil
	})
}

func (f *file) WriteAt(p []byte, position int64) error {
	d := f.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	if f.closed {
		panic("write to closed file " + f.name)
	}
	n, err := len(p), f.admit(OpWrite, f.name)
	switch {
	case errors.Is(err, syscall.ESRCH):
		n = 0
	case err != nil:
		n = d.random.IntN(max(n, 1))
	case d.capacity > 0:
		if room := max(d.capacity-d.root.used(), 0) + int64(len(f.node.data)) - position; room < int64(n) {
			n, err = int(max(room, 0)), syscall.ENOSPC
		}
	}
	if n > 0 {
		f.node.write(write{position, slices.Clone(p[:n])}, d.now())
	}
	return wrap(OpWrite, f.name, err)
}

func (f *file) SendTo(syscall.RawConn, int64, int) error {
	return fmt.Errorf("%w: a file in memory has no descriptor", vfs.ErrSend)
}

func (f *file) Size() (size int64, err error) {
	err = f.use(OpRead, func() error { size = int64(len(f.node.data)); return nil })
	return size, err
}

func (f *file) Allocate(_, _ int64) bool { return true }

func (f *file) Truncate(size int64) error {
	return f.use(OpTruncate, func() error { f.node.write(write{position: size}, f.disk.now()); return nil })
}

func (f *file) Sync() error { return f.use(OpSync, func() error { f.node.sync(); return nil }) }

func (f *file) Close() error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	if f.closed {
		panic("second close of " + f.name)
	}
	f.closed = true
	if f.process == f.disk.process {
		f.disk.open--
	}
	return nil
}

func (m *mount) OpenUncached(path string) (vfs.File, error) { return m.Open(path) }

type filesystem struct{ *file }

func (f filesystem) Sync() error {
	return f.use(OpSyncFilesystem, func() error { f.disk.root.syncTree(); return nil })
}

func (m *mount) OpenFilesystem(dir string) (vfs.File, error) {
	f, err := m.Open(dir)
	if err != nil {
		return nil, err
	}
	return filesystem{f.(*file)}, nil
}

package vfs

import (
	"sync/atomic"
	"syscall"
	"time"
)

// MaxAge is the highest age that Calls tells apart.
const MaxAge = 100

// Calls counts the calls in flight by the tick in which they began. So a call need not
// read the clock, and a process that is frozen does not make its calls look old.
type Calls struct {
	tick     atomic.Uint32
	inFlight [MaxAge + 1]atomic.Int32
}

func (c *Calls) begin() *atomic.Int32 {
	count := &c.inFlight[c.tick.Load()]
	count.Add(1)
	return count
}

// Tick returns for how many ticks the oldest call has been in flight. One goroutine calls it.
func (c *Calls) Tick() (age int) {
	const slots = MaxAge + 1
	now := int(c.tick.Load())
	for age = MaxAge; age > 0 && c.inFlight[(now+slots-age)%slots].Load() == 0; {
		age--
	}
	if age < MaxAge {
		c.tick.Store(uint32((now + 1) % slots))
	}
	return age
}

// Watch holds the calls to one disk. Bulk calls, such as the sync of a whole segment, may take long on a sound one.
type Watch struct{ Quick, Bulk Calls }

// Watched is an FS whose calls are counted.
type Watched struct {
	FS
	// Of returns the Watch for a path.
	Of func(path string) *Watch
}

func (w Watched) open(path string, open func(string) (File, error)) (File, error) {
	watch := w.Of(path)
	defer watch.Quick.begin().Add(-1)
	f, err := open(path)
	if err != nil {
		return nil, err
	}
	return &watchedFile{f, watch}, nil
}

// Open implements FS.
func (w Watched) Open(path string) (File, error) { return w.open(path, w.FS.Open) }

// Create implements FS.
func (w Watched) Create(path string) (File, error) { return w.open(path, w.FS.Create) }

// OpenUncached implements FS.
func (w Watched) OpenUncached(path string) (File, error) { return w.open(path, w.FS.OpenUncached) }

// OpenFilesystem implements FS.
func (w Watched) OpenFilesystem(dir string) (File, error) { return w.open(dir, w.FS.OpenFilesystem) }

// Rename implements FS.
func (w Watched) Rename(from, to string) error {
	defer w.Of(from).Bulk.begin().Add(-1)
	return w.FS.Rename(from, to)
}

// Remove implements FS.
func (w Watched) Remove(path string) error {
	defer w.Of(path).Bulk.begin().Add(-1)
	return w.FS.Remove(path)
}

// Mkdir implements FS.
func (w Watched) Mkdir(path string) error {
	defer w.Of(path).Quick.begin().Add(-1)
	return w.FS.Mkdir(path)
}

// SyncDir implements FS.
func (w Watched) SyncDir(dir string) error {
	defer w.Of(dir).Bulk.begin().Add(-1)
	return w.FS.SyncDir(dir)
}

// SetModTime implements FS.
func (w Watched) SetModTime(path string, t time.Time) error {
	defer w.Of(path).Quick.begin().Add(-1)
	return w.FS.SetModTime(path, t)
}

// Space implements FS.
func (w Watched) Space(dir string) (total, usable int64, err error) {
	defer w.Of(dir).Quick.begin().Add(-1)
	return w.FS.Space(dir)
}

type watchedFile struct {
	File
	watch *Watch
}

func (f *watchedFile) ReadAt(p []byte, position int64) error {
	defer f.watch.Quick.begin().Add(-1)
	return f.File.ReadAt(p, position)
}

func (f *watchedFile) WriteAt(p []byte, position int64) error {
	defer f.watch.Quick.begin().Add(-1)
	return f.File.WriteAt(p, position)
}

func (f *watchedFile) SendTo(conn syscall.RawConn, position int64, length int) error {
	return f.File.SendTo(watchedConn{conn, f.watch}, position, length)
}

func (f *watchedFile) Allocate(position, length int64) bool {
	defer f.watch.Quick.begin().Add(-1)
	return f.File.Allocate(position, length)
}

func (f *watchedFile) Truncate(size int64) error {
	defer f.watch.Bulk.begin().Add(-1)
	return f.File.Truncate(size)
}

func (f *watchedFile) Sync() error {
	defer f.watch.Bulk.begin().Add(-1)
	return f.File.Sync()
}

// watchedConn counts the system calls, and not the waits for a slow reader between them.
type watchedConn struct {
	syscall.RawConn
	watch *Watch
}

func (c watchedConn) Write(call func(uintptr) bool) error {
	return c.RawConn.Write(func(fd uintptr) bool {
		defer c.watch.Quick.begin().Add(-1)
		return call(fd)
	})
}

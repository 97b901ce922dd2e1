// Package index keeps a segment's three index files: sorted entries of fixed width.
//
// Only the newest entries are in memory, until they are written in one piece;
// look-ups read the rest through the page cache. Files are never padded. They
// have no checksum, so callers check what they find against the segment.
//
// A Table is not safe for concurrent use.
package index

import (
	"sort"
	"sync"

	"github.com/klamm/klamm/log/internal/vfs"
)

const (
	// backlog is how many entries wait in memory before a write is due.
	backlog = 256
	// window is how many entries one read fetches.
	window = 64
)

var windows = sync.Pool{New: func() any { return new([window * 34]byte) }}

// Table is one index file.
type Table[E Entry[E]] struct {
	file    *vfs.Handle
	pending []byte // Entries after the stored ones.
	stored  int
	// first and last are the outermost stored entries, if bounded is set.
	first, last E
	bounded     bool
	exists      bool
	partial     bool // The file holds bytes after the stored entries.
	unsynced    bool
}

// Open describes a file of the given size, or with a negative size a missing one.
func Open[E Entry[E]](file *vfs.Handle, size int64) Table[E] {
	t := Table[E]{file: file, exists: size >= 0}
	if t.exists {
		t.stored, t.partial = int(size)/t.width(), int(size)%t.width() != 0
	}
	return t
}

func (t *Table[E]) width() int { return t.first.width() }

// File returns the table's file.
func (t *Table[E]) File() *vfs.Handle { return t.file }

// Exists reports whether the file exists.
func (t *Table[E]) Exists() bool { return t.exists }

// HasPartialEntry reports whether the file ends in part of an entry.
func (t *Table[E]) HasPartialEntry() bool { return t.partial }

// Len returns the number of entries.
func (t *Table[E]) Len() int { return t.stored + len(t.pending)/t.width() }

// Size returns the size of the file once all entries are written, or -1 if there would be none.
func (t *Table[E]) Size() int64 {
	if !t.exists && len(t.pending) == 0 {
		return -1
	}
	return int64(t.stored*t.width() + len(t.pending))
}

// Append adds an entry in memory.
func (t *Table[E]) Append(e E) { t.pending = e.appendTo(t.pending) }

// Create makes the file if it is missing.
func (t *Table[E]) Create() error {
	if t.exists {
		return nil
	}
	err := t.file.Create()
	t.exists, t.unsynced = err == nil, err == nil
	return err
}

// WriteIfDue writes the waiting entries once there are enough of them.
func (t *Table[E]) WriteIfDue() error {
	if len(t.pending) < backlog*t.width() {
		return nil
	}
	return t.write()
}

// Write writes the waiting entries and frees their memory.
func (t *Table[E]) Write() error {
	if err := t.write(); err != nil {
		return err
	}
	t.pending = nil
	return nil
}

func (t *Table[E]) write() error {
	if t.partial {
		if err := t.Truncate(t.Len()); err != nil {
			return err
		}
	}
	if len(t.pending) == 0 {
		return nil
	}
	if err := t.Create(); err != nil {
		return err
	}
	f, err := t.file.Acquire()
	if err != nil {
		return err
	}
	defer t.file.Release()
	t.unsynced = true
	if err := f.WriteAt(t.pending, int64(t.stored*t.width())); err != nil {
		t.partial = true
		return err
	}
	t.stored, t.pending, t.bounded = t.Len(), t.pending[:0], false
	return nil
}

// Unsynced reports whether the file changed since MarkSynced(true).
func (t *Table[E]) Unsynced() bool { return t.unsynced }

// MarkSynced records whether the file's content is durable.
func (t *Table[E]) MarkSynced(synced bool) { t.unsynced = !synced && t.exists }

// Truncate keeps the first n entries.
func (t *Table[E]) Truncate(n int) error {
	if n < t.stored {
		t.stored, t.partial, t.bounded = n, true, false
	}
	t.pending = t.pending[:(n-t.stored)*t.width()]
	if !t.partial {
		return nil
	}
	size := int64(t.stored * t.width())
	err := t.file.Use(func(f vfs.File) error { return f.Truncate(size) })
	t.partial, t.unsynced = err != nil, true
	return err
}

// Visit calls visit for the entries from index i on, until it returns false.
func (t *Table[E]) Visit(i int, visit func(E) bool) error {
	return t.visit(i, t.Len(), visit)
}

func (t *Table[E]) visit(from, to int, visit func(E) bool) error {
	buf, width := windows.Get().(*[window * 34]byte), t.width()
	defer windows.Put(buf)
	for from < to {
		var b []byte
		if from >= t.stored {
			b = t.pending[(from-t.stored)*width : (to-t.stored)*width]
		} else {
			b = buf[:min(min(to, t.stored)-from, len(buf)/width)*width]
			f, err := t.file.Acquire()
			if err != nil {
				return err
			}
			err = f.ReadAt(b, int64(from*width))
			t.file.Release()
			if err != nil {
				return err
			}
		}
		for ; len(b) > 0; b, from = b[width:], from+1 {
			if !visit(t.first.decode(b)) {
				return nil
			}
		}
	}
	return nil
}

// At returns entry i.
func (t *Table[E]) At(i int) (e E, err error) {
	err = t.visit(i, i+1, func(found E) bool { e = found; return false })
	return e, err
}

// Floor returns the last entry whose key is at most target, and its index, or -1.
// If the file is damaged it still returns an entry whose key is at most target.
func (t *Table[E]) Floor(key func(E) int64, target int64) (e E, i int, err error) {
	width := t.width()
	n := sort.Search(len(t.pending)/width, func(i int) bool { return key(e.decode(t.pending[i*width:])) > target })
	if n > 0 {
		return e.decode(t.pending[(n-1)*width:]), t.stored + n - 1, nil
	}
	if t.stored == 0 {
		return e, -1, nil
	}
	if !t.bounded {
		if t.first, err = t.At(0); err != nil {
			return e, -1, err
		}
		if t.last, err = t.At(t.stored - 1); err != nil {
			return e, -1, err
		}
		t.bounded = true
	}
	switch {
	case key(t.first) > target:
		return e, -1, nil
	case key(t.last) <= target:
		return t.last, t.stored - 1, nil
	}
	return t.search(key, target)
}

// search finds the floor among the stored entries. Keys mostly grow evenly, so
// interpolation needs a read or two whatever the size; every third probe
// bisects, which keeps the worst case logarithmic.
func (t *Table[E]) search(key func(E) int64, target int64) (E, int, error) {
	low, high, floor, highKey := 0, t.stored-1, t.first, key(t.last)
	for probe := 1; high-low > 1; probe++ {
		share := 0.5
		if spread := float64(highKey) - float64(key(floor)); probe%3 != 0 && spread > 0 {
			share = (float64(target) - float64(key(floor))) / spread
		}
		i := max(low+1, min(low+int(share*float64(high-low))-window/2, high-window))
		err := t.visit(i, min(i+window, high), func(e E) bool {
			if key(e) > target {
				high, highKey = i, key(e)
				return false
			}
			low, floor = i, e
			i++
			return true
		})
		if err != nil {
			return floor, -1, err
		}
	}
	return floor, low, nil
}

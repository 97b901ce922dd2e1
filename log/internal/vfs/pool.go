package vfs

import (
	"errors"
	"sync"
)

// ErrRetired means that a Handle's file was closed for good.
var ErrRetired = errors.New("file is no longer part of the log")

// Pool bounds how many Handles hold a descriptor. Only handles in use at the
// same instant can push it past its limit.
type Pool struct {
	FS
	limit int

	mu   sync.Mutex // Taken before any Handle.mu.
	open []*Handle
	hand int // The next candidate for eviction.
}

// NewPool returns a pool that keeps at most limit idle descriptors.
func NewPool(fsys FS, limit int) *Pool { return &Pool{FS: fsys, limit: limit} }

// Handle is a file that is opened on demand and closed when others need the descriptor.
type Handle struct {
	pool *Pool
	// The path is in two parts, so that a segment's files can share the first.
	stem, suffix string
	slot         int // Index in pool.open plus one, or zero. Guarded by pool.mu.

	mu      sync.Mutex
	file    File
	users   int32
	recent  bool
	retired bool
}

// Handle returns a handle for the path stem+suffix without touching the disk.
func (p *Pool) Handle(stem, suffix string) *Handle {
	return &Handle{pool: p, stem: stem, suffix: suffix}
}

// OpenFiles returns how many descriptors the pool holds.
func (p *Pool) OpenFiles() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.open)
}

// Path returns the file's path.
func (h *Handle) Path() string { return h.stem + h.suffix }

// Create makes the file, empty, and leaves it closed.
func (h *Handle) Create() error { return WriteFile(h.pool, h.Path(), nil, false) }

// Acquire returns the open file, which stays valid until Release.
func (h *Handle) Acquire() (File, error) {
	h.mu.Lock()
	opened := h.file == nil
	if opened {
		file, err := File(nil), ErrRetired
		if !h.retired {
			file, err = h.pool.Open(h.Path())
		}
		if err != nil {
			h.mu.Unlock()
			return nil, err
		}
		h.file = file
	}
	h.users++
	h.recent = !opened
	file := h.file
	h.mu.Unlock()
	if opened {
		h.pool.track(h)
	}
	return file, nil
}

// Release ends one Acquire.
func (h *Handle) Release() {
	h.mu.Lock()
	h.users--
	last := h.retired && h.users == 0
	h.mu.Unlock()
	if last {
		h.Retire()
	}
}

// Use calls do with the open file.
func (h *Handle) Use(do func(File) error) error {
	f, err := h.Acquire()
	if err != nil {
		return err
	}
	defer h.Release()
	return do(f)
}

// Retire closes the file once its users are done and never opens it again, so
// its path may be renamed, removed or reused.
func (h *Handle) Retire() {
	h.pool.mu.Lock()
	h.mu.Lock()
	h.retired = true
	file := h.pool.evict(h)
	h.mu.Unlock()
	h.pool.mu.Unlock()
	closeIdle(file)
}

// track records a newly opened handle and evicts by the clock algorithm.
func (p *Pool) track(h *Handle) {
	var victims []File
	p.mu.Lock()
	p.open = append(p.open, h)
	h.slot = len(p.open)
	for tries := 2 * len(p.open); len(p.open) > p.limit && tries > 0; tries-- {
		p.hand = (p.hand + 1) % len(p.open)
		candidate := p.open[p.hand]
		candidate.mu.Lock()
		if candidate.recent {
			candidate.recent = false
		} else if file := p.evict(candidate); file != nil {
			victims = append(victims, file)
		}
		candidate.mu.Unlock()
	}
	p.mu.Unlock()
	for _, file := range victims {
		closeIdle(file)
	}
}

// evict takes the descriptor from an idle handle. The caller holds both locks.
func (p *Pool) evict(h *Handle) File {
	if h.users > 0 || h.slot == 0 {
		return nil
	}
	last := len(p.open) - 1
	p.open[h.slot-1] = p.open[last]
	p.open[last].slot = h.slot
	p.open[last] = nil
	p.open = p.open[:last]
	file := h.file
	h.file, h.slot = nil, 0
	return file
}

func closeIdle(file File) {
	if file != nil {
		_ = file.Close() // Durability comes from Sync, which reports write-back errors.
	}
}

// Package memfs is a disk in memory that can fail any operation and crash.
//
// A power loss keeps what was synced. Of a file's other writes each survives,
// vanishes or is torn on its own, and of a directory's other changes some
// prefix survives. The same seed and calls give the same outcome. A Disk is
// safe for concurrent use.
package memfs

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/log/internal/vfs"
)

// Op names a kind of operation.
type Op string

// The operations that a fault hook sees.
const (
	OpOpen     Op = "open"
	OpCreate   Op = "create"
	OpRename   Op = "rename"
	OpRemove   Op = "remove"
	OpMkdir    Op = "mkdir"
	OpList     Op = "list"
	OpSyncDir  Op = "syncdir"
	OpTouch    Op = "touch"
	OpRead     Op = "read"
	OpWrite    Op = "write"
	OpTruncate Op = "truncate"
	OpSync     Op = "sync"

	OpSyncFilesystem Op = "syncfs"
)

// Mutates reports whether the operation can change what a crash leaves.
func (op Op) Mutates() bool { return op != OpOpen && op != OpList && op != OpRead }

// Disk holds the files across crashes.
type Disk struct {
	mu       sync.Mutex
	random   *rand.Rand
	now      func() time.Time
	root     *node
	boot     int
	process  int
	locks    map[string]bool
	fault    func(Op, string) error
	capacity int64
	open     int
}

// node is a file or a directory, as it is now and as it was last synced.
type node struct {
	data, syncedData []byte
	writes           []write
	modified         time.Time

	children, syncedChildren map[string]*node // Nil for a file.
	changes                  []change
}

// write is data at a position, or without data a truncation to it.
type write struct {
	position int64
	data     []byte
}

// change removes one name and adds another in one step. Either may be empty.
type change struct {
	from, to string
	node     *node
}

func newDirectory() *node {
	return &node{children: map[string]*node{}, syncedChildren: map[string]*node{}}
}

// New returns an empty disk.
func New(seed uint64, now func() time.Time) *Disk {
	return &Disk{random: rand.New(rand.NewPCG(seed, 0)), now: now, root: newDirectory(), locks: map[string]bool{}}
}

// Mount returns the filesystem as one process sees it. It fails from the next crash on.
func (d *Disk) Mount() vfs.FS {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &mount{d, d.process}
}

// SetFault installs a hook that is asked before each operation, and whose error
// fails it. A failed write still writes part of its data. Nil removes the hook.
func (d *Disk) SetFault(hook func(op Op, path string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fault = hook
}

// SetCapacity makes writes fail with ENOSPC once the files hold that many bytes. Zero is no limit.
func (d *Disk) SetCapacity(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = bytes
}

// Used returns the bytes in all files.
func (d *Disk) Used() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.root.used()
}

// OpenFiles returns how many files the current process has open.
func (d *Disk) OpenFiles() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.open
}

// Crash kills the process. With powerLoss the machine reboots too, and unsynced changes are at risk.
func (d *Disk) Crash(powerLoss bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.process, d.open = d.process+1, 0
	clear(d.locks)
	if powerLoss {
		d.boot++
		// Sometimes nearly all survives, and sometimes nothing.
		d.root.lose(d.random, []float64{0, 0.5, 0.9}[d.random.IntN(3)])
	}
}

// Copy returns a disk with the files as they are now, all synced, on the same boot of the machine.
func (d *Disk) Copy() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := New(d.random.Uint64(), d.now)
	c.root, c.boot = d.root.copy(), d.boot
	return c
}

func (n *node) copy() *node {
	c := &node{data: slices.Clone(n.data), syncedData: slices.Clone(n.data), modified: n.modified}
	if n.children != nil {
		c.children = map[string]*node{}
		for name, child := range n.children {
			c.children[name] = child.copy()
		}
		c.syncedChildren = maps.Clone(c.children)
	}
	return c
}

func (n *node) used() int64 {
	total := int64(len(n.data))
	for _, child := range n.children {
		total += child.used()
	}
	return total
}

func (n *node) lose(random *rand.Rand, survival float64) {
	n.writes = slices.DeleteFunc(n.writes, func(write) bool { return random.Float64() >= survival })
	for i, w := range n.writes {
		if len(w.data) > 1 && random.IntN(4) == 0 {
			n.writes[i].data = w.data[:1+random.IntN(len(w.data)-1)]
		}
	}
	if random.Float64() >= survival {
		n.changes = n.changes[:int(survival*float64(random.IntN(2*len(n.changes)+1)))%(len(n.changes)+1)]
	}
	n.sync()
	n.data, n.children = slices.Clone(n.syncedData), maps.Clone(n.syncedChildren)
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		n.children[name].lose(random, survival)
	}
}

func (n *node) sync() {
	for _, w := range n.writes {
		n.syncedData = w.apply(n.syncedData)
	}
	for _, c := range n.changes {
		c.apply(n.syncedChildren)
	}
	n.writes, n.changes = nil, nil
}

func (n *node) syncTree() {
	n.sync()
	for _, child := range n.children {
		child.syncTree()
	}
}

func (n *node) write(w write, now time.Time) {
	n.data, n.writes, n.modified = w.apply(n.data), append(n.writes, w), now
}

func (n *node) change(c change) {
	c.apply(n.children)
	n.changes = append(n.changes, c)
}

func (w write) apply(data []byte) []byte {
	end := int(w.position) + len(w.data)
	if end > len(data) {
		data = append(data, make([]byte, end-len(data))...)
	}
	if w.data == nil {
		return data[:end]
	}
	copy(data[w.position:], w.data)
	return data
}

func (c change) apply(children map[string]*node) {
	delete(children, c.from)
	if c.to != "" {
		children[c.to] = c.node
	}
}

package session

import (
	"context"
	"errors"
	"fmt"
)

const (
	// MaxChildListBytes keeps a list of children within the 1 MiB that ZooKeeper's own client
	// reads, with a margin for brokers that add to it at the same moment.
	MaxChildListBytes = 1_000_000
	// longChildBytes is what a child is taken to add to a list until the list is read again.
	longChildBytes = 4 + 1024
	// maxListSizes bounds the lists whose size is remembered.
	maxListSizes = 64
)

// ErrListFull refuses a znode that would make its parent's children too many to list.
var ErrListFull = errors.New("ZooKeeper has no room for one more")

// listSize is a list of children as it was last read, and what has been reserved since.
type listSize struct {
	listed, added int
	cversion      int32
}

// ChildBytes is what these names take in a list of children.
func ChildBytes(names ...string) (bytes int) {
	for _, name := range names {
		bytes += 4 + len(name)
	}
	return bytes
}

// Reserve fails with ErrListFull unless a znode can take these further children. Call release
// once they are created, or not. It reads the list only when an estimate from the parent's
// version says that they may not fit.
func (s *Session) Reserve(ctx context.Context, parent string, names ...string) (release func(), err error) {
	need := ChildBytes(names...)
	s.mu.Lock()
	s.reserved[parent] += need
	reserved := s.reserved[parent]
	s.mu.Unlock()
	release = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.reserved[parent] -= need
		if s.reserved[parent] == 0 {
			delete(s.reserved, parent)
		}
	}
	if err := s.checkRoom(ctx, parent, need, reserved); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// checkRoom counts what others had reserved before it looks, so that none of it is missed.
func (s *Session) checkRoom(ctx context.Context, parent string, need, reserved int) error {
	stat, err := s.Stat(ctx, parent)
	if err != nil && !errors.Is(err, ErrNoNode) {
		return err
	}
	s.mu.Lock()
	size, known := s.listSizes[parent]
	if known {
		s.listSizes[parent] = listSize{size.listed, size.added + need, size.cversion}
	}
	s.mu.Unlock()
	switch changes := int(stat.Cversion - size.cversion); {
	case known && changes == 0:
	case known && changes > 0 && size.listed+size.added+changes*longChildBytes+reserved <= s.maxListBytes:
		return nil
	default:
		names, err := s.ChildrenIfAny(ctx, parent)
		if err != nil {
			return err
		}
		size.listed = ChildBytes(names...)
		s.mu.Lock()
		if len(s.listSizes) >= maxListSizes {
			clear(s.listSizes)
		}
		s.listSizes[parent] = listSize{size.listed, s.reserved[parent], stat.Cversion}
		s.mu.Unlock()
	}
	if size.listed+reserved > s.maxListBytes {
		return fmt.Errorf("%w child of %s: their names would take over %d bytes, more than its clients can list; remove some, or raise their jute.maxbuffer and klamm.zookeeper.max.list.bytes",
			ErrListFull, parent, s.maxListBytes)
	}
	return nil
}

package session

import (
	"context"
	"errors"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/coordinator/sched"
)

// pipelineDepth is how many calls Each keeps in flight; more gains little.
const pipelineDepth = 64

// Stat describes a znode: Version, Czxid, Mzxid, Mtime, EphemeralOwner, NumChildren and so on.
type Stat = zk.Stat

// Node is a znode's content. Only GetAll and Watcher.Get return one that does not exist.
type Node struct {
	Exists bool
	Data   []byte
	Stat   Stat
}

// Get reads a znode, or fails with ErrNoNode.
func (s *Session) Get(ctx context.Context, path string) (Node, error) {
	return s.get(ctx, path, false)
}

func (s *Session) get(ctx context.Context, path string, watch bool) (Node, error) {
	if err := s.anchor(ctx, watch); err != nil {
		return Node{}, err
	}
	return read(ctx, s, path, func(full string) (node Node, err error) {
		var stat *Stat
		if watch {
			node.Data, stat, _, err = s.conn.GetW(full)
		} else {
			node.Data, stat, err = s.conn.Get(full)
		}
		if err != nil {
			return Node{}, err
		}
		node.Exists, node.Stat = true, *stat
		return node, nil
	})
}

// GetAll reads many znodes at once. A missing one is no error.
func (s *Session) GetAll(ctx context.Context, paths []string) ([]Node, error) {
	nodes := make([]Node, len(paths))
	return nodes, Each(ctx, len(paths), func(ctx context.Context, i int) (err error) {
		if nodes[i], err = s.Get(ctx, paths[i]); errors.Is(err, ErrNoNode) {
			return nil
		}
		return err
	})
}

// Stat describes a znode, or fails with ErrNoNode.
func (s *Session) Stat(ctx context.Context, path string) (Stat, error) {
	return read(ctx, s, path, func(full string) (Stat, error) {
		exists, stat, err := s.conn.Exists(full)
		if err != nil {
			return Stat{}, err
		}
		if !exists {
			return Stat{}, zk.ErrNoNode
		}
		return *stat, nil
	})
}

// Children lists a znode's children in sorted order, or fails with ErrNoNode.
func (s *Session) Children(ctx context.Context, path string) ([]string, error) {
	return s.children(ctx, path, false)
}

// ChildrenIfAny is Children for a znode that need not exist.
func (s *Session) ChildrenIfAny(ctx context.Context, path string) ([]string, error) {
	names, err := s.Children(ctx, path)
	if errors.Is(err, ErrNoNode) {
		return nil, nil
	}
	return names, err
}

// GetChildren reads the children of a znode that need not exist, by path.
func (s *Session) GetChildren(ctx context.Context, parent string) (map[string]Node, error) {
	paths, err := s.ChildrenIfAny(ctx, parent)
	if err != nil {
		return nil, err
	}
	for i, name := range paths {
		paths[i] = parent + "/" + name
	}
	nodes, err := s.GetAll(ctx, paths)
	found := make(map[string]Node, len(nodes))
	for i, node := range nodes {
		if node.Exists {
			found[paths[i]] = node
		}
	}
	return found, err
}

func (s *Session) children(ctx context.Context, path string, watch bool) ([]string, error) {
	if err := s.anchor(ctx, watch); err != nil {
		return nil, err
	}
	return read(ctx, s, path, func(full string) (names []string, err error) {
		if watch {
			names, _, _, err = s.conn.ChildrenW(full)
		} else {
			names, _, err = s.conn.Children(full)
		}
		slices.Sort(names)
		return names, err
	})
}

// Sync makes later reads see every write that was acknowledged before it, whichever server answers.
func (s *Session) Sync(ctx context.Context) error {
	_, err := read(ctx, s, "/", s.conn.Sync)
	return err
}

func read[T any](ctx context.Context, s *Session, path string, do func(full string) (T, error)) (T, error) {
	if err := s.checkRequest(path, 0); err != nil {
		var zero T
		return zero, err
	}
	value, err := call(ctx, s, func() (T, error) { return do(s.absolute(path)) })
	return value, at(path, err)
}

// Each runs do for 0 to n-1, many at a time so that their calls share round
// trips. It returns the first error, after all that started have returned.
func Each(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	return sched.Each(ctx, n, pipelineDepth, do)
}

// All runs unlike steps at the same time, as Each does.
func All(ctx context.Context, steps ...func(context.Context) error) error {
	return Each(ctx, len(steps), func(ctx context.Context, i int) error { return steps[i](ctx) })
}

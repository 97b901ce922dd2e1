package browse

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/sched"
)

// maxTree bounds the znodes that Tree and WatchTree hold.
const maxTree = 2_000_000

// maxRetryDelay bounds WatchTree's backoff while ZooKeeper is unavailable.
const maxRetryDelay = 1800 * time.Millisecond

// Tree reads a znode and those below it, down to depth levels or all if depth
// is negative. A parent comes before its children, and numbers are in order.
func Tree(ctx context.Context, client *coordinator.Client, root string, depth int) (tree []Znode, err error) {
	zooKeeper := client.Handle()
	err = zooKeeper.Retry(ctx, func(s *session.Session) error {
		if err := s.Sync(ctx); err != nil {
			return err
		}
		nodes := map[string]Znode{}
		walk := treeWalk{zooKeeper.Keeper.Chroot(), s, true, root, depth}
		if err := walk.read(ctx, []string{root}, nodes, nil); err != nil {
			return err
		}
		if len(nodes) == 0 {
			return fmt.Errorf("%s: %w", root, ErrNoZnode)
		}
		tree = inTreeOrder(nodes)
		return nil
	})
	return tree, err
}

// ZnodeChange is what WatchTree reports.
type ZnodeChange struct {
	// Event is "created", "changed" or "deleted".
	Event string `json:"event"`
	Znode
}

// WatchTree calls begin with what Tree would return, which is empty if the root does not exist yet. It
// then reports changes until ctx ends or a callback fails. Rapid changes to one znode may be merged.
// After a lost session it reports the net effect of what it missed.
func WatchTree(ctx context.Context, client *coordinator.Client, root string, depth int, begin func([]Znode) error, report func(ZnodeChange) error) error {
	keeper := client.Handle().Keeper
	var known map[string]Znode
	for backoff := (session.Backoff{Limit: maxRetryDelay}); ; {
		s, err := keeper.Session(ctx)
		if err == nil {
			err = watchSession(ctx, keeper.Chroot(), s, root, depth, &known, begin, report)
		}
		if ctx.Err() != nil {
			return nil
		}
		if !errors.Is(err, coordinator.ErrUnavailable) {
			return err
		}
		sched.Sleep(ctx, backoff.Next())
	}
}

func watchSession(ctx context.Context, chroot string, s *session.Session, root string, depth int,
	known *map[string]Znode, begin func([]Znode) error, report func(ZnodeChange) error,
) error {
	watcher := s.NewWatcher()
	defer watcher.Close()
	walk := treeWalk{chroot, treeWatcher{watcher, root}, false, root, depth}
	if *known == nil {
		first := map[string]Znode{}
		if err := walk.read(ctx, []string{root}, first, nil); err != nil {
			return err
		}
		*known = first
		if err := begin(inTreeOrder(first)); err != nil {
			return err
		}
	} else if err := walk.refresh(ctx, append(slices.Collect(maps.Keys(*known)), root), *known, report); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.Done():
			return coordinator.ErrUnavailable
		case <-watcher.Changed():
		}
		var stale []string
		for watch := range watcher.TakeStale() {
			stale = append(stale, watch.Path)
		}
		if err := walk.refresh(ctx, stale, *known, report); err != nil {
			return err
		}
	}
}

// treeWatcher sets an exists watch on the root only. Other creations show in their parents' child
// watches.
type treeWatcher struct {
	*session.Watcher
	root string
}

func (w treeWatcher) Get(ctx context.Context, path string) (session.Node, error) {
	if path == w.root {
		return w.Watcher.Get(ctx, path)
	}
	return w.GetExisting(ctx, path)
}

type treeWalk struct {
	chroot   string
	from     nodeReader
	skipLeaf bool
	root     string
	depth    int
}

func (w treeWalk) refresh(ctx context.Context, paths []string, known map[string]Znode, report func(ZnodeChange) error) error {
	slices.SortFunc(paths, comparePaths)
	return w.read(ctx, slices.Compact(paths), known, report)
}

// read refreshes those paths in known, and then reads their new children, one level at a time.
func (w treeWalk) read(ctx context.Context, paths []string, known map[string]Znode, report func(ZnodeChange) error) error {
	for len(paths) > 0 {
		if len(known)+len(paths) > 2*maxTree || len(known) > maxTree {
			return fmt.Errorf("%s has more than %d znodes below it: name a deeper path, or fewer levels", w.root, maxTree)
		}
		nodes, gone := make([]Znode, len(paths)), make([]bool, len(paths))
		err := session.Each(ctx, len(paths), func(ctx context.Context, i int) (err error) {
			nodes[i], err = readZnode(ctx, w.chroot, w.from, paths[i], w.skipLeaf)
			gone[i] = errors.Is(err, ErrNoZnode)
			if gone[i] {
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
		paths = nil
		for i, node := range nodes {
			if change := applyRead(known, node, gone[i]); change.Event != "" && report != nil {
				if err := report(change); err != nil {
					return err
				}
			}
		}
		for _, node := range nodes {
			paths = append(paths, w.newChildren(node, known)...)
		}
	}
	return nil
}

func applyRead(known map[string]Znode, node Znode, gone bool) ZnodeChange {
	old, existed := known[node.Path]
	if gone {
		delete(known, node.Path)
	} else {
		known[node.Path] = node
	}
	switch {
	case gone && existed:
		return ZnodeChange{"deleted", old}
	case !gone && !existed:
		return ZnodeChange{"created", node}
	case !gone && old.written != node.written:
		return ZnodeChange{"changed", node}
	}
	return ZnodeChange{}
}

func (w treeWalk) newChildren(parent Znode, known map[string]Znode) (paths []string) {
	prefix := strings.TrimSuffix(parent.Path, "/")
	if level := strings.Count(prefix, "/") - strings.Count(strings.TrimSuffix(w.root, "/"), "/"); level == w.depth {
		return nil
	}
	for _, name := range parent.Children {
		if _, seen := known[prefix+"/"+name]; !seen {
			paths = append(paths, prefix+"/"+name)
		}
	}
	return paths
}

func inTreeOrder(nodes map[string]Znode) []Znode {
	return slices.SortedFunc(maps.Values(nodes), func(a, b Znode) int { return comparePaths(a.Path, b.Path) })
}

// comparePaths compares name by name. Numbers come first, 9 before 10.
func comparePaths(a, b string) int {
	for a != b {
		var x, y string
		x, a, _ = strings.Cut(a, "/")
		y, b, _ = strings.Cut(b, "/")
		xNumber, yNumber := strings.Trim(x, "0123456789") == "", strings.Trim(y, "0123456789") == ""
		switch {
		case x == y:
		case xNumber && !yNumber:
			return -1
		case yNumber && !xNumber:
			return 1
		case xNumber && len(x) != len(y):
			return len(x) - len(y)
		default:
			return strings.Compare(x, y)
		}
	}
	return 0
}

package consumers

import (
	"context"
	"errors"
	"sync"

	"github.com/klamm/klamm/coordinator/internal/session"
)

// maxWatchedOffsets bounds the watches that one session sets on offset znodes. Any others are read each time.
const maxWatchedOffsets = 50_000

// unchangedCache holds the offsets that idle consumers keep committing. Each znode is watched, so a
// sync is enough to know that no operator has edited it.
type unchangedCache struct {
	mu      sync.Mutex
	session *session.Session
	watcher *session.Watcher
	offsets map[string]int64 // by path
}

// OffsetsMatch reports, for each of the changes, whether its znode has that offset already. It writes nothing.
func (t *Tree) OffsetsMatch(ctx context.Context, changes []Change) (holds []bool, err error) {
	err = t.read(ctx, func(ctx context.Context, s *session.Session) error {
		holds, err = t.unchanged.check(ctx, s, changes)
		return err
	})
	return holds, err
}

// check must be called after a sync: ZooKeeper fires the watches of earlier writes before it answers
// one.
func (c *unchangedCache) check(ctx context.Context, s *session.Session, changes []Change) ([]bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session != s {
		c.session, c.watcher, c.offsets = s, s.NewWatcher(), map[string]int64{}
	}
	for watch := range c.watcher.TakeStale() {
		delete(c.offsets, watch.Path)
	}
	holds := make([]bool, len(changes))
	var unknown []int
	var paths []string
	for i, change := range changes {
		path := change.path()
		if offset, known := c.offsets[path]; known {
			holds[i] = offset == change.Offset
		} else {
			unknown, paths = append(unknown, i), append(paths, path)
		}
	}
	room := maxWatchedOffsets - c.watcher.Armed()
	nodes := make([]session.Node, len(paths))
	err := session.Each(ctx, len(paths), func(ctx context.Context, n int) (err error) {
		if n < room {
			nodes[n], err = c.watcher.GetExisting(ctx, paths[n])
		} else {
			nodes[n], err = s.Get(ctx, paths[n])
		}
		if errors.Is(err, session.ErrNoNode) || session.IsPermanent(err) {
			return nil
		}
		return err
	})
	for n, node := range nodes {
		if offset, malformed := parseOffset(paths[n], node.Data); malformed == nil {
			holds[unknown[n]] = offset == changes[unknown[n]].Offset
			if n < room {
				c.offsets[paths[n]] = offset
			}
		}
	}
	return holds, err
}

package coordinator

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
)

// CatchUp returns once a watch has applied every change that was acknowledged before the call.
type CatchUp func(context.Context) error

// treeWatch follows the znodes below some roots. It watches the znodes themselves rather than Kafka's
// change notifications, which may be missing or already purged.
type treeWatch struct {
	// roots gives the number of levels to follow below each.
	roots map[string]int
	// apply is given the znodes that were created, changed or removed, by path.
	apply  func(map[string]session.Node)
	memory *atomic.Pointer[rewind.Detector]
	logger zerolog.Logger
	// catchUps carries the callers that wait for a refresh.
	catchUps chan chan error

	// These belong to the goroutine that refreshes.
	applied map[string]treeNode
	session *session.Session
	watcher *session.Watcher
	// current is true if everything has been read through the watcher since the last failure.
	current bool
	// unlisted holds the znodes whose children have changed, until a catch-up or listAfter.
	unlisted  map[string]int
	listAfter time.Time
}

type treeNode struct {
	mzxid int64
	// generation is the broker's rewind generation when the znode was read, or 0.
	generation int32
	// below is the number of levels to follow under it.
	below int
}

// watchTrees calls apply for what exists before it returns, and from then until Close from one goroutine.
func (c *Client) watchTrees(ctx context.Context, roots map[string]int, apply func(map[string]session.Node)) (CatchUp, error) {
	w := &treeWatch{roots: roots, apply: apply, memory: &c.memory, logger: c.logger, applied: map[string]treeNode{}, catchUps: make(chan chan error)}
	if err := c.retry(ctx, func(s *session.Session) error { return w.refresh(ctx, s, false) }); err != nil {
		w.close()
		return nil, err
	}
	c.spawn(func() { w.run(c.life, c.keeper) })
	return func(ctx context.Context) error {
		return c.retry(ctx, func(s *session.Session) error { return w.catchUp(ctx, s) })
	}, nil
}

func (w *treeWatch) catchUp(ctx context.Context, s *session.Session) error {
	done := make(chan error, 1)
	for send := w.catchUps; ; {
		select {
		case send <- done:
			send = nil
		case err := <-done:
			return err
		case <-s.Done():
			return ErrUnavailable
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (w *treeWatch) run(ctx context.Context, keeper *session.Keeper) {
	defer w.close()
	backoff := session.Backoff{Limit: 2 * time.Second}
	for {
		var waiter chan error
		if w.current {
			backoff.Reset()
			var listingDue <-chan time.Time
			if len(w.unlisted) > 0 {
				listingDue = time.After(time.Until(w.listAfter))
			}
			select {
			case <-listingDue:
			case <-w.watcher.Changed():
			case waiter = <-w.catchUps:
			case <-w.session.Done():
			case <-ctx.Done():
			}
		} else {
			select {
			case <-time.After(backoff.Next()):
			case waiter = <-w.catchUps:
			case <-ctx.Done():
			}
		}
		s, err := keeper.Session(ctx)
		if err != nil || ctx.Err() != nil {
			return
		}
		if err = w.refresh(ctx, s, waiter != nil); err != nil && !errors.Is(err, ErrUnavailable) {
			w.logger.Warn().Err(err).Msg("cannot follow changes in ZooKeeper; trying again")
		}
		if waiter != nil {
			waiter <- err
		}
	}
}

func (w *treeWatch) close() {
	if w.watcher != nil {
		w.watcher.Close()
	}
}

// refresh applies all that has changed in one call, or nothing. ZooKeeper fires
// the watches of earlier writes before it answers a sync.
func (w *treeWatch) refresh(ctx context.Context, s *session.Session, sync bool) error {
	if s != w.session {
		w.close()
		w.session, w.watcher, w.current = s, s.NewWatcher(), false
	}
	everything := !w.current
	w.current = false
	if everything || sync {
		if err := s.Sync(ctx); err != nil {
			return err
		}
	}
	memory := cmp.Or(w.memory.Load(), rewind.NewUnsavedDetector())
	generation := memory.Seen().Generation
	toList, toRead := w.outdated(everything)
	maps.Copy(toList, w.unlisted)
	w.unlisted = nil
	if !everything && !sync && time.Now().Before(w.listAfter) {
		w.unlisted, toList = toList, map[string]int{}
	}
	changes, seen := map[string]session.Node{}, map[string]treeNode{}
	for len(toList) > 0 || len(toRead) > 0 {
		if err := w.list(ctx, toList, toRead); err != nil {
			return err
		}
		clear(toList)
		paths := slices.Sorted(maps.Keys(toRead))
		nodes := make([]session.Node, len(paths))
		err := session.Each(ctx, len(paths), func(ctx context.Context, i int) (err error) {
			nodes[i], err = w.watcher.GetExisting(ctx, paths[i])
			return err
		})
		if err != nil {
			return err
		}
		for i, path := range paths {
			changes[path], seen[path] = nodes[i], treeNode{nodes[i].Stat.Mzxid, generation, toRead[path]}
			if nodes[i].Exists && toRead[path] > 0 {
				toList[path] = toRead[path]
			}
		}
		clear(toRead)
	}
	for path, node := range seen {
		if before := w.applied[path]; changes[path].Exists && node.mzxid < before.mzxid {
			memory.SawRevert(path, before.generation)
		}
		if node.mzxid == w.applied[path].mzxid {
			delete(changes, path)
		} else if changes[path].Exists {
			w.applied[path] = node
		} else {
			delete(w.applied, path)
		}
	}
	w.current = true
	if len(changes) > 0 {
		w.apply(changes)
		memory.SawChange()
	}
	return nil
}

// outdated returns the znodes whose children and whose data must be read, each with the levels below it.
func (w *treeWatch) outdated(everything bool) (toList, toRead map[string]int) {
	toList, toRead = map[string]int{}, map[string]int{}
	stale := w.watcher.TakeStale()
	if everything {
		maps.Copy(toList, w.roots)
		for path, node := range w.applied {
			toRead[path] = node.below
		}
		return toList, toRead
	}
	for watch := range stale {
		node, known := w.applied[watch.Path]
		switch {
		case !known && w.roots[watch.Path] > 0:
			toList[watch.Path] = w.roots[watch.Path]
		case known && watch.Children:
			toList[watch.Path] = node.below
		case known:
			toRead[watch.Path] = node.below
		}
	}
	return toList, toRead
}

// list adds the parents' new children to toRead. A missing root is made again, so that it can be watched.
func (w *treeWatch) list(ctx context.Context, toList, toRead map[string]int) error {
	parents := slices.Collect(maps.Keys(toList))
	names := make([][]string, len(parents))
	err := session.Each(ctx, len(parents), func(ctx context.Context, i int) (err error) {
		names[i], err = w.watcher.Children(ctx, parents[i])
		switch {
		case !errors.Is(err, session.ErrNoNode):
		case w.roots[parents[i]] == 0:
			return nil
		default:
			if err = w.session.EnsurePaths(ctx, parents[i]); err == nil {
				names[i], err = w.watcher.Children(ctx, parents[i])
			}
		}
		return err
	})
	for i, parent := range parents {
		// Only topics' configs may wait: a new replica reads its own, while a new ACL must not come after a later one.
		if parent == znode.ConfigsPath+"/topics" {
			w.listAfter = time.Now().Add(session.RelistPause(len(names[i])))
		}
		for _, name := range names[i] {
			if _, known := w.applied[parent+"/"+name]; !known {
				toRead[parent+"/"+name] = toList[parent] - 1
			}
		}
	}
	return err
}

package session

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/klamm/klamm/coordinator/sched"
)

// Watch names one thing that was read through a Watcher.
type Watch struct {
	Path     string
	Children bool // the list of children, not the data
}

// interest is what an armed watch waits for.
type interest int8

const (
	unarmed interest = iota
	changes
	changesOrCreation
)

// Watcher reads znodes and tells its owner which of those reads have gone
// stale. A watch fires once; reading again renews it. Different paths may be
// read concurrently, one path may not. The session's mutex guards the maps.
type Watcher struct {
	session *Session
	signal  chan struct{}
	armed   map[Watch]interest // the library leaks a channel each time a live watch is set again
	stale   map[Watch]bool
}

// NewWatcher returns a Watcher that is good until the session ends. Close it.
func (s *Session) NewWatcher() *Watcher {
	w := &Watcher{session: s, signal: make(chan struct{}, 1), armed: map[Watch]interest{}, stale: map[Watch]bool{}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers[w] = struct{}{}
	return w
}

// Close stops the signals.
func (w *Watcher) Close() {
	w.session.mu.Lock()
	defer w.session.mu.Unlock()
	delete(w.session.watchers, w)
}

// Changed receives a value when TakeStale may have something new.
func (w *Watcher) Changed() <-chan struct{} { return w.signal }

// Armed counts the watches that are set.
func (w *Watcher) Armed() int {
	w.session.mu.Lock()
	defer w.session.mu.Unlock()
	return len(w.armed)
}

// TakeStale returns and forgets the reads that may be out of date. After a reconnect that is all of them.
func (w *Watcher) TakeStale() map[Watch]bool {
	w.session.mu.Lock()
	defer w.session.mu.Unlock()
	stale := w.stale
	w.stale = map[Watch]bool{}
	return stale
}

// MarkStale acts as if that watch had fired, for an owner that has learnt of a change in another way.
func (w *Watcher) MarkStale(watch Watch) {
	w.session.mu.Lock()
	defer w.session.mu.Unlock()
	w.markStale(watch)
}

// RelistPause is how long to put off listing a znode again that had so many children. A watch does not say
// which child is new, so without the pause a burst of creations would cost the square of their number.
func RelistPause(children int) time.Duration {
	return min(time.Duration(children)*50*time.Microsecond, time.Second)
}

// Get reads a znode, which need not exist, and watches for its creation, change or removal.
func (w *Watcher) Get(ctx context.Context, path string) (Node, error) {
	s, watch := w.session, Watch{Path: path}
	for {
		fresh := w.arm(watch, changesOrCreation)
		node, err := s.get(ctx, path, fresh)
		if errors.Is(err, ErrNoNode) {
			if !fresh {
				return Node{}, nil
			}
			var appeared bool
			appeared, err = read(ctx, s, path, func(full string) (bool, error) {
				exists, _, _, err := s.conn.ExistsW(full)
				return exists, err
			})
			if err == nil && appeared {
				continue
			}
		}
		if err != nil {
			w.disarm(watch)
		}
		return node, err
	}
}

// GetExisting is Get for a znode whose creation is of no interest: a missing one leaves no watch behind.
func (w *Watcher) GetExisting(ctx context.Context, path string) (Node, error) {
	watch := Watch{Path: path}
	node, err := w.session.get(ctx, path, w.arm(watch, changes))
	if err != nil {
		w.disarm(watch)
	}
	if errors.Is(err, ErrNoNode) {
		return Node{}, nil
	}
	return node, err
}

// Children lists and watches a znode's children. ErrNoNode sets no watch.
func (w *Watcher) Children(ctx context.Context, path string) ([]string, error) {
	watch := Watch{Path: path, Children: true}
	names, err := w.session.children(ctx, path, w.arm(watch, changes))
	if err != nil {
		w.disarm(watch)
	}
	return names, err
}

// anchor precedes the first watch with one on a znode that nobody creates. From
// then on every reconnect is sure to restore watches, which link waits for.
func (s *Session) anchor(ctx context.Context, needed bool) error {
	if !needed || s.anchored.Load() {
		return nil
	}
	_, err := read(ctx, s, "/klamm-never-created-"+rand.Text(), func(full string) (bool, error) {
		exists, _, _, err := s.conn.ExistsW(full)
		if err == nil {
			s.anchored.Store(true)
		}
		return exists, err
	})
	return err
}

func (w *Watcher) arm(watch Watch, in interest) (fresh bool) {
	w.session.mu.Lock()
	defer w.session.mu.Unlock()
	fresh = w.armed[watch] == unarmed
	w.armed[watch] = in
	return fresh
}

func (w *Watcher) disarm(watch Watch) {
	w.session.mu.Lock()
	defer w.session.mu.Unlock()
	delete(w.armed, watch)
}

func (w *Watcher) fired(event zk.EventType, path string) {
	data := event == zk.EventNodeCreated || event == zk.EventNodeDataChanged || event == zk.EventNodeDeleted
	children := event == zk.EventNodeChildrenChanged || event == zk.EventNodeDeleted
	for watch, hit := range map[Watch]bool{{Path: path}: data, {Path: path, Children: true}: children} {
		if hit && w.armed[watch] != unarmed {
			delete(w.armed, watch)
			w.markStale(watch)
		}
	}
}

// reconnected does not rely on a restored watch for creation: the next read may
// find a znode that is gone again before the server looks, and nothing would fire.
func (w *Watcher) reconnected() {
	for watch, in := range w.armed {
		if in == changesOrCreation {
			delete(w.armed, watch)
		}
		w.markStale(watch)
	}
}

// maxRefusals bounds what the library leaks, since every watch is set anew after each.
const maxRefusals = 16

// watchesRefused follows a server's refusal to restore watches after a reconnect, as with
// THROTTLEDOP. The library only logs that. Each owner reads again, and so sets its watches itself.
func (s *Session) watchesRefused() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logger.Warn().Msg("ZooKeeper refused to restore this session's watches; setting each again")
	s.refusals++
	if s.refusals > maxRefusals {
		s.end(errNoWatches)
	}
	for w := range s.watchers {
		for watch := range w.armed {
			delete(w.armed, watch)
			w.markStale(watch)
		}
	}
}

func (w *Watcher) markStale(watch Watch) {
	w.stale[watch] = true
	sched.Signal(w.signal)
}

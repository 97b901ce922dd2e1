package membership

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/liveness"
	"github.com/klamm/klamm/coordinator/pause"
)

// neighbours is how many peers each broker guards: the next ones by id, in a ring. It guards the controller too.
const neighbours = 3

// Sentry notices the death of a klamm process at once. It keeps a silent
// connection to each neighbour, which costs nothing until the kernel closes it.
// On another it pings them, to notice a process that is frozen or cut off.
type Sentry struct {
	self  Self
	links *Links

	mu sync.Mutex
	// evicted holds the last registration evicted under each id. If its process registers
	// again it was alive, and it is left alone until it has been reached once.
	evicted map[int32]*holder
}

// NewSentry returns a Sentry that guards nobody yet.
func NewSentry(self Self, links *Links) *Sentry {
	return &Sentry{self: self, links: links, evicted: map[int32]*holder{}}
}

// Run guards the neighbours until ctx ends, which it must do when the session does.
func (y *Sentry) Run(ctx context.Context, s *session.Session) {
	w := s.NewWatcher()
	defer w.Close()
	var guards sync.WaitGroup
	defer guards.Wait()
	guards.Go(func() { y.keepTime(ctx) })
	posts := map[int64]func(){} // by broker epoch
	defer func() {
		for _, relieve := range posts {
			relieve()
		}
	}()
	backoff := session.Backoff{Limit: 2 * time.Second}
	for ctx.Err() == nil {
		w.Stale()
		peers, err := y.readNeighbours(ctx, s, w)
		if err != nil {
			pause.For(ctx, backoff.Next())
			continue
		}
		backoff.Reset()
		for epoch, relieve := range posts {
			if _, kept := peers[epoch]; !kept {
				relieve()
				delete(posts, epoch)
			}
		}
		for epoch, peer := range peers {
			if posts[epoch] == nil {
				posts[epoch] = y.post(ctx, s, peer, &guards)
			}
		}
		select {
		case <-w.Changed():
		case <-ctx.Done():
		}
	}
}

// post starts to guard one registration, and returns the function that ends that.
func (y *Sentry) post(ctx context.Context, s *session.Session, peer holder, guards *sync.WaitGroup) (relieve func()) {
	ctx, cancel := context.WithCancel(ctx)
	guards.Go(func() { y.guard(ctx, s, peer) })
	if !peer.incarnation.DetectsSilence() {
		return cancel
	}
	y.links.use(func(v *liveness.View) { v.Add(peer.id) })
	guards.Go(func() { y.ping(ctx, peer) })
	guards.Go(func() { y.mindSilence(ctx, s, peer) })
	return func() {
		cancel()
		y.links.use(func(v *liveness.View) { v.Remove(peer.id) })
	}
}

func (y *Sentry) readNeighbours(ctx context.Context, s *session.Session, w *session.Watcher) (map[int64]holder, error) {
	names, err := w.Children(ctx, znode.IncarnationsPath)
	if err != nil {
		return nil, err
	}
	var ids []int32
	for _, name := range names {
		if id, ok := znode.ParseID(name); ok && id != y.self.ID {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	next, _ := slices.BinarySearch(ids, y.self.ID)
	seat, err := readSeat(ctx, s, w.Get)
	if err != nil {
		return nil, err
	}
	peers := map[int64]holder{}
	for _, id := range slices.Concat(ids[next:], ids[:next]) {
		if len(peers) >= neighbours && id != seat.Broker {
			continue
		}
		peer, err := readHolder(ctx, id, getter(s))
		if err != nil {
			return nil, err
		}
		if peer.klamm && peer.incarnation.FastFailover {
			peers[peer.registration.Stat.Czxid] = peer
		}
	}
	return peers, nil
}

func (y *Sentry) guard(ctx context.Context, s *session.Session, peer holder) {
	redial, rechallenge := session.Backoff{Limit: 500 * time.Millisecond}, session.Backoff{Limit: 30 * time.Second}
	for {
		conn, reach := dial(ctx, peer.address(y.self.Listener))
		delay := redial.Next()
		switch {
		case reach == accepted:
			y.setEvicted(peer.id, nil)
			rechallenge.Reset()
			began := time.Now()
			awaitClose(ctx, conn)
			if time.Since(began) > redial.Limit {
				redial.Reset()
				delay = 0
			}
		case reach == refused && !y.wasEvicted(peer):
			if err := y.accuse(ctx, s, peer); err != nil && ctx.Err() == nil && !session.IsConflict(err) {
				y.self.Logger.Warn().Err(err).Int32("peer", peer.id).Msg("cannot check on a broker that refuses connections")
			}
			delay = rechallenge.Next()
		}
		if !pause.For(ctx, delay) {
			return
		}
	}
}

func awaitClose(ctx context.Context, conn net.Conn) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_, _ = io.Copy(io.Discard, conn)
	_ = conn.Close()
}

func (y *Sentry) accuse(ctx context.Context, s *session.Session, peer holder) error {
	now, err := readHolder(ctx, peer.id, getter(s))
	if err != nil || !now.sameAs(peer) || !now.klamm {
		return err
	}
	now, silent, err := challenge(ctx, s, now)
	if err != nil || !silent {
		return err
	}
	y.setEvicted(peer.id, &peer)
	y.self.Logger.Warn().Int32("peer", peer.id).Str("address", peer.address(y.self.Listener)).
		Msg("removing the registration of a broker that refuses connections and does not answer through ZooKeeper")
	return evict(ctx, s, now)
}

func (y *Sentry) setEvicted(id int32, peer *holder) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.evicted[id] = peer
}

func (y *Sentry) wasEvicted(peer holder) bool {
	y.mu.Lock()
	defer y.mu.Unlock()
	earlier := y.evicted[peer.id]
	return earlier != nil && earlier.incarnation.Process == peer.incarnation.Process && !earlier.sameAs(peer)
}

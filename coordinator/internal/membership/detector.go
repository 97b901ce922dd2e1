package membership

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/liveness"
	"github.com/klamm/klamm/coordinator/sched"
)

// watchedPeers is how many peers each broker watches: the next ones by id, in a ring. It watches the controller too.
const watchedPeers = 3

// FailureDetector removes the registrations of klamm brokers that have failed, long before their sessions would expire.
// It keeps an idle connection to each watched peer, which the kernel closes as soon as that process dies.
// On another connection it pings the peer, to notice a process that is frozen or cut off.
type FailureDetector struct {
	self  Self
	links *Connectivity

	mu sync.Mutex
	// evicted holds the last registration evicted under each id. If its process registers
	// again it was alive, and it is left alone until it has been reached once.
	evicted map[int32]*registration
}

// NewFailureDetector returns one that watches nobody yet.
func NewFailureDetector(self Self, links *Connectivity) *FailureDetector {
	return &FailureDetector{self: self, links: links, evicted: map[int32]*registration{}}
}

// Run watches the peers until ctx ends, which it must do when the session does.
func (d *FailureDetector) Run(ctx context.Context, s *session.Session) {
	w := s.NewWatcher()
	defer w.Close()
	var tasks sched.Group
	defer tasks.Wait(ctx)
	tasks.Go(ctx, func() { d.tick(ctx) })
	stops, addresses := map[int64]func(){}, map[int64]string{} // by broker epoch
	defer func() {
		for _, stop := range stops {
			stop()
		}
	}()
	backoff := session.Backoff{Limit: 2 * time.Second}
	for ctx.Err() == nil {
		w.TakeStale()
		peers, err := d.readPeers(ctx, s, w)
		if err != nil {
			sched.Sleep(ctx, backoff.Next())
			continue
		}
		backoff.Reset()
		for epoch, stop := range stops {
			// A peer may advertise another address under the same epoch (KIP-226).
			if peer, kept := peers[epoch]; !kept || peer.address(d.self.Listener) != addresses[epoch] {
				stop()
				delete(addresses, epoch)
				delete(stops, epoch)
			}
		}
		for _, epoch := range slices.Sorted(maps.Keys(peers)) {
			if stops[epoch] == nil {
				stops[epoch], addresses[epoch] = d.watch(ctx, s, peers[epoch], &tasks), peers[epoch].address(d.self.Listener)
			}
		}
		sched.Wait(ctx, sched.Forever, w.Changed())
	}
}

// watch starts to watch one registration.
func (d *FailureDetector) watch(ctx context.Context, s *session.Session, peer registration, tasks *sched.Group) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	tasks.Go(ctx, func() { d.watchForDeath(ctx, s, peer) })
	if !peer.incarnation.DetectsSilence() {
		return cancel
	}
	d.links.use(func(v *liveness.View) { v.Add(peer.id) })
	tasks.Go(ctx, func() { d.ping(ctx, peer) })
	tasks.Go(ctx, func() { d.watchForSilence(ctx, s, peer) })
	return func() {
		cancel()
		d.links.use(func(v *liveness.View) { v.Remove(peer.id) })
	}
}

func (d *FailureDetector) readPeers(ctx context.Context, s *session.Session, w *session.Watcher) (map[int64]registration, error) {
	names, err := w.Children(ctx, znode.IncarnationsPath)
	if err != nil {
		return nil, err
	}
	var ids []int32
	for _, name := range names {
		if id, ok := znode.ParseID(name); ok && id != d.self.ID {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	next, _ := slices.BinarySearch(ids, d.self.ID)
	election, err := readElection(ctx, s, w.Get)
	if err != nil {
		return nil, err
	}
	// The incarnation is not watched, since every challenge changes it.
	watchingEndpoints := func(ctx context.Context, path string) (session.Node, error) {
		if strings.HasPrefix(path, znode.BrokersPath) {
			return w.GetExisting(ctx, path)
		}
		return getIfExists(s)(ctx, path)
	}
	peers := map[int64]registration{}
	for _, id := range slices.Concat(ids[next:], ids[:next]) {
		if len(peers) >= watchedPeers && id != election.Broker {
			continue
		}
		peer, err := readRegistration(ctx, id, watchingEndpoints)
		if err != nil {
			return nil, err
		}
		if peer.isKlamm && peer.incarnation.FastFailover {
			peers[peer.broker.Stat.Czxid] = peer
		}
	}
	return peers, nil
}

// watchForDeath reconnects whenever its connection is closed. A refusal means that nothing listens there any more.
func (d *FailureDetector) watchForDeath(ctx context.Context, s *session.Session, peer registration) {
	redial, rechallenge := session.Backoff{Limit: 500 * time.Millisecond}, session.Backoff{Limit: 30 * time.Second}
	for {
		waitForClose, result := d.self.ConnectCheck(ctx, peer.address(d.self.Listener))
		delay := redial.Next()
		switch {
		case result == Accepted:
			d.setEvicted(peer.id, nil)
			rechallenge.Reset()
			began := sched.Now(ctx)
			waitForClose(ctx)
			if sched.Since(ctx, began) > redial.Limit {
				redial.Reset()
				delay = 0
			}
		case result == ConnectionRefused && !d.reregisteredAfterEviction(peer):
			if err := d.evictIfDead(ctx, s, peer); err != nil && ctx.Err() == nil && !session.IsConflict(err) {
				d.self.Logger.Warn().Err(err).Int32("peer", peer.id).Msg("cannot check on a broker that refuses connections")
			}
			delay = rechallenge.Next()
		}
		if !sched.Sleep(ctx, delay) {
			return
		}
	}
}

func (d *FailureDetector) evictIfDead(ctx context.Context, s *session.Session, peer registration) error {
	current, err := readRegistration(ctx, peer.id, getIfExists(s))
	if err != nil || !current.sameAs(peer) || !current.isKlamm {
		return err
	}
	current, unanswered, err := challenge(ctx, s, current)
	if err != nil || !unanswered {
		return err
	}
	d.setEvicted(peer.id, &peer)
	d.self.Logger.Warn().Int32("peer", peer.id).Str("address", peer.address(d.self.Listener)).
		Msg("removing the registration of a broker that refuses connections and does not answer through ZooKeeper")
	return deleteRegistration(ctx, s, current)
}

func (d *FailureDetector) setEvicted(id int32, peer *registration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.evicted[id] = peer
}

func (d *FailureDetector) reregisteredAfterEviction(peer registration) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	earlier := d.evicted[peer.id]
	return earlier != nil && earlier.incarnation.Process == peer.incarnation.Process && !earlier.sameAs(peer)
}

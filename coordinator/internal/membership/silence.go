package membership

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/liveness"
	"github.com/klamm/klamm/coordinator/pause"
)

// Peer is a connection to a broker.
type Peer interface {
	Request(context.Context, kmsg.Request) (kmsg.Response, error)
	Close()
}

// Links is a liveness.View that is safe for concurrent use, and that says when its verdicts change.
type Links struct {
	changed chan struct{}

	mu   sync.Mutex
	view *liveness.View
}

// NewLinks returns those of a broker that pings nobody yet.
func NewLinks() *Links { return &Links{view: liveness.NewView(), changed: make(chan struct{}, 1)} }

func (l *Links) use(do func(*liveness.View)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	isolated, bad := l.view.Isolated(), l.view.HasBadLink()
	if do(l.view); isolated != l.view.Isolated() || bad != l.view.HasBadLink() {
		select {
		case l.changed <- struct{}{}:
		default:
		}
	}
}

// Verdicts returns those of liveness.View.
func (l *Links) Verdicts() (isolated, badLink bool) {
	l.use(func(v *liveness.View) { isolated, badLink = v.Isolated(), v.HasBadLink() })
	return isolated, badLink
}

// Unreachable is that of liveness.View.
func (l *Links) Unreachable() (unreachable bool) {
	l.use(func(v *liveness.View) { unreachable = v.Unreachable() })
	return unreachable
}

// Changed receives a value when Verdicts may have.
func (l *Links) Changed() <-chan struct{} { return l.changed }

func (y *Sentry) ticks(n int) time.Duration {
	return y.self.SilenceTimeout / liveness.Timeout * time.Duration(n)
}

func (y *Sentry) keepTime(ctx context.Context) {
	for pause.For(ctx, y.ticks(1)) {
		y.links.use((*liveness.View).Tick)
	}
}

// ping uses the cheapest request there is, which touches no disk and no lock.
func (y *Sentry) ping(ctx context.Context, peer holder) {
	broker, _ := znode.DecodeBroker(peer.registration.Data)
	endpoint, _ := broker.Endpoint(y.self.Listener)
	conn := y.self.Dial(endpoint)
	defer conn.Close()
	for ok := true; ok; ok = pause.For(ctx, y.ticks(liveness.PingEvery)) {
		bounded, cancel := context.WithTimeout(ctx, y.ticks(liveness.Timeout))
		if _, err := conn.Request(bounded, &kmsg.ApiVersionsRequest{}); err == nil {
			y.links.use(func(v *liveness.View) { v.OnPingResponse(peer.id) })
		}
		cancel()
	}
}

// mindSilence removes a peer that answers neither pings nor, through ZooKeeper, two brokers that ask.
func (y *Sentry) mindSilence(ctx context.Context, s *session.Session, peer holder) {
	for delay := 1; pause.For(ctx, y.ticks(delay)); {
		var suspects bool
		y.links.use(func(v *liveness.View) { suspects = v.Suspects(peer.id) })
		if delay = 1; !suspects {
			continue
		}
		answered, err := y.question(ctx, s, peer)
		if answered {
			y.links.use(func(v *liveness.View) { v.OnZooKeeperResponse(peer.id) })
		}
		if answered || err != nil && !session.IsConflict(err) {
			delay = liveness.SuspectEvery
		}
	}
}

// question adds this broker to those that suspect a peer, and waits. Each tick of the grace
// includes a round trip through ZooKeeper's leader, so a slow ZooKeeper lengthens it.
func (y *Sentry) question(ctx context.Context, s *session.Session, peer holder) (answered bool, _ error) {
	var asked []int32
	for waited := 0; ; waited++ {
		if err := s.Sync(ctx); err != nil {
			return false, err
		}
		now, err := readHolder(ctx, peer.id, getter(s))
		var silent bool
		var needed int
		y.links.use(func(v *liveness.View) { silent, needed = v.Silent(peer.id), v.SuspicionsNeeded() })
		suspectedBy := now.incarnation.SuspectedBy
		switch {
		case err != nil || !now.sameAs(peer) || !now.klamm || !silent:
			return false, err
		case waited > 0 && !slices.Equal(asked, suspectedBy[:min(len(asked), len(suspectedBy))]):
			return true, nil
		case waited >= liveness.Grace && len(suspectedBy) >= needed:
			y.self.Logger.Warn().Int32("peer", peer.id).Ints32("suspected_by", suspectedBy).
				Msg("removing the registration of a broker that has gone silent and does not answer through ZooKeeper")
			return false, evict(ctx, s, now)
		case len(suspectedBy) < 2 && !slices.Contains(suspectedBy, y.self.ID):
			question := now.incarnation
			question.Challenged, question.SuspectedBy = true, append(suspectedBy, y.self.ID)
			if _, err := s.Multi(ctx, session.Put(znode.IncarnationPath(peer.id), question.Encode(), now.mark)); err != nil {
				return false, err
			}
			suspectedBy = question.SuspectedBy
		}
		if asked = suspectedBy; !pause.For(ctx, y.ticks(1)) {
			return false, ctx.Err()
		}
	}
}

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
	"github.com/klamm/klamm/coordinator/sched"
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
	do(l.view)
	if isolated != l.view.Isolated() || bad != l.view.HasBadLink() {
		sched.Signal(l.changed)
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

func (d *FailureDetector) ticks(n int) time.Duration {
	return d.self.SilenceTimeout / liveness.Timeout * time.Duration(n)
}

func (d *FailureDetector) tick(ctx context.Context) {
	for sched.Sleep(ctx, d.ticks(1)) {
		d.links.use((*liveness.View).Tick)
	}
}

// ping uses the cheapest request there is, which touches no disk and no lock.
func (d *FailureDetector) ping(ctx context.Context, peer registration) {
	broker, _ := znode.DecodeBroker(peer.broker.Data)
	endpoint, _ := broker.Endpoint(d.self.Listener)
	conn := d.self.Dial(endpoint)
	defer conn.Close()
	for ok := true; ok; ok = sched.Sleep(ctx, d.ticks(liveness.PingEvery)) {
		bounded, cancel := sched.WithTimeout(ctx, d.ticks(liveness.Timeout))
		if _, err := conn.Request(bounded, &kmsg.ApiVersionsRequest{}); err == nil {
			d.links.use(func(v *liveness.View) { v.OnPingResponse(peer.id) })
		}
		cancel()
	}
}

// watchForSilence removes a peer that answers neither pings nor, through ZooKeeper, two brokers that ask.
func (d *FailureDetector) watchForSilence(ctx context.Context, s *session.Session, peer registration) {
	for delay := 1; sched.Sleep(ctx, d.ticks(delay)); {
		var suspects bool
		d.links.use(func(v *liveness.View) { suspects = v.Suspects(peer.id) })
		delay = 1
		if !suspects {
			continue
		}
		answered, err := d.suspect(ctx, s, peer)
		if answered {
			d.links.use(func(v *liveness.View) { v.OnZooKeeperResponse(peer.id) })
		}
		if answered || err != nil && !session.IsConflict(err) {
			delay = liveness.SuspectEvery
		}
	}
}

// suspect adds this broker to those that suspect a peer, and waits. Each tick of the grace
// includes a round trip through ZooKeeper's leader, so a slow ZooKeeper lengthens it.
func (d *FailureDetector) suspect(ctx context.Context, s *session.Session, peer registration) (answered bool, _ error) {
	var asked []int32
	for waited := 0; ; waited++ {
		if err := s.Sync(ctx); err != nil {
			return false, err
		}
		now, err := readRegistration(ctx, peer.id, getter(s))
		var silent bool
		var needed int
		d.links.use(func(v *liveness.View) { silent, needed = v.Silent(peer.id), v.SuspicionsNeeded() })
		suspectedBy := now.incarnation.SuspectedBy
		switch {
		case err != nil || !now.sameAs(peer) || !now.klamm || !silent:
			return false, err
		case waited > 0 && !slices.Equal(asked, suspectedBy[:min(len(asked), len(suspectedBy))]):
			return true, nil
		case waited >= liveness.Grace && len(suspectedBy) >= needed:
			d.self.Logger.Warn().Int32("peer", peer.id).Ints32("suspected_by", suspectedBy).
				Msg("removing the registration of a broker that has gone silent and does not answer through ZooKeeper")
			return false, evict(ctx, s, now)
		case len(suspectedBy) < 2 && !slices.Contains(suspectedBy, d.self.ID):
			question := now.incarnation
			question.Challenged, question.SuspectedBy = true, append(suspectedBy, d.self.ID)
			if _, err := s.Multi(ctx, session.Put(znode.IncarnationPath(peer.id), question.Encode(), now.incarnationNode)); err != nil {
				return false, err
			}
			suspectedBy = question.SuspectedBy
		}
		asked = suspectedBy
		if !sched.Sleep(ctx, d.ticks(1)) {
			return false, ctx.Err()
		}
	}
}

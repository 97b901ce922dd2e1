// Package membership owns the ephemeral znodes of brokers: it keeps this broker
// registered, elects it controller, and removes the znodes of klamm processes
// that are gone without waiting for their sessions to expire.
//
// A registration is removed only on two signs together: its address refuses
// connections, is now this process's own or is silent to two peers, and its owner does not answer a
// challenge left in ZooKeeper. A Java broker's is never removed. A mistake costs
// no data: the owner registers again, and epochs fence what it did before.
//
// A Registrar is for one goroutine, but for Epoch and RegisterAnew. So is a Sentry.
package membership

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/liveness"
	"github.com/klamm/klamm/coordinator/pause"
)

// ErrIDInUse means that another live broker is registered with this one's id.
var ErrIDInUse = errors.New("each broker needs a broker.id of its own")

// Self describes this broker.
type Self struct {
	znode.Broker
	ID int32
	// Listener is the one that brokers reach each other on.
	Listener     string
	FastFailover bool
	// SilenceTimeout is how long a peer may be silent, and Dial makes the connections that ping it.
	SilenceTimeout time.Duration
	Dial           func(znode.Endpoint) Peer
	Logger         zerolog.Logger
}

// Registrar keeps one broker registered.
type Registrar struct {
	self        Self
	incarnation znode.Incarnation
	// lost is set until ZooKeeper has the record that this broker may have lost writes.
	lost         bool
	epoch        atomic.Int64
	links        *Links
	registeredAt time.Time
	// noisy logs what a peer with a bad link causes again and again.
	noisy zerolog.Logger
}

// NewRegistrar returns a Registrar that has not registered yet.
func NewRegistrar(self Self, links *Links, mayHaveLostWrites bool) *Registrar {
	r := &Registrar{self: self, lost: mayHaveLostWrites, incarnation: znode.Incarnation{Format: znode.FormatVersion, Process: rand.Text(), FastFailover: self.FastFailover}}
	r.links, r.noisy = links, self.Logger.Sample(&zerolog.BurstSampler{Burst: 3, Period: time.Minute})
	r.epoch.Store(-1)
	return r
}

// Epoch is the broker epoch of the latest registration.
func (r *Registrar) Epoch() int64 { return r.epoch.Load() }

// Maintain registers the broker unless it is, and answers any challenge. Call it again when w fires.
func (r *Registrar) Maintain(ctx context.Context, s *session.Session, w *session.Watcher) error {
	for backoff := (session.Backoff{Limit: time.Second}); ; {
		h, err := readHolder(ctx, r.self.ID, w.GetExisting)
		if err != nil {
			return err
		}
		switch {
		case !h.klamm || h.incarnation.Process != r.incarnation.Process || h.owner() != s.ID():
			err = r.register(ctx, s, h)
		case h.incarnation.Challenged:
			_, err = s.Multi(ctx, session.Put(znode.IncarnationPath(h.id), r.incarnation.Encode(), h.mark))
			r.links.use(func(v *liveness.View) { v.SuspectedBy(h.incarnation.SuspectedBy) })
			r.noisy.Warn().Ints32("suspected_by", h.incarnation.SuspectedBy).Msg("a peer that cannot connect to this broker asked whether it is alive")
		default:
			r.registered(h.registration.Stat.Czxid)
			return nil
		}
		if session.IsConflict(err) {
			pause.For(ctx, backoff.Next())
			err = errors.Join(s.Sync(ctx), s.EnsurePaths(ctx, znode.BrokersPath, znode.IncarnationsPath, znode.LossesPath))
		}
		if err != nil {
			return err
		}
	}
}

func (r *Registrar) registered(epoch int64) {
	r.lost = false
	if r.epoch.Swap(epoch) != epoch {
		r.incarnation.Returns, r.registeredAt = r.returns(), time.Now()
		r.self.Logger.Info().Int64("broker_epoch", epoch).Msg("registered in ZooKeeper")
	}
}

// steadyAfter is how long a registration must last for the earlier ones to be forgotten.
const steadyAfter = 3 * time.Hour

// returns is what Incarnation.Returns is to be in the next registration.
func (r *Registrar) returns() int {
	switch {
	case r.registeredAt.IsZero():
		return 0
	case time.Since(r.registeredAt) > steadyAfter:
		return 1
	}
	return r.incarnation.Returns + 1
}

// register replaces whatever is there with this broker's znodes. The record of
// a loss goes in the same multi, so no controller sees one without the other.
func (r *Registrar) register(ctx context.Context, s *session.Session, h holder) error {
	ours := h.incarnation.Process == r.incarnation.Process || (!h.mark.Exists && h.owner() == s.ID() && r.Epoch() >= 0)
	if h.registration.Exists && !ours {
		// What the cluster has entrusted to this id meanwhile went to another process's disk.
		r.lost = r.lost || r.Epoch() >= 0
		var err error
		if h, err = r.outlive(ctx, s, h); err != nil {
			return err
		}
	}
	path, data := znode.BrokerPath(h.id), r.self.Encode(time.Now())
	incarnation := r.incarnation
	incarnation.Returns = r.returns()
	ops := append(h.removal(),
		session.CreateEphemeral(znode.IncarnationPath(h.id), incarnation.Encode()),
		session.CreateEphemeral(path, data), session.Set(path, data, 0)) // only a set returns the czxid
	epochAt := len(ops) - 1
	if r.lost {
		record, err := s.Get(ctx, znode.LossPath(h.id))
		if err != nil && !errors.Is(err, session.ErrNoNode) {
			return err
		}
		ops = append(ops, session.Put(znode.LossPath(h.id), znode.EncodeLoss(time.Now()), record))
	}
	results, err := s.Multi(ctx, ops...)
	if err == nil {
		r.registered(results[epochAt].Stat.Czxid)
	}
	return err
}

// outlive returns once another process's registration may be replaced, or has gone.
func (r *Registrar) outlive(ctx context.Context, s *session.Session, h holder) (holder, error) {
	own, _ := r.self.Endpoint(r.self.Listener)
	theirs := h.address(r.self.Listener)
	inUse := fmt.Errorf("broker.id %d is in use by the live broker at %s (%s): %w", h.id, theirs, znode.BrokerPath(h.id), ErrIDInUse)
	reach := refused // this process has bound the address, so the other has let go of it
	if theirs != own.Address() {
		reach = knock(ctx, theirs)
	}
	if h.klamm {
		switch after, silent, err := challenge(ctx, s, h); {
		case err != nil:
			return h, err
		case !after.sameAs(h):
			return h, session.ErrBadVersion
		case !silent:
			return h, inUse
		case reach == refused:
			r.self.Logger.Info().Msg("replacing the registration of this broker's dead predecessor")
			return after, nil
		}
	} else if reach == accepted {
		return h, inUse
	}
	r.self.Logger.Warn().Str("registered_at", theirs).Msg("waiting for the ZooKeeper session that holds this broker.id to expire")
	for deadline := time.Now().Add(s.Timeout() * 3 / 2); time.Now().Before(deadline); {
		if !pause.For(ctx, 100*time.Millisecond) {
			return h, ctx.Err()
		}
		now, err := readHolder(ctx, h.id, getter(s))
		if err != nil {
			return h, err
		}
		if !now.sameAs(h) {
			return h, session.ErrBadVersion
		}
	}
	return h, inUse
}

// Withdraw removes this broker's znodes, /controller among them.
func (r *Registrar) Withdraw(ctx context.Context, s *session.Session) error {
	for {
		h, err := readHolder(ctx, r.self.ID, getter(s))
		if err != nil || !h.klamm || h.incarnation.Process != r.incarnation.Process {
			return err
		}
		if err := evict(ctx, s, h); !session.IsConflict(err) {
			return err
		}
	}
}

// RetractLoss removes the record of a loss if the controller is a Java broker.
// That one has trusted this broker's logs regardless, and to a klamm controller
// of a later day the record would be a false alarm.
func (r *Registrar) RetractLoss(ctx context.Context, s *session.Session, seat Seat) error {
	controller, err := readHolder(ctx, seat.Broker, getter(s))
	if err != nil || controller.klamm || !controller.registration.Exists {
		return err
	}
	_, err = s.Multi(ctx, session.Check(znode.ControllerEpochPath, seat.EpochVersion), session.Delete(znode.LossPath(r.self.ID), session.AnyVersion))
	if session.IsConflict(err) {
		return nil
	}
	return err
}

// RegisterAnew removes the registration, for Maintain to make another, unless the controller is
// one that takes a stalled replica back by itself. It reports whether it did.
func (r *Registrar) RegisterAnew(ctx context.Context, s *session.Session) (withdrawn bool, _ error) {
	seat, err := readSeat(ctx, s, getter(s))
	if err != nil || !seat.Taken {
		return false, err
	}
	controller, err := readHolder(ctx, seat.Broker, getter(s))
	if err != nil || controller.klamm && controller.incarnation.RecoversFromRewinds() {
		return false, err
	}
	return true, r.Withdraw(ctx, s)
}

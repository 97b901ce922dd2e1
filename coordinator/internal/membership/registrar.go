// Package membership owns the ephemeral znodes of brokers: it keeps this broker
// registered, elects it controller, and removes the znodes of klamm processes
// that are gone without waiting for their sessions to expire.
//
// A registration is removed only on two signs together: its address refuses
// connections, is now this process's own or is silent to two peers, and its owner does not answer a
// challenge left in ZooKeeper. A Java broker's is never removed. A mistake costs
// no data: the owner registers again, and epochs fence what it did before.
//
// A Registrar is for one goroutine, except for Epoch, Advertise and RegisterAnew. So is a FailureDetector.
// docs/design.md explains the protocol.
package membership

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/liveness"
	"github.com/klamm/klamm/coordinator/sched"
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
	ConnectCheck   ConnectCheck
	Logger         zerolog.Logger
}

// Registrar keeps one broker registered.
type Registrar struct {
	self        Self
	incarnation znode.Incarnation
	// mustRecordLostWrites is set until ZooKeeper has the record that this broker may have lost writes.
	mustRecordLostWrites bool
	epoch                atomic.Int64
	links                *Connectivity
	registeredAt         time.Time
	// endpoints, unless nil, replace those of self. changed is signalled when they are set.
	endpoints atomic.Pointer[[]znode.Endpoint]
	changed   chan struct{}
	// sampledLogger logs what a peer with a bad link causes again and again.
	sampledLogger zerolog.Logger
}

// NewRegistrar returns a Registrar that has not registered yet.
func NewRegistrar(self Self, links *Connectivity, mayHaveLostWrites bool) *Registrar {
	r := &Registrar{self: self, mustRecordLostWrites: mayHaveLostWrites, incarnation: znode.Incarnation{Format: znode.FormatVersion, Process: rand.Text(), FastFailover: self.FastFailover}}
	r.links, r.sampledLogger = links, self.Logger.Sample(&zerolog.BurstSampler{Burst: 3, Period: time.Minute})
	r.incarnation.Features = feature.LevelsOf(feature.All...)
	r.changed = make(chan struct{}, 1)
	r.epoch.Store(-1)
	return r
}

// Epoch is the broker epoch of the latest registration: the zxid that created it (KIP-380).
func (r *Registrar) Epoch() int64 { return r.epoch.Load() }

// Advertise replaces the broker's endpoints, for the next EnsureRegistered to write.
func (r *Registrar) Advertise(endpoints []znode.Endpoint) {
	r.endpoints.Store(&endpoints)
	sched.Signal(r.changed)
}

// Changed is signalled by Advertise.
func (r *Registrar) Changed() <-chan struct{} { return r.changed }

// EnsureRegistered registers the broker unless it is, answers any challenge, and brings its endpoints up to
// date. Call it again when w or Changed fires.
func (r *Registrar) EnsureRegistered(ctx context.Context, s *session.Session, w *session.Watcher) error {
	for backoff := (session.Backoff{Limit: time.Second}); ; {
		reg, err := readRegistration(ctx, r.self.ID, w.GetExisting)
		if err != nil {
			return err
		}
		advertised := r.endpoints.Load()
		if advertised != nil {
			r.self.Endpoints = *advertised
		}
		switch {
		case !reg.isKlamm || reg.incarnation.Process != r.incarnation.Process || reg.owner() != s.ID():
			err = r.register(ctx, s, reg)
		case reg.incarnation.Challenged:
			_, err = s.Multi(ctx, session.Put(znode.IncarnationPath(reg.id), r.incarnation.Encode(), reg.incarnationNode))
			r.links.use(func(v *liveness.View) { v.OnSuspectedBy(reg.incarnation.SuspectedBy) })
			r.sampledLogger.Warn().Ints32("suspected_by", reg.incarnation.SuspectedBy).Msg("a peer that cannot connect to this broker asked whether it is alive")
		case advertised != nil && !slices.Equal(reg.endpoints(), *advertised):
			// The znode is set in place (KIP-226). So the broker epoch stays, and no leadership moves.
			if _, err = s.Multi(ctx, session.Set(znode.BrokerPath(reg.id), r.self.Encode(sched.Now(ctx)), reg.broker.Stat.Version)); err == nil {
				r.self.Logger.Info().Msg("updated the endpoints of this broker's registration")
			}
		default:
			r.registered(ctx, reg.broker.Stat.Czxid)
			return nil
		}
		if session.IsConflict(err) {
			sched.Sleep(ctx, backoff.Next())
			err = errors.Join(s.Sync(ctx), s.EnsurePaths(ctx, znode.BrokersPath, znode.IncarnationsPath, znode.LossesPath))
		}
		if err != nil {
			return err
		}
	}
}

func (r *Registrar) registered(ctx context.Context, epoch int64) {
	r.mustRecordLostWrites = false
	previous := r.epoch.Swap(epoch)
	if previous != epoch {
		r.incarnation.Reregistrations, r.registeredAt = r.reregistrations(ctx), sched.Now(ctx)
		r.self.Logger.Info().Int64("broker_epoch", epoch).Msg("registered in ZooKeeper")
	}
}

// steadyAfter is how long a registration must last for the earlier ones to be forgotten.
const steadyAfter = 3 * time.Hour

// reregistrations counts how often this process has had to register again of late, the next time included.
func (r *Registrar) reregistrations(ctx context.Context) int {
	switch {
	case r.registeredAt.IsZero():
		return 0
	case sched.Since(ctx, r.registeredAt) > steadyAfter:
		return 1
	}
	return r.incarnation.Reregistrations + 1
}

// register replaces whatever is there with this broker's znodes. The record of
// a loss goes in the same multi, so no controller sees one without the other.
func (r *Registrar) register(ctx context.Context, s *session.Session, reg registration) error {
	ours := reg.incarnation.Process == r.incarnation.Process || (!reg.incarnationNode.Exists && reg.owner() == s.ID() && r.Epoch() >= 0)
	if reg.broker.Exists && !ours {
		// Records that were replicated to this id meanwhile went to another process's disk.
		r.mustRecordLostWrites = r.mustRecordLostWrites || r.Epoch() >= 0
		var err error
		if reg, err = r.awaitPredecessor(ctx, s, reg); err != nil {
			return err
		}
	}
	path, data := znode.BrokerPath(reg.id), r.self.Encode(sched.Now(ctx))
	incarnation := r.incarnation
	incarnation.Reregistrations = r.reregistrations(ctx)
	ops := append(reg.deleteOps(),
		session.Set(znode.IncarnationsPath, nil, session.AnyVersion), // see Incarnation.Features
		session.CreateEphemeral(znode.IncarnationPath(reg.id), incarnation.Encode()),
		session.CreateEphemeral(path, data), session.Set(path, data, 0)) // only a set returns the czxid
	epochAt := len(ops) - 1
	if r.mustRecordLostWrites {
		record, err := s.Get(ctx, znode.LossPath(reg.id))
		if err != nil && !errors.Is(err, session.ErrNoNode) {
			return err
		}
		ops = append(ops, session.Put(znode.LossPath(reg.id), znode.EncodeLoss(sched.Now(ctx)), record))
	}
	results, err := s.Multi(ctx, ops...)
	if err == nil {
		r.registered(ctx, results[epochAt].Stat.Czxid)
	}
	return err
}

// awaitPredecessor returns once another process's registration may be replaced, or has gone.
func (r *Registrar) awaitPredecessor(ctx context.Context, s *session.Session, reg registration) (registration, error) {
	own, _ := r.self.Endpoint(r.self.Listener)
	theirs := reg.address(r.self.Listener)
	inUse := fmt.Errorf("broker.id %d is in use by the live broker at %s (%s): %w", reg.id, theirs, znode.BrokerPath(reg.id), ErrIDInUse)
	result := ConnectionRefused // this process has bound the address, so the other has let go of it
	if theirs != own.Address() {
		result = r.self.ConnectCheck.once(ctx, theirs)
	}
	if reg.isKlamm {
		after, unanswered, err := challenge(ctx, s, reg)
		if err == nil && !unanswered && after.sameAs(reg) {
			// That answer may have been on its way when the process died.
			after, unanswered, err = challenge(ctx, s, after)
		}
		switch {
		case err != nil:
			return reg, err
		case !after.sameAs(reg):
			return reg, session.ErrBadVersion
		case !unanswered:
			return reg, inUse
		case result == ConnectionRefused:
			r.self.Logger.Info().Msg("replacing the registration of this broker's dead predecessor")
			return after, nil
		}
	} else if result == Accepted {
		return reg, inUse
	}
	r.self.Logger.Warn().Str("registered_at", theirs).Msg("waiting for the ZooKeeper session that holds this broker.id to expire")
	for deadline := sched.Now(ctx).Add(s.Timeout() * 3 / 2); sched.Now(ctx).Before(deadline); {
		if !sched.Sleep(ctx, 100*time.Millisecond) {
			return reg, ctx.Err()
		}
		current, err := readRegistration(ctx, reg.id, getIfExists(s))
		if err != nil {
			return reg, err
		}
		if !current.sameAs(reg) {
			return reg, session.ErrBadVersion
		}
	}
	return reg, inUse
}

// Deregister removes this broker's znodes, /controller among them.
func (r *Registrar) Deregister(ctx context.Context, s *session.Session) error {
	for {
		reg, err := readRegistration(ctx, r.self.ID, getIfExists(s))
		if err != nil || !reg.isKlamm || reg.incarnation.Process != r.incarnation.Process {
			return err
		}
		if err := deleteRegistration(ctx, s, reg); !session.IsConflict(err) {
			return err
		}
	}
}

// ClearLostWritesRecord removes the record of a loss if the controller is a Java broker.
// That one has trusted this broker's logs regardless, and to a klamm controller
// that is elected later the record would be a false alarm.
func (r *Registrar) ClearLostWritesRecord(ctx context.Context, s *session.Session, election Election) error {
	controller, err := readRegistration(ctx, election.Broker, getIfExists(s))
	if err != nil || controller.isKlamm || !controller.broker.Exists {
		return err
	}
	_, err = s.Multi(ctx, session.Check(znode.ControllerEpochPath, election.EpochVersion), session.Delete(znode.LossPath(r.self.ID), session.AnyVersion))
	if session.IsConflict(err) {
		return nil
	}
	return err
}

// RegisterAnew removes the registration, for EnsureRegistered to make another, unless the controller is
// one that takes a stalled replica back by itself. It reports whether it did.
func (r *Registrar) RegisterAnew(ctx context.Context, s *session.Session) (withdrawn bool, _ error) {
	election, err := readElection(ctx, s, getIfExists(s))
	if err != nil || !election.HasController {
		return false, err
	}
	controller, err := readRegistration(ctx, election.Broker, getIfExists(s))
	if err != nil || controller.isKlamm && controller.incarnation.RecoversFromRewinds() {
		return false, err
	}
	return true, r.Deregister(ctx, s)
}

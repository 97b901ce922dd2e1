package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/membership"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/sched"
)

// leaveTimeout bounds Leave when ZooKeeper is away; the znodes then go with the session.
const leaveTimeout = 2 * time.Second

// Endpoint is one advertised listener. Protocol is PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL.
type Endpoint struct {
	Listener, Protocol, Host string
	Port                     int32
}

// Broker is what a broker tells the cluster about itself. Rack may be empty.
type Broker struct {
	ID        int32
	Rack      string
	Endpoints []Endpoint
}

// Peer is one connection to a broker. It dials lazily, redials after an error,
// and sends each request in the version set on it. Request must return when
// its context ends, and is never called concurrently.
type Peer interface {
	Request(context.Context, kmsg.Request) (kmsg.Response, error)
	Close()
}

// MembershipOptions describes the broker that joins, and how it acts as controller.
type MembershipOptions struct {
	// Broker must already be listening, and must go on until Leave has returned.
	Broker              Broker
	InterBrokerListener string
	// ControlPlaneListener, if set, is the one that the controller dials on brokers that have it.
	ControlPlaneListener string
	// Dial makes the controller's connections, to its own broker too. It must not block.
	Dial func(Endpoint) Peer
	// ConnectCheck is nil except in the simulator.
	ConnectCheck membership.ConnectCheck
	// MayHaveLostWrites says that the broker may have lost unsynced writes, or a disk.
	// Join records that, and a klamm controller then takes it out of every ISR.
	MayHaveLostWrites bool
	// StartCounter may be nil. An older copy of the log dirs counts as MayHaveLostWrites.
	StartCounter RunCounter
	// UncleanElection says whether a topic prefers availability to its data. It must not block. Nil means never.
	UncleanElection func(topic string) bool
	// MinISR returns min.insync.replicas for a partition with that many replicas. It may be nil, and must not block.
	MinISR func(topic string, replicas int) int
	// RewindDetector holds the newest ZooKeeper state that this broker has seen. Nil means that it remembers nothing from before Join.
	RewindDetector *rewind.Detector
	// TopicID returns the id under which the broker knows a topic of that many partitions, or zero.
	// The controller asks when a topic's znode has lost its id. It may be nil, and must not block.
	TopicID func(topic string, partitions int) [16]byte
	// KeepDeleted returns how long a topic with that config can be brought back after its deletion. Nil means not at all.
	KeepDeleted func(config map[string]string) time.Duration
	// AllReadMissedDeletions reports whether a deletion may finish without the brokers that are down. It may be nil, and must not block.
	AllReadMissedDeletions func() bool
	// SilenceTimeout is how long a klamm broker may be silent under FastFailover. Zero is three seconds.
	SilenceTimeout time.Duration
	// OnIsolated, if not nil, says that the broker has left the cluster since it reaches no peer, or that it returns.
	OnIsolated func(isolated bool)
	// FastFailover lets klamm brokers remove each other's registration as soon as the process is gone or silent.
	DeleteTopicEnable, AutoLeaderRebalance, FastFailover bool
	LeaderImbalanceCheckInterval                         time.Duration
	LeaderImbalancePercent                               int
}

// Membership is a broker's place in the cluster.
type Membership struct {
	client          *Client
	options         MembershipOptions
	registrar       *membership.Registrar
	detector        *membership.FailureDetector
	rewinds         *membership.RewindDetector
	controller      controllerRunner
	ctx             context.Context
	stop            context.CancelFunc
	done            chan struct{}
	leave           sync.Once
	logDirsAreStale bool
	links           *membership.Connectivity
	// connectivity belongs to runSession.
	connectivity connectivityState
}

// Join registers a broker and keeps it registered, across sessions, until Leave
// or Close. It stands for election and runs the controller while elected. The
// controller may call the broker before Join has returned.
//
// The registration of a dead klamm process with the same id is replaced, a
// dead Java broker's is waited out, and a live broker's is an error.
func (c *Client) Join(ctx context.Context, options MembershipOptions) (*Membership, error) {
	self, err := options.self()
	if err != nil {
		return nil, err
	}
	self.Logger = c.logger
	m := &Membership{client: c, options: options, done: make(chan struct{})}
	if m.logDirsAreStale, err = m.hasOlderCopy(ctx); err != nil {
		return nil, fmt.Errorf("reading %s: %w", znode.RunPath(self.ID), err)
	}
	m.links = membership.NewConnectivity()
	m.registrar, m.detector = membership.NewRegistrar(self, m.links, options.MayHaveLostWrites || m.logDirsAreStale), membership.NewFailureDetector(self, m.links)
	memory := cmp.Or(options.RewindDetector, rewind.NewUnsavedDetector())
	m.rewinds = membership.NewRewindDetector(self, memory, c.keeper.Connections)
	c.memory.Store(memory)
	memory.SawChange() // the configs that it has loaded
	m.controller = controllerRunner{options: options, logger: c.logger}
	c.controller.Store(&m.controller)
	if err := m.register(ctx); err != nil {
		m.deregister(false) // the write may have been applied
		return nil, fmt.Errorf("registering broker %d: %w", self.ID, err)
	}
	m.warnOfUncountedRun(c.retry(ctx, func(s *session.Session) error { return m.recordStartOrStop(ctx, s) }))
	life, stop := context.WithCancel(c.life)
	m.ctx, m.stop = life, stop
	c.spawn(func() {
		defer close(m.done)
		for life.Err() == nil {
			s, err := c.keeper.Session(life)
			if err != nil {
				return
			}
			m.runSession(life, s)
		}
	})
	return m, nil
}

func (o MembershipOptions) self() (membership.Self, error) {
	self := membership.Self{ID: o.Broker.ID, Listener: o.InterBrokerListener, FastFailover: o.FastFailover}
	self.Rack, self.SilenceTimeout = o.Broker.Rack, cmp.Or(o.SilenceTimeout, 3*time.Second)
	self.ConnectCheck = o.ConnectCheck
	if o.ConnectCheck == nil {
		self.ConnectCheck = membership.ConnectTCP
	}
	self.Dial = func(e znode.Endpoint) membership.Peer { return o.Dial(Endpoint(e)) }
	for _, e := range o.Broker.Endpoints {
		self.Endpoints = append(self.Endpoints, znode.Endpoint(e))
	}
	if _, advertised := self.Endpoint(self.Listener); !advertised {
		return self, fmt.Errorf("the inter-broker listener %q is not advertised", self.Listener)
	}
	if _, err := znode.DecodeBroker(self.Encode(time.Time{})); err != nil {
		return self, fmt.Errorf("advertised listeners: %w", err)
	}
	if self.ID < 0 {
		return self, fmt.Errorf("broker.id %d is negative", self.ID)
	}
	if o.Dial == nil {
		return self, errors.New("MemberOptions.Dial is nil")
	}
	return self, nil
}

func (m *Membership) register(ctx context.Context) error {
	return m.client.retry(ctx, func(s *session.Session) error {
		if err := m.rewinds.Check(ctx, s); err != nil {
			return err
		}
		w := s.NewWatcher()
		defer w.Close()
		return m.registrar.EnsureRegistered(ctx, s, w)
	})
}

// runSession keeps the broker registered and a controller elected for as long as one session lasts.
func (m *Membership) runSession(ctx context.Context, s *session.Session) {
	ctx, cancel := s.Bind(ctx)
	var watchers sched.Group
	defer watchers.Wait(ctx)
	defer cancel()
	defer m.controller.stop()
	if m.options.FastFailover {
		watchers.Go(ctx, func() { m.detector.Run(ctx, s) })
	}
	_ = m.rewinds.Check(ctx, s) // before this broker registers or leads; Run tries again, and reports a failure
	watchers.Go(ctx, func() { m.rewinds.Run(ctx, s) })
	w := s.NewWatcher()
	defer w.Close()
	backoff := session.Backoff{Limit: 2 * time.Second}
	for {
		w.TakeStale()
		election, err := m.registerAndElect(ctx, s, w)
		if err == nil {
			backoff.Reset()
			err = m.awaitChange(ctx, s, w, election)
		}
		if err != nil && ctx.Err() == nil {
			m.client.logger.Warn().Err(err).Msg("broker registration or controller election failed; retrying")
			sched.Sleep(ctx, backoff.Next())
		}
		if ctx.Err() != nil {
			return
		}
	}
}

func (m *Membership) registerAndElect(ctx context.Context, s *session.Session, w *session.Watcher) (membership.Election, error) {
	if err := m.client.followProtocol(ctx, s, w); err != nil {
		return membership.Election{}, err
	}
	m.controller.setProtocol(m.client.Protocol())
	isolated, badLink := m.links.Status()
	m.setIsolated(isolated)
	if isolated {
		m.controller.stop()
		return membership.Election{}, m.registrar.Deregister(ctx, s)
	}
	if err := m.registrar.EnsureRegistered(ctx, s, w); err != nil {
		if errors.Is(err, membership.ErrIDInUse) {
			m.controller.stop()
			err = errors.Join(err, m.registrar.DeleteControllerZnode(ctx, s))
		}
		return membership.Election{}, err
	}
	if badLink {
		if err := m.resignForConnectivity(ctx, s); err != nil {
			return membership.Election{}, err
		}
	}
	unreachable := m.links.SuspectedBySeveral()
	election, err := m.registrar.Elect(ctx, s, w, m.rewinds.NeedsController(), (badLink || unreachable) && !m.connectivity.electionDelayElapsed)
	if err != nil {
		return election, err
	}
	if election.WonBy(m.options.Broker.ID, s) && m.controller.hasStopped(election) {
		return election, m.registrar.DeleteControllerZnode(ctx, s) // the watch on /controller then starts a new election
	}
	if election.HasController {
		m.connectivity.noteElection(election.Zxid, badLink, election.Broker == m.options.Broker.ID && !unreachable, sched.Now(ctx))
	}
	m.connectivity.electionDelayElapsed = false
	m.controller.update(ctx, s, election)
	return election, nil
}

// awaitChange returns when registerAndElect may have something to do.
func (m *Membership) awaitChange(ctx context.Context, s *session.Session, w *session.Watcher, election membership.Election) error {
	now := sched.Now(ctx)
	var clearLossRecordAt, electionDelayEndsAt, mayResignAt time.Time
	if !m.connectivity.isolated {
		// After two session timeouts the controller must be alive and have seen this registration,
		// so the record of lost writes can go if it is a Java broker.
		clearLossRecordAt = now.Add(2 * s.Timeout())
		if !election.HasController {
			electionDelayEndsAt = now.Add(m.electionDelay())
		}
	}
	if m.connectivity.nextResignation.After(now) {
		mayResignAt = m.connectivity.nextResignation
	}
	for {
		timeout := min(sched.Until(ctx, clearLossRecordAt), sched.Until(ctx, electionDelayEndsAt), sched.Until(ctx, mayResignAt))
		woken := sched.Wait(ctx, timeout, m.links.Changed(), w.Changed(), m.rewinds.Needed(), m.controller.ended(), m.registrar.Changed())
		switch {
		case woken != sched.TimedOut:
			return nil
		case sched.Until(ctx, electionDelayEndsAt) <= 0:
			m.connectivity.electionDelayElapsed = true
			return nil
		case sched.Until(ctx, clearLossRecordAt) > 0:
			return nil
		}
		clearLossRecordAt = time.Time{}
		if err := m.registrar.ClearLostWritesRecord(ctx, s, election); err != nil {
			return err
		}
	}
}

// Advertise replaces the broker's endpoints. It does not wait: the registration follows as soon as
// ZooKeeper can be reached, and keeps its broker epoch.
func (m *Membership) Advertise(endpoints []Endpoint) error {
	options := m.options
	options.Broker.Endpoints = endpoints
	self, err := options.self()
	if err == nil {
		m.registrar.Advertise(self.Endpoints)
	}
	return err
}

// BrokerEpoch identifies the broker's latest registration. It rises with each new one.
func (m *Membership) BrokerEpoch() int64 { return m.registrar.Epoch() }

// TrustsZooKeeper reports whether all that has been read from ZooKeeper so far, such as
// retention settings, is known not to come from a ZooKeeper that went back in time.
func (m *Membership) TrustsZooKeeper() bool { return m.rewinds.Trusted() }

// IsController reports whether this broker is the controller, as far as it can tell.
func (m *Membership) IsController() bool { return m.controller.active() != nil }

// FoundOlderCopy reports whether the log dirs were from before the broker's last start or stop.
func (m *Membership) FoundOlderCopy() bool { return m.logDirsAreStale }

// Leave stops the controller if it runs here, and removes the broker's znodes. It returns within about two seconds.
func (m *Membership) Leave() {
	m.leave.Do(func() {
		m.stop()
		sched.Await(m.ctx, m.done)
		m.deregister(true)
	})
}

func (m *Membership) deregister(hasRun bool) {
	ctx, cancel := sched.WithTimeout(m.client.life, leaveTimeout)
	defer cancel()
	s, err := m.client.keeper.Session(ctx)
	if err == nil {
		err = m.registrar.Deregister(ctx, s)
	}
	if err == nil && hasRun {
		m.warnOfUncountedRun(m.recordStartOrStop(ctx, s))
	}
	if err != nil && m.client.life.Err() == nil {
		m.client.logger.Warn().Err(err).Msg("cannot remove this broker's registration; it will go when its session expires")
	}
}

// ReportLogDirRecovery asks the controller to take back the replicas of a dir that had stalled.
// A Java controller does that only for a broker that registers anew.
func (m *Membership) ReportLogDirRecovery(ctx context.Context) error {
	withdrawn := false
	err := m.client.retry(ctx, func(s *session.Session) (err error) {
		withdrawn, err = m.registrar.RegisterAnew(ctx, s)
		return err
	})
	if err != nil || withdrawn {
		return err
	}
	return m.ReportLogDirFailure(ctx)
}

// ReportLogDirFailure asks the controller to find out which of this broker's
// replicas are lost. It keeps trying while ZooKeeper is away, until ctx ends.
func (m *Membership) ReportLogDirFailure(ctx context.Context) error {
	for {
		err := m.client.retry(ctx, func(s *session.Session) error {
			_, err := s.Multi(ctx, session.CreateSequential(znode.LogDirEventPrefix, znode.EncodeLogDirEvent(m.options.Broker.ID)))
			return err
		})
		if !errors.Is(err, ErrUnavailable) || ctx.Err() != nil || m.client.life.Err() != nil {
			return err
		}
	}
}

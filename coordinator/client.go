// Package coordinator keeps a cluster's metadata in ZooKeeper, in the znodes that Apache Kafka
// uses, so that klamm and Java brokers can share a cluster.
//
// A Client holds the session, and reads and writes topics, configs and ACLs from any broker. Join
// returns a Membership, which registers a broker, takes part in the controller election, and runs the
// controller while elected. Every write of the controller is fenced by its epoch and reaches ZooKeeper
// before any broker is told of it. Group offsets, backups and the znode browser are in the packages
// consumers, backup and browse.
//
// Client and Membership are safe for concurrent use. This package is not a public API.
package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/sched"
)

const defaultSessionTimeout = 18 * time.Second

// ErrUnavailable is wrapped by every error that means ZooKeeper cannot be reached. A write that failed
// with it may or may not have been applied.
var ErrUnavailable = session.ErrUnavailable

// ParseConnect splits a value of zookeeper.connect into its servers and its chroot, which may be "".
func ParseConnect(connect string) (hosts []string, chroot string, err error) {
	return session.ParseConnect(connect)
}

// Options says how to reach ZooKeeper.
type Options struct {
	// Connect is zookeeper.connect: "host:port,host:port/chroot".
	Connect string
	// SessionTimeout defaults to 18 s. It also bounds each call.
	SessionTimeout time.Duration
	// ConnectionTimeout bounds Connect, and defaults to SessionTimeout.
	ConnectionTimeout time.Duration
	// MaxChildListBytes is klamm.zookeeper.max.list.bytes. Zero means its default.
	MaxChildListBytes int
	Security          Security
	Logger            zerolog.Logger
	// Dialer is nil except in the simulator.
	Dialer session.Dialer
	// Observer may be nil.
	Observer session.Observer
}

// Security says how the link to ZooKeeper and the znodes are protected.
type Security = session.Security

// Kerberos is the client's half of SASL GSSAPI, for Security.
type Kerberos = session.Kerberos

// Exchange is one login by it.
type Exchange = session.Exchange

// Client is a long-lived connection to the cluster's ZooKeeper. When a session expires it opens a new
// one.
type Client struct {
	keeper *session.Keeper
	logger zerolog.Logger
	life   context.Context // ends at Close
	stop   context.CancelFunc
	loops  sched.Group // goroutines that Close waits for
	// memory is the rewind detector of the broker that has joined, or nil before Join.
	memory atomic.Pointer[rewind.Detector]
	// controller runs the controller of the broker that has joined, and is nil before Join.
	controller atomic.Pointer[controllerRunner]
	// protocol is nil before SettleProtocol.
	protocol atomic.Pointer[interbroker.Record]
}

// Connect opens a session and creates the chroot and Kafka's base znodes. It
// refuses a cluster that has begun to migrate to KRaft.
func Connect(ctx context.Context, options Options) (*Client, error) {
	c, err := open(ctx, options, false)
	if err != nil {
		return nil, err
	}
	if err := c.prepare(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Inspect opens a session and creates nothing, so a mistyped chroot leaves no trace.
func Inspect(ctx context.Context, options Options) (*Client, error) { return open(ctx, options, true) }

func open(ctx context.Context, options Options, leaveChroot bool) (*Client, error) {
	timeout := cmp.Or(options.SessionTimeout, defaultSessionTimeout)
	keeper, err := session.Open(ctx, session.Config{
		Connect: options.Connect, SessionTimeout: timeout,
		ConnectionTimeout: cmp.Or(options.ConnectionTimeout, timeout), Security: options.Security, Logger: options.Logger,
		MaxChildListBytes: options.MaxChildListBytes, LeaveChroot: leaveChroot, Dialer: options.Dialer, Observer: options.Observer,
	})
	if err != nil {
		return nil, err
	}
	c := &Client{keeper: keeper, logger: options.Logger}
	c.life, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	return c, nil
}

func (c *Client) prepare(ctx context.Context) error {
	s, err := c.keeper.Session(ctx)
	if err != nil {
		return err
	}
	switch _, err := s.Stat(ctx, znode.MigrationPath); {
	case err == nil:
		return fmt.Errorf("ZooKeeper holds %s: this cluster is migrating or has migrated to KRaft, which klamm cannot join", znode.MigrationPath)
	case !errors.Is(err, session.ErrNoNode):
		return err
	}
	return s.EnsurePaths(ctx, znode.BasePaths()...)
}

// Handle lends a Client's sessions to the packages that own a part of the tree: consumers,
// backup and browse. Nothing else should use it.
type Handle struct {
	Keeper *session.Keeper
	// Retry runs idempotent work, and repeats it for about one session timeout while ZooKeeper is unavailable.
	Retry func(context.Context, func(*session.Session) error) error
	// Life ends when the Client closes. Close then waits for the goroutines started with Go.
	Life   context.Context
	Go     func(func())
	Logger zerolog.Logger
}

// Handle returns the Client's Handle.
func (c *Client) Handle() Handle {
	return Handle{Keeper: c.keeper, Retry: c.retry, Life: c.life, Go: c.spawn, Logger: c.logger}
}

// Close stops every watch and membership and ends the session.
func (c *Client) Close() {
	c.stop()
	c.loops.Wait(c.life)
	c.keeper.Close()
}

// spawn runs a goroutine that Close waits for.
func (c *Client) spawn(task func()) { c.loops.Go(c.life, task) }

// retry repeats work that is safe to repeat while ZooKeeper is away, for about one session timeout.
func (c *Client) retry(ctx context.Context, work func(*session.Session) error) error {
	backoff := session.Backoff{Limit: time.Second}
	for began := sched.Now(ctx); ; {
		s, err := c.keeper.Session(ctx)
		if err != nil {
			return err
		}
		err = work(s)
		if !errors.Is(err, ErrUnavailable) || sched.Since(ctx, began) >= s.Timeout() || !sched.Sleep(ctx, backoff.Next()) {
			return err
		}
	}
}

// readAndEdit reads the znodes and passes them to edit. It starts over if edit's write hits a version
// conflict.
func readAndEdit(ctx context.Context, s *session.Session, paths []string, edit func([]session.Node) error) error {
	for {
		if err := s.Sync(ctx); err != nil {
			return err
		}
		nodes, err := s.GetAll(ctx, paths)
		if err != nil {
			return err
		}
		if err = edit(nodes); !session.IsConflict(err) {
			return err
		}
		if errors.Is(err, session.ErrNoNode) { // it may be a parent that is missing
			if err := s.EnsurePaths(ctx, znode.BasePaths()...); err != nil {
				return err
			}
		}
	}
}

// Prepare creates the chroot and the base znodes, which Inspect skips and Connect does not.
func (c *Client) Prepare(ctx context.Context) error {
	if err := c.retry(ctx, func(s *session.Session) error { return s.EnsureChroot(ctx) }); err != nil {
		return fmt.Errorf("creating the ZooKeeper chroot: %w", err)
	}
	return c.prepare(ctx)
}

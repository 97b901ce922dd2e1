// Package coordinator keeps a cluster's metadata in ZooKeeper, in the znodes
// that Apache Kafka 3.9 uses, so that klamm and Java brokers can share a cluster.
//
// A Client reads and writes topics, configs and consumer offsets from any
// broker. Joining makes it a Member: it registers a broker, stands for
// election, and runs the controller while elected. Every write of the
// controller is fenced by its epoch and reaches ZooKeeper before any broker
// hears of it. Client and Member are safe for concurrent use.
package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/pause"
	"github.com/klamm/klamm/coordinator/rewind"
)

const defaultSessionTimeout = 18 * time.Second

// ErrUnavailable is wrapped by every error that means ZooKeeper is away. A
// write that failed with it may or may not have been applied.
var ErrUnavailable = session.ErrUnavailable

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
}

// Security says how the link to ZooKeeper and the znodes are protected.
type Security = session.Security

// Client is a lasting connection to the cluster's ZooKeeper. When a session
// expires it opens the next one.
type Client struct {
	keeper *session.Keeper
	logger zerolog.Logger
	life   context.Context // ends at Close
	stop   context.CancelFunc
	loops  sync.WaitGroup // goroutines that Close waits for
	// memory is that of the broker that has joined, if one has.
	memory atomic.Pointer[rewind.Memory]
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
		MaxChildListBytes: options.MaxChildListBytes, LeaveChroot: leaveChroot,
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

// Close stops every watch and membership and ends the session.
func (c *Client) Close() {
	c.stop()
	c.loops.Wait()
	c.keeper.Close()
}

// retry repeats work that is safe to repeat while ZooKeeper is away, for about one session timeout.
func (c *Client) retry(ctx context.Context, work func(*session.Session) error) error {
	backoff := session.Backoff{Limit: time.Second}
	for began := time.Now(); ; {
		s, err := c.keeper.Session(ctx)
		if err != nil {
			return err
		}
		err = work(s)
		if !errors.Is(err, ErrUnavailable) || time.Since(began) >= s.Timeout() || !pause.For(ctx, backoff.Next()) {
			return err
		}
	}
}

// ask is retry for work that has a result.
func ask[T any](ctx context.Context, c *Client, work func(context.Context, *session.Session) (T, error)) (result T, err error) {
	err = c.retry(ctx, func(s *session.Session) error {
		result, err = work(ctx, s)
		return err
	})
	return result, err
}

// readAndEdit shows edit the znodes as they are now, and again each time its write meets another's.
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

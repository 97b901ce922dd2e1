// Package session is the only code that talks to ZooKeeper. It adds what the
// client library lacks: a chroot, deadlines, size checks, a local expiry timer
// and watches that many readers can share.
//
// A call made on a Session runs in that ZooKeeper session or not at all, so a
// write can never slip into the session that follows an expiry. A Keeper opens
// the next session when one ends. Everything is safe for concurrent use.
package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/sched"
)

// Config says which ensemble to use.
type Config struct {
	// Connect is "host:port,host:port/chroot"; ports and chroot are optional.
	Connect           string
	SessionTimeout    time.Duration
	ConnectionTimeout time.Duration
	Security          Security
	Logger            zerolog.Logger
	// MaxChildListBytes, if not zero, replaces the constant of that name.
	MaxChildListBytes int
	// LeaveChroot keeps Open from creating a chroot that is missing.
	LeaveChroot bool
	// Dialer is nil except in the simulator.
	Dialer Dialer
	// Observer may be nil.
	Observer Observer
}

// Observer is told what the metrics need. Its methods must not block.
type Observer interface {
	// Returned is for each call that was sent.
	Returned(took time.Duration)
	Disconnected()
	// Expired is for the Keeper's own sessions only.
	Expired()
}

// Keeper holds one session at a time for as long as it is open.
type Keeper struct {
	config  Config
	hosts   []string
	chroot  string
	life    context.Context
	stop    context.CancelFunc
	stopped chan struct{}
	monitor *outageMonitor

	mu       sync.Mutex
	current  *Session
	replaced chan struct{} // closed when current changes
	pinned   pin
}

// pin is a znode that tells this cluster's ZooKeeper from any other.
type pin struct {
	path string
	data []byte
}

// Open returns once the first session is established and the chroot exists.
func Open(ctx context.Context, config Config) (*Keeper, error) {
	hosts, chroot, err := ParseConnect(config.Connect)
	if err != nil {
		return nil, err
	}
	k := &Keeper{config: config, hosts: hosts, chroot: chroot, monitor: newOutageMonitor(sched.Of(ctx)), stopped: make(chan struct{}), replaced: make(chan struct{})}
	first, err := dial(hosts, chroot, config, k.monitor)
	if err != nil {
		return nil, err
	}
	first.trust()
	ctx, cancel := sched.WithTimeout(ctx, config.ConnectionTimeout)
	defer cancel()
	if err := first.AwaitConnected(ctx); err != nil {
		refused := first.refusal()
		first.Close()
		if refused != nil {
			return nil, fmt.Errorf("ZooKeeper at %s refuses the login: %w; check the Client section of the JAAS file, or klamm.zookeeper.jaas.config", config.Connect, refused)
		}
		return nil, fmt.Errorf("no ZooKeeper session from %s within %v: %w", config.Connect, config.ConnectionTimeout, err)
	}
	if !config.LeaveChroot {
		if err := first.createChroot(ctx); err != nil {
			first.Close()
			return nil, fmt.Errorf("creating the ZooKeeper chroot %s: %w", chroot, err)
		}
	}
	k.current = first
	k.life, k.stop = context.WithCancel(context.WithoutCancel(ctx))
	sched.Of(ctx).Go(func() { k.renew(k.life, first) })
	return k, nil
}

// Session returns the present session, which may still be connecting: its
// calls wait for that. It fails only when ctx ends or the Keeper is closed.
func (k *Keeper) Session(ctx context.Context) (*Session, error) {
	for {
		k.mu.Lock()
		s, replaced := k.current, k.replaced
		k.mu.Unlock()
		if s.life.Err() == nil {
			return s, nil
		}
		switch sched.Wait(ctx, sched.Forever, replaced, k.stopped) {
		case 1:
			return nil, fmt.Errorf("%w: the client is closed", ErrUnavailable)
		case sched.Canceled:
			return nil, GaveUp(ctx)
		}
	}
}

// OpenExtra opens one more session, which is not renewed when it ends. The caller must Close it.
func (k *Keeper) OpenExtra(ctx context.Context) (*Session, error) {
	s, err := dial(k.hosts, k.chroot, k.config, newOutageMonitor(k.monitor.sched))
	if err != nil {
		return nil, err
	}
	ctx, cancel := sched.WithTimeout(ctx, k.config.ConnectionTimeout)
	defer cancel()
	k.mu.Lock()
	pinned := k.pinned
	k.mu.Unlock()
	s.verify(ctx, pinned)
	if err := cmp.Or(s.AwaitConnected(ctx), ctx.Err()); err != nil {
		s.Close()
		return nil, fmt.Errorf("%w: cannot open one more session; check maxClientCnxns: %w", ErrUnavailable, err)
	}
	return s, nil
}

// Chroot is "" or the path that all others are below.
func (k *Keeper) Chroot() string { return k.chroot }

// Pin makes later sessions unavailable until they find that data at that path.
// An ensemble that has lost its data must not be taken for an empty cluster.
func (k *Keeper) Pin(path string, data []byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pinned = pin{path, data}
}

// Close ends the session, which removes its ephemeral nodes if a server can be reached.
func (k *Keeper) Close() {
	k.stop()
	sched.Await(k.life, k.stopped)
}

func (k *Keeper) renew(life context.Context, s *Session) {
	defer close(k.stopped)
	for {
		if sched.Wait(life, sched.Forever, s.Done()) == sched.Canceled {
			s.Close()
			return
		}
		k.config.Logger.Warn().Err(context.Cause(s.life)).Msg("ZooKeeper session ended; opening a new one")
		if s.observer != nil {
			s.observer.Expired()
		}
		s.Close()
		k.monitor.setOffline(true)
		next, err := dial(k.hosts, k.chroot, k.config, k.monitor)
		if err != nil {
			k.config.Logger.Error().Err(err).Msg("cannot open a ZooKeeper session")
			return
		}
		s = next
		k.mu.Lock()
		k.current = s
		close(k.replaced)
		k.replaced = make(chan struct{})
		pinned := k.pinned
		k.mu.Unlock()
		s.verify(life, pinned)
	}
}

// verify returns once the session can be trusted, or has ended.
func (s *Session) verify(ctx context.Context, pinned pin) {
	ctx, cancel := s.Bind(ctx)
	defer cancel()
	for backoff := (Backoff{Limit: 10 * time.Second}); pinned.path != ""; {
		data, err := callUntrusted(ctx, s, func() ([]byte, error) {
			data, _, err := s.conn.Get(s.absolute(pinned.path))
			return data, err
		})
		if err == nil && bytes.Equal(data, pinned.data) {
			break
		}
		if errors.Is(err, ErrUnavailable) {
			backoff.Reset()
		} else {
			s.logger.Error().Str("path", pinned.path).Bytes("expected", pinned.data).Bytes("found", data).
				Msg("ZooKeeper has lost this cluster's data, or is another cluster's; writing nothing to it until that is put right")
		}
		if !sched.Sleep(ctx, backoff.Next()) {
			return
		}
	}
	s.trust()
}

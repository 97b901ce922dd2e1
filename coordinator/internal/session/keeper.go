// Package session is the only code that talks to ZooKeeper. It adds what the
// client library lacks: a chroot, deadlines, size checks, a local expiry timer
// and watches that many readers can share.
//
// A call made on a Session runs in that ZooKeeper session or not at all, so a
// write can never slip into the session that follows an expiry. A Keeper opens
// the next session when one ends. Everything is safe for concurrent use.
package session

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

// Config says which ensemble to use.
type Config struct {
	// Connect is "host:port,host:port/chroot"; ports and chroot are optional.
	Connect           string
	SessionTimeout    time.Duration
	ConnectionTimeout time.Duration
	Logger            zerolog.Logger
}

// Keeper holds one session at a time for as long as it is open.
type Keeper struct {
	config  Config
	hosts   []string
	chroot  string
	stop    context.CancelFunc
	stopped chan struct{}

	mu       sync.Mutex
	current  *Session
	replaced chan struct{} // closed when current changes
}

// Open returns once the first session is established and the chroot exists.
func Open(ctx context.Context, config Config) (*Keeper, error) {
	hosts, chroot, err := parseConnect(config.Connect)
	if err != nil {
		return nil, err
	}
	k := &Keeper{config: config, hosts: hosts, chroot: chroot, stopped: make(chan struct{}), replaced: make(chan struct{})}
	first, err := dial(hosts, chroot, config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, config.ConnectionTimeout)
	defer cancel()
	if err := first.AwaitConnected(ctx); err != nil {
		first.close()
		return nil, fmt.Errorf("no ZooKeeper session from %s within %v: %w", config.Connect, config.ConnectionTimeout, err)
	}
	if err := first.createChroot(ctx); err != nil {
		first.close()
		return nil, fmt.Errorf("creating the ZooKeeper chroot %s: %w", chroot, err)
	}
	k.current = first
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	k.stop = stop
	go k.renew(life, first)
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
		select {
		case <-replaced:
		case <-k.stopped:
			return nil, fmt.Errorf("%w: the client is closed", ErrUnavailable)
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
		}
	}
}

// Close ends the session, which removes its ephemeral nodes if a server can be reached.
func (k *Keeper) Close() {
	k.stop()
	<-k.stopped
}

func (k *Keeper) renew(life context.Context, s *Session) {
	defer close(k.stopped)
	for {
		select {
		case <-life.Done():
			s.close()
			return
		case <-s.Done():
		}
		k.config.Logger.Warn().Err(context.Cause(s.life)).Msg("ZooKeeper session ended; opening a new one")
		s.close()
		next, err := dial(k.hosts, k.chroot, k.config)
		if err != nil {
			k.config.Logger.Error().Err(err).Msg("cannot open a ZooKeeper session")
			return
		}
		s = next
		k.mu.Lock()
		k.current = s
		close(k.replaced)
		k.replaced = make(chan struct{})
		k.mu.Unlock()
	}
}

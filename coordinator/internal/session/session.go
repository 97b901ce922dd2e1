package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/coordinator/trouble"
)

// maxCalls bounds the goroutines that wait inside the library.
const maxCalls = 512

var (
	errExpired   = errors.New("the server expired the session")
	errSilent    = errors.New("no server was reachable for a whole session timeout")
	errNoWatches = errors.New("servers keep refusing to restore the session's watches")
	errClosed    = errors.New("the session was closed")
)

// Session is one ZooKeeper session. Paths are relative to the chroot. Every
// call gives up with ErrUnavailable when its context or the session ends, or
// after one session timeout.
type Session struct {
	conn         Conn
	sched        sched.Scheduler
	chroot       string
	security     Security
	logger       zerolog.Logger
	life         context.Context
	end          context.CancelCauseFunc
	slots        sched.Semaphore
	rotation     *rotation
	monitor      *outageMonitor
	observer     Observer
	maxListBytes int
	// trusted is closed once the server is known to hold this cluster.
	trusted chan struct{}
	// anchored is set once the session holds a watch that never fires.
	anchored atomic.Bool

	mu        sync.Mutex
	id        int64
	timeout   time.Duration // as asked, then as granted
	link      *link
	dialErr   error
	online    bool
	connected chan struct{} // closed while online
	// stopExpiry stops the timer that runs while an established session is offline. It is nil until the first time.
	stopExpiry func() bool
	watchers   map[*Watcher]struct{}
	// refusals counts the times that a server would not restore the watches.
	refusals int
	// listSizes and reserved are by parent.
	listSizes map[string]listSize
	reserved  map[string]int
}

type libraryLogger struct{ zerolog.Logger }

func (l *libraryLogger) Printf(format string, args ...any) {
	l.Debug().Msgf("ZooKeeper client: "+format, args...)
}

func dial(hosts []string, chroot string, config Config, monitor *outageMonitor) (*Session, error) {
	s := &Session{
		chroot: chroot, security: config.Security, logger: config.Logger, timeout: config.SessionTimeout,
		sched: monitor.sched, slots: sched.NewSemaphore(maxCalls), trusted: make(chan struct{}),
		connected: make(chan struct{}), watchers: map[*Watcher]struct{}{},
		monitor: monitor, observer: config.Observer, maxListBytes: cmp.Or(config.MaxChildListBytes, MaxChildListBytes), listSizes: map[string]listSize{}, reserved: map[string]int{},
	}
	s.life, s.end = context.WithCancelCause(sched.With(context.Background(), s.sched))
	s.rotation = &rotation{life: s.life}
	s.mu.Lock() // events read s.conn
	defer s.mu.Unlock()
	if config.Dialer != nil {
		s.conn = config.Dialer(s.onEvent)
		return s, nil
	}
	conn, _, err := zk.Connect(hosts, config.SessionTimeout,
		zk.WithHostProvider(s.rotation), zk.WithDialer(s.dialServer), zk.WithEventCallback(s.onEvent),
		zk.WithLogger(&libraryLogger{config.Logger}), zk.WithLogInfo(false))
	if err != nil {
		s.end(err)
		return nil, fmt.Errorf("connecting to ZooKeeper: %w", err)
	}
	s.conn = conn
	return s, nil
}

// ID is the owner shown on this session's ephemeral nodes; 0 until it first connects.
func (s *Session) ID() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.id
}

// Timeout is the session timeout that the server granted.
func (s *Session) Timeout() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.timeout
}

// Done is closed when the session has expired, has been out of reach for its
// whole timeout, or was closed. Its watches are then void.
func (s *Session) Done() <-chan struct{} { return s.life.Done() }

// Bind returns a context that also ends with the session.
func (s *Session) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unbind := s.sched.OnDone(s.life, cancel)
	return ctx, func() { unbind(); cancel() }
}

// AwaitConnected returns once a server holds the session.
func (s *Session) AwaitConnected(ctx context.Context) error {
	s.mu.Lock()
	connected := s.connected
	s.mu.Unlock()
	if !s.await(ctx, connected) || s.life.Err() != nil {
		return s.gaveUp(ctx)
	}
	return nil
}

// await reports whether a signal came before ctx or the session ended.
func (s *Session) await(ctx context.Context, signal <-chan struct{}) bool {
	return sched.Wait(ctx, sched.Forever, signal, s.life.Done()) == 0
}

func (s *Session) gaveUp(ctx context.Context) error {
	if s.life.Err() != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, context.Cause(s.life))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dialErr != nil {
		return fmt.Errorf("%w (%s)", GaveUp(ctx), s.dialErr.Error())
	}
	return GaveUp(ctx)
}

// onEvent runs on the library's I/O goroutine and so must never block.
func (s *Session) onEvent(event zk.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case event.Type != zk.EventSession:
		for w := range s.watchers {
			w.fired(event.Type, s.relative(event.Path))
		}
	case event.State == zk.StateHasSession:
		s.wentOnline(event.Server)
	case event.State == zk.StateExpired:
		s.end(errExpired)
	case event.State == zk.StateDisconnected && s.online:
		s.online, s.connected = false, make(chan struct{})
		if s.life.Err() == nil {
			s.monitor.setOffline(true)
			if s.observer != nil {
				s.observer.Disconnected()
			}
			s.logger.Warn().Str("server", event.Server).Msg("lost the connection to ZooKeeper")
			// A server reports expiry only once it is reachable again, and never if it lost its data.
			s.stopExpiry = s.sched.AfterFunc(s.timeout, func() { s.end(errSilent) })
		}
	}
}

func (s *Session) wentOnline(server string) {
	if s.link != nil { // the simulator has none
		s.link.established.Store(true)
		s.timeout = s.link.granted
	}
	s.id = s.conn.SessionID()
	s.online, s.dialErr = true, nil
	s.security.Trouble.Clear(trouble.ZooKeeper, trouble.Refused)
	close(s.connected)
	s.reportOnline()
	s.logger.Info().Str("server", server).Str("timeout", s.timeout.String()).Msg("connected to ZooKeeper")
	if s.stopExpiry == nil {
		return
	}
	s.stopExpiry()
	for w := range s.watchers {
		w.reconnected()
	}
}

// trust lets calls through, once the server is known to hold this cluster.
func (s *Session) trust() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.trusted)
	s.reportOnline()
}

func (s *Session) reportOnline() {
	select {
	case <-s.trusted:
		if s.online && s.life.Err() == nil {
			s.monitor.setOffline(false)
		}
	default:
	}
}

// Close ends a session from OpenExtra. The Keeper closes its own.
func (s *Session) Close() {
	s.end(errClosed)
	s.mu.Lock()
	online, link := s.online, s.link
	if s.stopExpiry != nil {
		s.stopExpiry()
	}
	s.mu.Unlock()
	if online {
		s.conn.Close()
	} else {
		s.sched.Go(s.conn.Close) // it waits a second for a reply that cannot come
	}
	if link != nil {
		_ = link.Close()
	}
}

func (s *Session) absolute(path string) string {
	if path == "/" && s.chroot != "" {
		return s.chroot
	}
	return s.chroot + path
}

func (s *Session) relative(path string) string {
	if path == s.chroot {
		return "/"
	}
	return strings.TrimPrefix(path, s.chroot)
}

func (s *Session) createChroot(ctx context.Context) error {
	if s.chroot == "" {
		return nil
	}
	if _, err := s.Stat(ctx, "/"); !errors.Is(err, ErrNoNode) {
		return err
	}
	for _, path := range lineage(s.chroot) {
		_, err := call(ctx, s, func() (string, error) { return s.conn.Create(path, nil, 0, s.aclFor("/")) })
		if err != nil && !errors.Is(err, ErrNodeExists) {
			return err
		}
	}
	return nil
}

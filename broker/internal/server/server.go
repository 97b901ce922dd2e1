// Package server owns the listeners and their connections, like Kafka's SocketServer. It enforces
// connection quotas, authenticates clients, reads frames, hands requests to routes and writes the
// replies.
//
// On a connection, requests take effect and replies leave in request order. No request but ApiVersions
// reaches a route before the client has authenticated. An idle connection holds no buffer, and large
// requests draw on memory budgets. Routes are called from many connections at once. Listeners may
// be added, moved and removed at any time, by one goroutine at a time.
package server

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/accounting"
	"github.com/klamm/klamm/coordinator/sched"
)

const (
	// acceptBackoff paces the accept loop while descriptors are short.
	acceptBackoff = 100 * time.Millisecond
	// drainTimeout is how long Close lets connections write their last replies.
	drainTimeout = time.Second
)

// Config holds the limits of a server.
type Config struct {
	MaxRequestBytes int
	// BufferBytes sizes the budgets that large and half-sent requests draw on.
	BufferBytes int64
	Quotas      Quotas
	MaxIdle     time.Duration
	// SendBuffer and ReceiveBuffer size the kernel's buffers; 0 lets it tune them.
	SendBuffer, ReceiveBuffer int
	// Ledger counts the requests. It may be nil.
	Ledger *accounting.Ledger
	Logger zerolog.Logger
}

// Server serves the Kafka protocol on its listeners.
type Server struct {
	config       Config
	loginTimeout time.Duration
	began        time.Time
	memory       memory
	counter      connectionCounter
	routes       map[int16]*Route
	// sampledLogger is rate-limited, for events that a client can cause at will.
	sampledLogger zerolog.Logger

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	accepted, refused, failedLogins atomic.Uint64
	// rejecting is nil, or the only requests that are served beside a login.
	rejecting atomic.Pointer[[]kmsg.Key]

	mu        sync.Mutex
	acceptors map[string]*acceptor // by listener
	serving   bool
	conns     map[*connection]struct{}
}

// New returns a server without listeners.
func New(config Config) *Server {
	ctx, cancel := context.WithCancel(context.Background())
	return &Server{
		config: config, loginTimeout: loginTimeout, began: time.Now(), ctx: ctx, cancel: cancel,
		counter:       connectionCounter{listeners: map[string]*usage{}, removed: map[string]bool{}, hosts: map[netip.Addr]*usage{}},
		routes:        map[int16]*Route{},
		acceptors:     map[string]*acceptor{},
		sampledLogger: config.Logger.Sample(&zerolog.BurstSampler{Burst: 10, Period: 10 * time.Second}),
		conns:         map[*connection]struct{}{},
	}
}

// Serve starts accepting on every listener. It is called once.
func (s *Server) Serve(routes []Route) {
	s.memory.init(s.config, routes)
	for i := range routes {
		s.routes[routes[i].Key.Int16()] = &routes[i]
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serving = true
	for _, a := range s.acceptors {
		s.running.Go(func() { s.accept(a.listener, a.socket) })
	}
}

// Stats counts a server's connections.
type Stats struct {
	Open                            map[string]int // by listener
	Accepted, Refused, FailedLogins uint64
}

// Stats returns the counts as they are now.
func (s *Server) Stats() Stats {
	stats := Stats{map[string]int{}, s.accepted.Load(), s.refused.Load(), s.failedLogins.Load()}
	s.counter.mu.Lock()
	defer s.counter.mu.Unlock()
	for name, u := range s.counter.listeners {
		stats.Open[name] = u.open
	}
	return stats
}

// Close stops accepting, ends every wait, lets replies drain briefly and closes all
// connections. Calling it again does nothing more.
func (s *Server) Close() {
	s.mu.Lock()
	s.cancel()
	for _, a := range s.acceptors {
		_ = a.socket.Close()
	}
	s.mu.Unlock()
	s.eachConn(func(c *connection) { _ = c.socket.CloseRead() })
	force := time.AfterFunc(drainTimeout, func() { s.eachConn((*connection).closeSocket) })
	s.running.Wait()
	force.Stop()
}

// DisconnectBusy ends the connections that are being served now, since their requests may hang on a disk.
func (s *Server) DisconnectBusy() {
	s.eachConn(func(c *connection) {
		if c.serving.Load() {
			c.shutdownSocket()
		}
	})
}

// RejectConnections with true closes every connection, and each new one until it is called with false.
// If there are exceptions, a new one is closed only at its first request of another kind.
func (s *Server) RejectConnections(on bool, except ...kmsg.Key) {
	if !on {
		s.rejecting.Store(nil)
		return
	}
	s.rejecting.Store(&except)
	s.eachConn((*connection).shutdownSocket)
}

func (s *Server) rejectsAll() bool {
	except := s.rejecting.Load()
	return except != nil && len(*except) == 0
}

func (s *Server) rejects(key kmsg.Key) bool {
	except := s.rejecting.Load()
	return except != nil && !slices.Contains(*except, key)
}

func (s *Server) eachConn(do func(*connection)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		do(c)
	}
}

func (s *Server) accept(l *Listener, listener *net.TCPListener) {
	for {
		socket, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.sampledLogger.Error().Err(err).Str("listener", l.Name).Msg("cannot accept a connection")
			time.Sleep(acceptBackoff)
			continue
		}
		host := socket.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("")
		delay, err := s.counter.add(time.Now(), l, host, s.config.Quotas)
		if err != nil {
			s.refused.Add(1)
			s.sampledLogger.Warn().Err(err).Str("listener", l.Name).Stringer("client", host).Msg("refused a connection")
			_ = socket.Close()
			continue
		}
		c := &connection{server: s, listener: l, socket: socket}
		c.ctx, c.cancel = context.WithCancel(s.ctx)
		c.call = Call{Listener: l.Name, Connection: s.accepted.Add(1), Accepted: time.Now(), Host: host.String(), Principal: Anonymous}
		s.running.Go(func() {
			defer c.closeSocket()
			defer s.counter.remove(l.Name, host)
			if s.track(c) {
				defer s.untrack(c)
				c.run()
			}
		})
		if delay > 0 {
			sched.Sleep(s.ctx, delay)
		}
	}
}

// track reports false if Close or Unlisten may already have passed over the connections.
func (s *Server) track(c *connection) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.acceptors[c.listener.Name]; a == nil || a.listener != c.listener || s.ctx.Err() != nil || s.rejectsAll() {
		return false
	}
	s.conns[c] = struct{}{}
	return true
}

func (s *Server) untrack(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}

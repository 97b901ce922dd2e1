// Package server owns the listeners and their connections: it reads frames,
// hands requests to routes and writes replies.
//
// On a connection, requests take effect and replies leave in request order. An
// idle connection holds no buffer, and large frames draw on a byte budget.
// Routes are called from many connections at once.
package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"
)

const (
	// acceptBackoff paces the accept loop while descriptors are short.
	acceptBackoff = 100 * time.Millisecond
	// drainTimeout is how long Close lets connections write their last replies.
	drainTimeout = time.Second
	// copiedBytes bounds the large frames being read for all other routes.
	copiedBytes = 128 << 20
)

// Config holds the limits of a server.
type Config struct {
	MaxRequestBytes int
	// BufferBytes bounds the large frames that borrowing routes hold at once.
	BufferBytes int64
	// MaxConnections returns the current limits, in all and for one address.
	MaxConnections func() (total, perHost int)
	MaxIdle        time.Duration
	// SendBuffer and ReceiveBuffer size the kernel's buffers; 0 lets it tune them.
	SendBuffer, ReceiveBuffer int
	Logger                    zerolog.Logger
}

// Server serves the Kafka protocol on its listeners.
type Server struct {
	config Config
	// Producers have a budget of their own, so that they cannot starve the controller.
	borrowed, copied *semaphore.Weighted
	routes           map[int16]*Route
	// noisy logs what a client can cause at will.
	noisy zerolog.Logger

	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
	accepted atomic.Uint64

	mu        sync.Mutex
	listeners map[string]*net.TCPListener
	conns     map[*net.TCPConn]struct{}
	perHost   map[string]int
}

// New returns a server without listeners.
func New(config Config) *Server {
	ctx, cancel := context.WithCancel(context.Background())
	return &Server{
		config:    config,
		copied:    semaphore.NewWeighted(max(copiedBytes, int64(config.MaxRequestBytes))),
		borrowed:  semaphore.NewWeighted(max(config.BufferBytes, int64(config.MaxRequestBytes))),
		routes:    map[int16]*Route{},
		noisy:     config.Logger.Sample(&zerolog.BurstSampler{Burst: 10, Period: 10 * time.Second}),
		ctx:       ctx,
		cancel:    cancel,
		listeners: map[string]*net.TCPListener{},
		conns:     map[*net.TCPConn]struct{}{},
		perHost:   map[string]int{},
	}
}

// Listen binds a listener and returns its port. Clients queue until Serve.
func (s *Server) Listen(name, host string, port int) (int, error) {
	address := net.JoinHostPort(host, strconv.Itoa(port))
	listener, err := new(net.ListenConfig).Listen(s.ctx, "tcp", address)
	if err != nil {
		return 0, fmt.Errorf("listener %s: %w", name, err)
	}
	s.listeners[name] = listener.(*net.TCPListener)
	return listener.Addr().(*net.TCPAddr).Port, nil
}

// Serve starts accepting on every listener. It is called once, after Listen.
func (s *Server) Serve(routes []Route) {
	for i := range routes {
		s.routes[routes[i].Key.Int16()] = &routes[i]
	}
	for name, listener := range s.listeners {
		s.running.Go(func() { s.accept(name, listener) })
	}
}

// Close stops accepting, ends every wait, lets replies drain briefly and closes all
// connections. Calling it again does nothing more.
func (s *Server) Close() {
	s.cancel()
	for _, listener := range s.listeners {
		_ = listener.Close()
	}
	s.eachConn(func(conn *net.TCPConn) { _ = conn.CloseRead() })
	force := time.AfterFunc(drainTimeout, func() {
		s.eachConn(func(conn *net.TCPConn) { _ = conn.Close() })
	})
	s.running.Wait()
	force.Stop()
}

func (s *Server) eachConn(do func(*net.TCPConn)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn := range s.conns {
		do(conn)
	}
}

func (s *Server) accept(name string, listener *net.TCPListener) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.noisy.Error().Err(err).Str("listener", name).Msg("cannot accept a connection")
			time.Sleep(acceptBackoff)
			continue
		}
		if !s.admit(conn) {
			_ = conn.Close()
			continue
		}
		number := s.accepted.Add(1)
		s.running.Go(func() {
			defer s.dismiss(conn)
			s.serveConn(name, number, conn)
		})
	}
}

func (s *Server) admit(conn *net.TCPConn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	host := hostOf(conn)
	if total, perHost := s.config.MaxConnections(); len(s.conns) >= total || s.perHost[host] >= perHost {
		s.noisy.Warn().Str("client", host).Int("max.connections", total).Int("max.connections.per.ip", perHost).
			Msg("refused a connection: a limit is reached")
		return false
	}
	s.conns[conn] = struct{}{}
	s.perHost[host]++
	return true
}

func hostOf(conn *net.TCPConn) string { return conn.RemoteAddr().(*net.TCPAddr).IP.String() }

func (s *Server) dismiss(conn *net.TCPConn) {
	_ = conn.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, conn)
	host := hostOf(conn)
	if s.perHost[host]--; s.perHost[host] == 0 {
		delete(s.perHost, host)
	}
}

// Package web owns the port of klamm.http.address: authentication, the health checks, and the routes
// to the metrics, the console and the profiler.
//
// No request changes anything. The port is open from before log recovery until the broker has stopped,
// so that a supervisor can tell a slow broker from a dead one. A Server is safe for concurrent use.
package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	stdlog "log"
	"net"
	"net/http"
	"net/http/pprof"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/monitor"
)

const (
	maxConnections = 256
	maxHeaderBytes = 128 << 10 // a group id of any length fits the console's query
	readTimeout    = 10 * time.Second
	writeTimeout   = 30 * time.Second
	idleTimeout    = 2 * time.Minute
)

// Config says how the port is opened.
type Config struct {
	Address string
	// TLS is nil for plain HTTP.
	TLS *tls.Config
	// Password, if not empty, is required for everything but /healthz and /readyz.
	Username, Password string
	Profiler           bool
	Logger             zerolog.Logger
}

// Broker holds the parts that the handlers use once the broker has started.
type Broker struct {
	Monitor *monitor.Monitor
	// Isolated reports whether the broker has left the cluster because it reaches no peer.
	Isolated           func() bool
	ZooKeeperConnected func(context.Context) bool
	WriteMetrics       func(context.Context, io.Writer) error
	Console            http.Handler
}

// Server is the open port.
type Server struct {
	http     http.Server
	url      string
	done     chan struct{}
	broker   atomic.Pointer[Broker]
	stopping atomic.Bool
}

// Listen opens the port. Until Attach, the broker is reported as starting.
func Listen(config Config) (*Server, error) {
	listener, err := net.Listen("tcp", config.Address)
	if err != nil {
		return nil, fmt.Errorf("klamm.http.address: %w", err)
	}
	s := &Server{url: "http://" + listener.Addr().String(), done: make(chan struct{})}
	if config.TLS != nil {
		s.url, listener = "https://"+listener.Addr().String(), tls.NewListener(listener, config.TLS)
	}
	s.http = http.Server{
		Handler:     s.routes(config),
		ConnState:   limitConnections(maxConnections),
		ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: stdlog.New(warnings{config.Logger.Sample(&zerolog.BurstSampler{Burst: 5, Period: 10 * time.Second})}, "", 0),
	}
	go func() {
		defer close(s.done)
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			config.Logger.Error().Err(err).Msg("the HTTP port has failed")
		}
	}()
	return s, nil
}

// URL is where the port listens.
func (s *Server) URL() string { return s.url }

// Attach reports the broker as started, and routes requests to its parts.
func (s *Server) Attach(b *Broker) { s.broker.Store(b) }

// Stopping says that the broker has begun to shut down.
func (s *Server) Stopping() { s.stopping.Store(true) }

// Detach keeps new requests from the broker's parts, which are about to close.
func (s *Server) Detach() {
	s.Stopping()
	s.broker.Store(nil)
}

// Close closes the port and its connections.
func (s *Server) Close() {
	_ = s.http.Close()
	<-s.done
}

func (s *Server) routes(config Config) http.Handler {
	protected := http.NewServeMux()
	protected.Handle("GET /metrics", limitScrapes(s.withBroker(serveMetrics)))
	protected.Handle("GET /safe-to-stop", s.withBroker(s.safeToStop))
	protected.Handle("GET /", s.withBroker(func(w http.ResponseWriter, r *http.Request, b *Broker) { b.Console.ServeHTTP(w, r) }))
	if config.Profiler {
		// Not cmdline: an --override may be a secret.
		protected.HandleFunc("GET /debug/pprof/", pprof.Index)
		protected.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		protected.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	} else {
		protected.HandleFunc("GET /debug/pprof/", func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "the profiler is off; start the broker with klamm.http.pprof.enable=true", http.StatusNotFound)
		})
	}
	all := http.NewServeMux()
	all.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "alive") })
	all.Handle("GET /readyz", s.withBroker(s.ready))
	all.Handle("/", requirePassword(config.Username, config.Password, protected))
	return withSafeHeaders(all)
}

func (s *Server) withBroker(serve func(http.ResponseWriter, *http.Request, *Broker)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch b := s.broker.Load(); {
		case b != nil:
			serve(w, r, b)
		case s.stopping.Load():
			unavailable(w, "stopping")
		default:
			unavailable(w, "starting: the broker is reaching ZooKeeper or recovering its logs")
		}
	})
}

func unavailable(w http.ResponseWriter, why string) {
	http.Error(w, why, http.StatusServiceUnavailable)
}

// warnings logs the errors of net/http, such as failed handshakes, as warnings.
type warnings struct{ logger zerolog.Logger }

func (w warnings) Write(line []byte) (int, error) {
	w.logger.Warn().Msg(string(line[:max(0, len(line)-1)]))
	return len(line), nil
}

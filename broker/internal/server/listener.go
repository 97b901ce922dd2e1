package server

import (
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/klamm/klamm/coordinator/sched"
)

// Listener is an address to accept connections on.
type Listener struct {
	Name, Host string
	Port       int
	// Security returns the settings for the next connection. It is nil for PLAINTEXT.
	Security func() *Security
	// Protected exempts the listener from the broker-wide and per-address quotas, so that clients cannot
	// lock out other brokers. It does not count while there is no other listener.
	Protected bool
}

// acceptor is a listener with its socket. Its connections point to the same Listener after a move.
type acceptor struct {
	listener *Listener
	socket   *net.TCPListener
}

func (a *acceptor) address() *net.TCPAddr { return a.socket.Addr().(*net.TCPAddr) }

func bind(listener, address string) (*net.TCPListener, error) {
	socket, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("listener %s: %w", listener, err)
	}
	return socket.(*net.TCPListener), nil
}

// CanListen binds the address and lets go of it again.
func CanListen(listener, host string, port int) error {
	socket, err := bind(listener, net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return err
	}
	return socket.Close()
}

// Listen binds a listener with a new name, and returns its port. Clients queue until Serve.
func (s *Server) Listen(l Listener) (int, error) {
	socket, err := bind(l.Name, net.JoinHostPort(l.Host, strconv.Itoa(l.Port)))
	if err != nil {
		return 0, err
	}
	s.counter.addListener(l.Name)
	return s.install(&acceptor{&l, socket})
}

// Move binds a listener to another address, and returns its port. Its connections stay open. After an
// error it is where it was.
func (s *Server) Move(name, host string, port int) (int, error) {
	s.mu.Lock()
	old := s.acceptors[name]
	s.mu.Unlock()
	samePort := port == old.address().Port
	if samePort {
		_ = old.socket.Close() // the two addresses may overlap
	}
	socket, err := bind(name, net.JoinHostPort(host, strconv.Itoa(port)))
	if err == nil {
		_ = old.socket.Close()
		return s.install(&acceptor{old.listener, socket})
	}
	if samePort {
		socket, lost := bind(name, old.address().String())
		if lost == nil {
			_, lost = s.install(&acceptor{old.listener, socket})
		}
		err = errors.Join(err, lost)
	}
	return 0, err
}

func (s *Server) install(a *acceptor) (port int, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		_ = a.socket.Close()
		return 0, fmt.Errorf("listener %s: %w", a.listener.Name, net.ErrClosed)
	}
	s.acceptors[a.listener.Name] = a
	if s.serving {
		s.running.Go(func() { s.accept(a.listener, a.socket) })
	}
	return a.address().Port, nil
}

// Unlisten closes a listener's socket. Its connections get a moment to write their last replies, since
// one of those may be to the request that removed the listener.
func (s *Server) Unlisten(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.acceptors[name]
	if a == nil || s.ctx.Err() != nil {
		return
	}
	delete(s.acceptors, name)
	_ = a.socket.Close()
	s.counter.removeListener(name)
	for c := range s.conns {
		if c.listener == a.listener {
			_ = c.socket.CloseRead()
		}
	}
	s.running.Go(func() {
		sched.Sleep(s.ctx, drainTimeout)
		s.eachConn(func(c *connection) {
			if c.listener == a.listener {
				c.shutdownSocket()
			}
		})
	})
}

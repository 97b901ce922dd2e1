package session

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	firstBackoff = 10 * time.Millisecond
	lastBackoff  = 250 * time.Millisecond
	opSetWatches = 101
)

// rotation hands the library host names unresolved, so that each dial looks
// them up again, and replaces its one-second pause with a short backoff. Only
// the library's connection loop calls it.
type rotation struct {
	life     context.Context
	hosts    []string
	next     int
	failures int
}

func (r *rotation) Init(hosts []string) error { r.hosts = hosts; return nil }
func (r *rotation) Len() int                  { return len(r.hosts) }
func (r *rotation) Connected()                { r.failures = 0 }

// Next reports retryStart only once the session has ended, because that is the
// one branch on which the library notices Close.
func (r *rotation) Next() (host string, retryStart bool) {
	if rounds := r.failures / len(r.hosts); rounds > 0 && r.failures%len(r.hosts) == 0 {
		select {
		case <-time.After(min(firstBackoff<<min(rounds-1, 8), lastBackoff)):
		case <-r.life.Done():
		}
	}
	r.failures++
	r.next = (r.next + 1) % len(r.hosts)
	return r.hosts[r.next], r.life.Err() != nil
}

// link is one TCP connection. It bounds the handshake, which the library would
// wait minutes for, and notes the session timeout that the server granted,
// which the library keeps to itself.
type link struct {
	net.Conn
	established atomic.Bool
	// greeting is the start of the first reply: length, protocol version, timeout.
	greeting [12]byte
	filled   int
	// readable is closed once the library has asked for its watches back. A reply
	// that came earlier would race with that request's zxid, and could make the
	// server skip a notification.
	readable chan struct{}
	release  func()
}

func newLink(conn net.Conn, hasWatches bool) *link {
	l := &link{Conn: conn, readable: make(chan struct{})}
	l.release = sync.OnceFunc(func() { close(l.readable) })
	if !hasWatches {
		l.release()
	}
	return l
}

// Write is given one whole packet at a time: length, xid, opcode, body.
func (l *link) Write(p []byte) (int, error) {
	if l.established.Load() && len(p) >= 12 && binary.BigEndian.Uint32(p[8:]) == opSetWatches {
		l.release()
	}
	return l.Conn.Write(p)
}

func (l *link) Close() error {
	l.release()
	return l.Conn.Close()
}

func (l *link) Read(p []byte) (int, error) {
	if l.established.Load() {
		<-l.readable
	}
	n, err := l.Conn.Read(p)
	l.filled += copy(l.greeting[l.filled:], p[:n])
	return n, err
}

func (l *link) SetReadDeadline(t time.Time) error {
	if !l.established.Load() {
		return nil
	}
	return l.Conn.SetReadDeadline(t)
}

func (l *link) grantedTimeout() time.Duration {
	return time.Duration(binary.BigEndian.Uint32(l.greeting[8:])) * time.Millisecond
}

// dialServer refuses once the session has ended: otherwise the library would
// open a new session and run the old one's queued calls in it.
func (s *Session) dialServer(network, address string, _ time.Duration) (net.Conn, error) {
	if s.life.Err() != nil {
		return nil, context.Cause(s.life)
	}
	s.mu.Lock()
	patience := max(s.timeout/6, time.Second)
	s.mu.Unlock()
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(s.life, network, address)
	if err == nil {
		conn, err = s.secure(conn, address, time.Now().Add(2*patience))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		if err == nil {
			_ = conn.Close()
		}
		return nil, context.Cause(s.life)
	}
	if err != nil || !errors.Is(s.dialErr, errLogin) { // a refused login comes after the dial
		s.dialErr = err
	}
	if err != nil {
		return nil, err
	}
	s.link = newLink(newBulkConn(conn), s.anchored.Load())
	return s.link, nil
}

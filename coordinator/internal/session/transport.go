package session

import (
	"bufio"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	opSetWatches = 101
	// requestHeadBytes is a request's length, xid and opcode.
	requestHeadBytes = 12
	// replyHeadBytes is a reply's length, xid, zxid and error.
	replyHeadBytes = 20
	// replyBufferBytes takes the reply to a multi of some hundred sets in one read.
	replyBufferBytes = 64 << 10
)

// link is one TCP connection. It changes no byte. It bounds the handshake, which the
// library would wait minutes for, and notes two things that the library keeps to itself:
// the session timeout that the server granted, and a refusal to restore watches.
type link struct {
	net.Conn
	established atomic.Bool
	// readable is closed once the library has asked for its watches back. A reply
	// that came earlier would race with that request's zxid, and could make the
	// server skip a notification.
	readable chan struct{}
	release  func()
	// restoring is the xid of the last SetWatches, or 0. The library sends one at a time.
	restoring      atomic.Uint32
	watchesRefused func()

	// These belong to the reader.
	in *bufio.Reader
	// unread is what is left of the present packet.
	unread  int
	granted time.Duration
}

func newLink(conn net.Conn, hasWatches bool, watchesRefused func()) *link {
	l := &link{Conn: conn, in: bufio.NewReaderSize(conn, replyBufferBytes), readable: make(chan struct{}), watchesRefused: watchesRefused}
	l.release = sync.OnceFunc(func() { close(l.readable) })
	if !hasWatches {
		l.release()
	}
	return l
}

// Write is given one whole packet at a time.
func (l *link) Write(p []byte) (int, error) {
	if l.established.Load() && len(p) >= requestHeadBytes && big.Uint32(p[8:]) == opSetWatches {
		l.restoring.Store(big.Uint32(p[4:]))
		l.release()
	}
	return l.Conn.Write(p)
}

func (l *link) Close() error {
	l.release()
	return l.Conn.Close()
}

func (l *link) Read(p []byte) (int, error) {
	if l.unread == 0 {
		if err := l.beginPacket(); err != nil {
			return 0, err
		}
	}
	n, err := l.in.Read(p[:min(len(p), l.unread)])
	l.unread -= n
	return n, err
}

func (l *link) beginPacket() error {
	established := l.established.Load()
	if established {
		<-l.readable
	}
	head, err := l.in.Peek(replyHeadBytes)
	if err != nil {
		return err
	}
	l.unread = 4 + int(big.Uint32(head))
	switch xid, code := big.Uint32(head[4:]), big.Uint32(head[16:]); {
	case !established: // the greeting: length, protocol version, timeout
		l.granted = time.Duration(big.Uint32(head[8:])) * time.Millisecond
	case xid != 0 && xid == l.restoring.Load() && code != 0:
		l.watchesRefused()
	}
	return nil
}

func (l *link) SetReadDeadline(t time.Time) error {
	if !l.established.Load() {
		return nil
	}
	return l.Conn.SetReadDeadline(t)
}

// dialServer refuses once the session has ended: otherwise the library would
// open a new session and run the old one's queued calls in it.
func (s *Session) dialServer(_, address string, _ time.Duration) (net.Conn, error) {
	if s.life.Err() != nil {
		return nil, context.Cause(s.life)
	}
	patience := max(s.Timeout()/6, time.Second)
	conn, err := s.rotation.dial(address, patience)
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
	s.link = newLink(conn, s.anchored.Load(), s.watchesRefused)
	return s.link, nil
}

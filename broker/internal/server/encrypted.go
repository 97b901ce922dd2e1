package server

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"sync"

	"github.com/klamm/klamm/broker/internal/wire"
)

// readStream reads once through TLS. With no input buffered it waits for a single
// byte, so that an idle connection holds no buffer of ours.
func (r *frameReader) readStream() error {
	if r.buffer == nil {
		if _, err := r.stream.Read(r.first[:]); err != nil {
			return err
		}
		r.buffer = wire.Borrow(readBytes)
		r.buffer.Bytes[0], r.end = r.first[0], 1
		return nil
	}
	room := r.buffer.Bytes[r.end:]
	if r.reserved > 0 {
		room = r.buffer.Bytes[r.end : wire.SizeBytes+r.reserved]
	}
	n, err := r.stream.Read(room)
	r.end += n
	if n > 0 {
		return nil // TLS repeats the error at the next read
	}
	return err
}

// writeInParts passes records through the write buffer, where sendfile is of no use.
func (w *replyWriter) writeInParts(records partRecords, n int) error {
	for from := 0; from < n; {
		if cap(w.buffered()) == len(w.buf) {
			if err := w.flush(); err != nil {
				return err
			}
		}
		unsent := w.buffered()
		part := unsent[len(unsent):min(cap(unsent), len(unsent)+n-from)]
		if err := records.ReadPart(part, from); err != nil {
			return err
		}
		w.buf, from = unsent[:len(unsent)+len(part)], from+len(part)
	}
	return nil
}

// partRecords can be read a piece at a time.
type partRecords interface {
	ReadPart(dst []byte, from int) error
}

// encryptedWriter sends the TLS records of one write in one system call, not one each.
type encryptedWriter struct {
	*tls.Conn
	socket *gatheringConn
}

func (w encryptedWriter) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, writeBytes) {
		buffer := wire.Borrow(2 * len(part))
		w.socket.gather(buffer.Bytes[:0])
		_, err := w.Conn.Write(part)
		err = errors.Join(err, w.socket.flush())
		buffer.Return()
		if err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// gatheringConn lies under TLS, which also writes to it while reading, to send alerts and change keys.
type gatheringConn struct {
	net.Conn
	mu       sync.Mutex
	gathered []byte // nil when writes go straight through
}

func (g *gatheringConn) gather(into []byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.gathered = into
}

func (g *gatheringConn) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.gathered == nil {
		return g.Conn.Write(p)
	}
	g.gathered = append(g.gathered, p...)
	return len(p), nil
}

func (g *gatheringConn) flush() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, err := g.Conn.Write(g.gathered)
	g.gathered = nil
	return err
}

// Package wire is a Kafka client without a mind of its own: it sends exactly the
// request it is given, to exactly one broker, and never retries. That lets a
// checker know what each broker was asked and what it answered.
//
// A Conn belongs to one goroutine.
package wire

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const maxReplyBytes = 128 << 20

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("wire"))

// Conn is a connection that is dialled when first used and again after an error.
type Conn struct {
	// TLS, if set, encrypts every later dial.
	TLS *tls.Config

	plain   []byte // the message to log in with
	addr    string
	timeout time.Duration

	socket         net.Conn
	replies        *bufio.Reader
	sent, received int32
	out, in        []byte
}

// New prepares a connection whose every dial, write and read is bounded by timeout.
func New(addr string, timeout time.Duration) *Conn {
	return &Conn{addr: addr, timeout: timeout}
}

// Close drops the connection and any replies that are still to come.
func (c *Conn) Close() {
	if c.socket != nil {
		c.socket.Close()
		c.socket = nil
	}
}

// Send writes a request, at the version set on it, without waiting for the reply.
func (c *Conn) Send(request kmsg.Request) error {
	c.out = formatter.AppendRequest(c.out[:0], request, 0)
	return c.SendEncoded(c.out)
}

// Encode returns a request's frame, for a caller that sends it many times.
func Encode(request kmsg.Request) []byte { return formatter.AppendRequest(nil, request, 0) }

// SendEncoded is Send for the result of Encode, into which it writes the correlation id.
func (c *Conn) SendEncoded(frame []byte) error {
	if c.socket == nil {
		if err := c.dial(); err != nil {
			return err
		}
	}
	binary.BigEndian.PutUint32(frame[8:], uint32(c.sent))
	c.sent++
	_ = c.socket.SetDeadline(time.Now().Add(c.timeout)) // a failure shows in the write, which may read for TLS
	_, err := c.socket.Write(frame)
	if err != nil {
		c.Close()
	}
	return err
}

// Receive reads the reply to the oldest unanswered request, which the caller
// passes again. The reply's byte slices are valid until the next Receive.
func (c *Conn) Receive(request kmsg.Request) (kmsg.Response, error) {
	if c.socket == nil {
		return nil, net.ErrClosed
	}
	response := request.ResponseKind()
	if err := c.read(response); err != nil {
		c.Close()
		return nil, err
	}
	return response, nil
}

func (c *Conn) read(response kmsg.Response) error {
	_ = c.socket.SetReadDeadline(time.Now().Add(c.timeout)) // a failure shows in the read
	var header [8]byte
	if _, err := io.ReadFull(c.replies, header[:]); err != nil {
		return err
	}
	size, id := int(binary.BigEndian.Uint32(header[:]))-4, int32(binary.BigEndian.Uint32(header[4:]))
	if id != c.received || size < 1 || size > maxReplyBytes {
		return fmt.Errorf("%s sent reply %d of %d bytes when %d was due", c.addr, id, size, c.received)
	}
	c.received++
	if cap(c.in) < size {
		c.in = make([]byte, size)
	}
	body := c.in[:size]
	if _, err := io.ReadFull(c.replies, body); err != nil {
		return err
	}
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:] // no tagged field is defined for the header
	}
	return response.ReadFrom(body)
}

// Do is Send, then Receive.
func (c *Conn) Do(request kmsg.Request) (kmsg.Response, error) {
	if err := c.Send(request); err != nil {
		return nil, err
	}
	return c.Receive(request)
}

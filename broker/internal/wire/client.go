package wire

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/security"
)

// maxResponseBytes is far above any real reply; it stops us from believing a
// length that came from something that is not a broker.
const maxResponseBytes = 1 << 30

// Client is one connection to another broker. It dials when first used and again
// after any error. Requests take turns; every method is safe for concurrent use.
type Client struct {
	// receiving is set from the first bytes of a reply until it has been used.
	receiving atomic.Bool

	address     string
	clientID    string
	timeout     time.Duration
	credentials Credentials
	negotiates  bool

	roundTripMu   sync.Mutex                // held for a whole round trip; guards the next six
	stream        net.Conn                  // conn, or TLS over it; nil until it is secured
	renewAt       time.Time                 // when a login is about to run out; zero for never
	served        *kmsg.ApiVersionsResponse // nil until the peer has been asked
	reader        *bufio.Reader
	request       []byte
	correlationID int32

	mu       sync.Mutex
	conn     net.Conn
	awaiting bool // a request is out and no byte of its reply has come
	closed   bool
}

// NewClient returns a client whose dials and round trips each take at most timeout.
func NewClient(address, clientID string, timeout time.Duration) *Client {
	return &Client{address: address, clientID: clientID, timeout: timeout}
}

// Request sends request in the version set on it and returns the reply.
func (c *Client) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	response := request.ResponseKind()
	err := c.roundTrip(ctx, request, func(frame []byte) error {
		return decodeResponse(slices.Clone(frame), request, response)
	})
	if err != nil {
		return nil, err
	}
	return response, nil
}

// Fetch is Request without the copy: the records are valid only during use.
func (c *Client) Fetch(ctx context.Context, request *kmsg.FetchRequest, use func(*kmsg.FetchResponse)) error {
	return c.roundTrip(ctx, request, func(frame []byte) error {
		var response kmsg.FetchResponse
		if err := decodeResponse(frame, request, &response); err != nil {
			return err
		}
		use(&response)
		return nil
	})
}

// CancelInFlight fails the request in flight, unless its reply has begun to arrive. A follower uses it to cut
// a long poll short.
func (c *Client) CancelInFlight() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.awaiting {
		c.disconnectLocked()
	}
}

// Close fails the request in flight and all later ones.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.disconnectLocked()
}

func (c *Client) disconnect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.disconnectLocked()
}

func (c *Client) disconnectLocked() {
	if c.conn != nil {
		_ = c.conn.Close()
	}
	c.conn, c.awaiting = nil, false
}

func (c *Client) roundTrip(ctx context.Context, request kmsg.Request, use func(frame []byte) error) error {
	return c.withConnection(ctx, kmsg.Key(request.Key()), func() error {
		if c.negotiates {
			if err := c.lowerVersion(request); err != nil {
				return err
			}
		}
		return c.exchange(request, use)
	})
}

// withConnection runs talk on a secured connection, and drops that if talk breaks it.
func (c *Client) withConnection(ctx context.Context, key kmsg.Key, talk func() error) error {
	c.roundTripMu.Lock()
	defer c.roundTripMu.Unlock()
	if !c.renewAt.IsZero() && time.Now().After(c.renewAt) {
		c.disconnect() // between requests, a new connection is as good as a new login
	}
	conn, err := c.connect(ctx)
	if err == nil {
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		var how security.Client // stays zero, and so reports nothing, unless the connection is new
		if c.stream == nil {
			if c.credentials != nil {
				how = c.credentials()
			}
			err = c.secure(ctx, conn, how)
		}
		if err == nil {
			err = talk()
		}
		c.reportLogin(how.Trouble, err)
		if !stop() || err != nil && !errors.Is(err, ErrNotServed) {
			c.disconnect()
		}
	}
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	return fmt.Errorf("%s to %s: %w", key.Name(), c.address, err)
}

func (c *Client) connect(ctx context.Context) (net.Conn, error) {
	c.mu.Lock()
	conn, closed := c.conn, c.closed
	c.mu.Unlock()
	if closed {
		return nil, net.ErrClosed
	}
	if conn != nil {
		return conn, nil
	}
	dialer := net.Dialer{Timeout: c.timeout}
	conn, err := dialer.DialContext(ctx, "tcp", c.address)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn, c.stream, c.served, c.renewAt = conn, nil, nil, time.Time{}
	if c.closed {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (c *Client) exchange(request kmsg.Request, use func(frame []byte) error) (err error) {
	c.correlationID++
	if c.request, err = AppendRequest(c.request[:0], c.correlationID, c.clientID, request); err != nil {
		return err
	}
	if err := c.stream.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return err
	}
	c.setAwaiting(true)
	if _, err := c.stream.Write(c.request); err != nil {
		return err
	}
	head, err := c.reader.Peek(SizeBytes + 4)
	c.setAwaiting(false)
	if err != nil {
		return err
	}
	size := int(int32(binary.BigEndian.Uint32(head)))
	if size < 4 || size > maxResponseBytes || int32(binary.BigEndian.Uint32(head[SizeBytes:])) != c.correlationID {
		return fmt.Errorf("the reply starts with % x, which is no answer to our request", head)
	}
	c.receiving.Store(true)
	defer c.receiving.Store(false)
	buffer := Borrow(SizeBytes + size)
	defer buffer.Return()
	frame := buffer.Bytes[:SizeBytes+size]
	if _, err := io.ReadFull(c.reader, frame); err != nil {
		return err
	}
	return use(frame[len(head):])
}

func (c *Client) setAwaiting(awaiting bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.awaiting = awaiting
}

// decodeResponse parses what follows the correlation id.
func decodeResponse(frame []byte, request kmsg.Request, response kmsg.Response) error {
	response.SetVersion(request.GetVersion())
	r := kbin.Reader{Src: frame}
	if hasResponseTags(response) {
		skipTags(&r)
	}
	if err := r.Complete(); err != nil {
		return err
	}
	return response.ReadFrom(r.Src)
}

package server

import (
	"context"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Anonymous is the principal of a client that was not asked to authenticate.
const Anonymous = "User:ANONYMOUS"

// Route says how one API is served.
type Route struct {
	Key                    kmsg.Key
	MinVersion, MaxVersion int16
	// MaxBytes bounds the frame below socket.request.max.bytes; 0 adds no bound.
	MaxBytes int
	// Pipelined requests are served while earlier replies are still pending, so
	// Serve must not block for long. Any other waits for those replies first.
	Pipelined bool
	// ZeroCopy is set if Serve keeps no reference into the request, so that the frame need not be copied.
	ZeroCopy bool
	// UsesControllerMemoryBudget says that a request can describe a whole cluster. It has a memory budget apart from clients'.
	UsesControllerMemoryBudget bool
	Serve                      func(context.Context, *Call) Reply
	// FromBroker, if set, tells a follower's request from a client's.
	FromBroker func(kmsg.Request) bool
	// Unsupported, if set, answers versions out of range; otherwise they end the connection.
	Unsupported func() kmsg.Response
}

// Call is one request with what is known of its connection. It is valid until Serve returns.
type Call struct {
	Request  kmsg.Request
	ClientID string
	// Listener names the listener that accepted the connection.
	Listener string
	// Connection numbers the server's connections in the order they were accepted.
	Connection uint64
	// Accepted is when that was.
	Accepted time.Time
	// Host is the client's IP address.
	Host string
	// Bytes is the size of the request's frame.
	Bytes int
	// Principal is who the client has proved to be, such as "User:alice", or Anonymous.
	Principal string
	// ByToken is set if the proof was a delegation token.
	ByToken bool
	// ConnState is kept from one call to the next on a connection, for handlers' use.
	ConnState any
}

// Reply is the outcome of a call. The zero Reply sends nothing.
type Reply struct {
	Response kmsg.Response
	// Records holds those of each partition of a Fetch response, in order; nil for none.
	Records []Records
	// Pending, if set, yields the response later.
	Pending Pending
	// Disconnect, if set, closes the connection after the earlier replies. It is the reason to log.
	Disconnect error
	// Throttle is how long the connection is muted after this call, whether or not it has a response (KIP-219).
	Throttle time.Duration
}

// Pending is a response that has to wait for something.
type Pending interface {
	// Ready reports whether Wait would return at once. It may err towards false.
	Ready() bool
	// Wait returns the response, promptly once ctx ends.
	Wait(ctx context.Context) kmsg.Response
}

// Records are bytes of a log, read only when they are sent. The server releases them.
type Records interface {
	Len() int
	ReadInto(dst []byte) error
	Release()
}

// fileRecords can go from their file to a socket without a copy.
type fileRecords interface {
	SendTo(conn syscall.RawConn) error
}

// InMemory are records that have been read already.
type InMemory []byte

// Len returns their size.
func (m InMemory) Len() int { return len(m) }

// ReadInto copies them.
func (m InMemory) ReadInto(dst []byte) error {
	copy(dst, m)
	return nil
}

// Release does nothing.
func (InMemory) Release() {}

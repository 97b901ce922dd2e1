package membership

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"time"
)

const dialTimeout = 2 * time.Second

// Reachability is the outcome of a TCP connection to a broker.
type Reachability int8

// Only a refusal suggests that the process has gone.
const (
	// Unknown is a timeout, no route or no such name.
	Unknown Reachability = iota
	Accepted
	ConnectionRefused
)

// ConnectCheck connects to an address and sends nothing. If that is accepted, it
// returns a function that holds the connection until the peer closes it or its context ends.
type ConnectCheck func(ctx context.Context, address string) (waitForClose func(context.Context), _ Reachability)

// ConnectTCP is the ConnectCheck of a real broker.
func ConnectTCP(ctx context.Context, address string) (waitForClose func(context.Context), _ Reachability) {
	if address == "" {
		return nil, Unknown
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ConnectionRefused
	} else if err != nil {
		return nil, Unknown
	}
	return func(ctx context.Context) {
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
	}, Accepted
}

// once connects and hangs up.
func (p ConnectCheck) once(ctx context.Context, address string) Reachability {
	waitForClose, result := p(ctx, address)
	if result == Accepted {
		ended, cancel := context.WithCancel(ctx)
		cancel()
		waitForClose(ended)
	}
	return result
}

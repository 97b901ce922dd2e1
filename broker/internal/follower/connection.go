package follower

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/wire"
)

// Connection is a fetcher's connection to its leader, whose address can change.
type Connection interface {
	// FetchVersion returns the newest Fetch that the leader serves.
	FetchVersion(ctx context.Context, address string) (int16, error)
	// Request lowers the request's version if the leader is too old for it.
	Request(ctx context.Context, address string, request kmsg.Request) (kmsg.Response, error)
	// Fetch calls use with the response, whose records are valid only during that call.
	Fetch(ctx context.Context, address string, request *kmsg.FetchRequest, use func(*kmsg.FetchResponse)) error
	// CancelInFlight fails the request in flight, unless its response has begun to arrive.
	CancelInFlight()
	// Receiving reports whether a response has begun to arrive, and is not dealt with yet.
	Receiving() bool
	Close()
}

// OverTCP is the Connection of a real broker.
type OverTCP struct{ *wire.Route }

// FetchVersion implements Connection.
func (c OverTCP) FetchVersion(ctx context.Context, address string) (int16, error) {
	return c.To(address).MaxVersion(ctx, kmsg.Fetch)
}

// Request implements Connection.
func (c OverTCP) Request(ctx context.Context, address string, request kmsg.Request) (kmsg.Response, error) {
	return c.To(address).Request(ctx, request)
}

// Fetch implements Connection.
func (c OverTCP) Fetch(ctx context.Context, address string, request *kmsg.FetchRequest, use func(*kmsg.FetchResponse)) error {
	return c.To(address).Fetch(ctx, request, use)
}

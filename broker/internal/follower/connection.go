package follower

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/wire"
)

// Connection is a fetcher's connection to its leader, whose address can change.
type Connection interface {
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

// Request implements Connection.
func (state OverTCP) Request(ctx context.Context, address string, request kmsg.Request) (kmsg.Response, error) {
	return state.To(address).Request(ctx, request)
}

// Fetch implements Connection.
func (state OverTCP) Fetch(ctx context.Context, address string, request *kmsg.FetchRequest, use func(*kmsg.FetchResponse)) error {
	return state.To(address).Fetch(ctx, request, use)
}

package txn

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/wire"
)

const (
	// peerTimeout is above the 30 s for which a Java broker waits for markers to replicate.
	peerTimeout = 35 * time.Second
	// maxPeerConnections bounds the requests in flight to one broker. A connection serves one at a time,
	// and adding a partition waits for replication, so on a single one all producers would take turns.
	maxPeerConnections = 16
)

// peers holds connections to the other brokers, and opens one only when all are in use.
type peers struct {
	metadata           *metadata.Cache
	listener, clientID string
	credentials        wire.Credentials

	mu    sync.Mutex
	pools map[int32]*pool
}

// pool is the connections to one broker.
type pool struct {
	inUse chan struct{}
	idle  []*wire.Route // guarded by peers.mu
}

func newPeers(options Options, purpose string) *peers {
	return &peers{
		metadata: options.Metadata, listener: options.Listener, pools: map[int32]*pool{},
		clientID: fmt.Sprintf("broker-%d-%s", options.BrokerID, purpose), credentials: options.Credentials,
	}
}

// request gives up when the broker leaves the cluster, since a frozen one would never answer.
func (p *peers) request(ctx context.Context, broker int32, request kmsg.Request) (kmsg.Response, error) {
	endpoint, ok := p.metadata.Image().Endpoint(broker, p.listener)
	if !ok {
		return nil, kerr.BrokerNotAvailable
	}
	ctx, cancel := p.metadata.Until(ctx, func(image *metadata.Image) bool { return image.Broker(broker) == nil })
	defer cancel()
	from := p.pool(broker)
	select {
	case from.inUse <- struct{}{}:
		defer func() { <-from.inUse }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	route := p.take(from)
	response, err := route.To(endpoint.Address()).Request(ctx, request)

	p.mu.Lock()
	defer p.mu.Unlock()
	from.idle = append(from.idle, route)
	if err != nil && !errors.Is(err, wire.ErrNotServed) {
		from.closeIdle() // if the broker has restarted, each of them would fail a request
	}
	return response, err
}

func (p *peers) pool(broker int32) *pool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pools[broker] == nil {
		p.pools[broker] = &pool{inUse: make(chan struct{}, maxPeerConnections)}
	}
	return p.pools[broker]
}

// take returns the connection that was used last, which is the least likely to have been closed as idle.
func (p *peers) take(from *pool) *wire.Route {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(from.idle) - 1
	if last < 0 {
		return &wire.Route{ClientID: p.clientID, Timeout: peerTimeout, Credentials: p.credentials}
	}
	route := from.idle[last]
	from.idle = from.idle[:last]
	return route
}

func (p *pool) closeIdle() {
	for _, route := range p.idle {
		route.Close()
	}
	p.idle = nil
}

// close is called when no request is in flight.
func (p *peers) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pool := range p.pools {
		pool.closeIdle()
	}
}

package txn

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/wire"
)

// peerTimeout is above the 30 s for which a Java broker waits for markers to replicate.
const peerTimeout = 35 * time.Second

// peers holds one connection to each broker.
type peers struct {
	metadata           *metadata.Cache
	listener, clientID string
	credentials        wire.Credentials

	mu     sync.Mutex
	routes map[int32]*wire.Route
}

func newPeers(options Options, purpose string) *peers {
	return &peers{
		metadata: options.Metadata, listener: options.Listener, routes: map[int32]*wire.Route{},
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
	return p.route(broker).To(endpoint.Address()).Request(ctx, request)
}

func (p *peers) route(broker int32) *wire.Route {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.routes[broker] == nil {
		p.routes[broker] = &wire.Route{ClientID: p.clientID, Timeout: peerTimeout, Credentials: p.credentials}
	}
	return p.routes[broker]
}

func (p *peers) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, route := range p.routes {
		route.Close()
	}
}

// Package tocontroller sends a broker's requests to the controller: ISR changes (AlterPartition,
// KIP-497), leader changes, blocks of producer ids (KIP-730) and controlled shutdown.
//
// Each kind of request has its own connection, so that one kind cannot delay another, and reconnects
// when the controller moves. Where that is a Java broker too old for the request, the znode is written
// directly, as its own brokers do. Every type is safe for concurrent use.
package tocontroller

import (
	"context"
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/coordinator/interbroker"
)

// retryBackoff is the pause before a failed request is sent again.
const retryBackoff = 50 * time.Millisecond

// ZooKeeper is the part of a coordinator.Client that is needed beside an old Kafka release.
type ZooKeeper interface {
	Protocol() interbroker.Protocol
	WriteISRs(context.Context, *kmsg.AlterPartitionRequest) (*kmsg.AlterPartitionResponse, error)
	ClaimProducerIDs(ctx context.Context, broker int32) (start int64, count int32, err error)
}

// Config identifies this broker and says how to reach the controller.
type Config struct {
	BrokerID    int32
	BrokerEpoch func() int64
	Metadata    *metadata.Cache
	ZooKeeper   ZooKeeper
	// Listener is the inter-broker listener's name.
	Listener    string
	Credentials wire.Credentials
	Timeout     time.Duration
	Logger      zerolog.Logger
}

// channel is a connection to whichever broker is the controller.
type channel struct {
	Config
	route *wire.Route
}

func newChannel(config Config, purpose string) channel {
	return channel{config, &wire.Route{ClientID: fmt.Sprintf("broker-%d-%s", config.BrokerID, purpose), Timeout: config.Timeout, Credentials: config.Credentials}}
}

// Close drops the connection.
func (l *channel) Close() { l.route.Close() }

// request waits until a controller is known and sends it the request once. It gives up as soon as the
// controller's address changes, because a frozen controller would never respond.
func (l *channel) request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	image, err := l.Metadata.Await(ctx, func(image *metadata.Image) bool { return l.address(image) != "" })
	if err != nil {
		return nil, fmt.Errorf("no controller is known: %w", err)
	}
	address := l.address(image)
	ctx, cancel := l.Metadata.Until(ctx, func(image *metadata.Image) bool { return l.address(image) != address })
	defer cancel()
	return l.route.To(address).Request(ctx, request)
}

func (l *channel) address(image *metadata.Image) string {
	if endpoint, ok := image.Endpoint(image.Controller, l.Listener); ok {
		return endpoint.Address()
	}
	return ""
}

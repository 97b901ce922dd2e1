// Package tocontroller owns what a broker asks of the controller: ISR changes,
// blocks of producer ids, and leave to shut down.
//
// Each kind of request has a connection of its own and follows the controller as it
// moves. Every type is safe for concurrent use.
package tocontroller

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/wire"
)

// retryBackoff paces requests that the controller could not take.
const retryBackoff = 50 * time.Millisecond

// Config says who is asking and how the controller is found.
type Config struct {
	BrokerID    int32
	BrokerEpoch func() int64
	Metadata    *metadata.Cache
	// Listener is the inter-broker listener's name.
	Listener string
	Timeout  time.Duration
	Logger   zerolog.Logger
}

// link is a connection to whichever broker is the controller.
type link struct {
	Config
	purpose string

	mu     sync.Mutex
	client *wire.Client
}

// request waits until a controller is known and asks it once. It gives up as soon
// as another takes over, because a frozen controller would never answer.
func (l *link) request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	image, err := l.Metadata.Await(ctx, func(image *metadata.Image) bool { return l.address(image) != "" })
	if err != nil {
		return nil, fmt.Errorf("no controller is known: %w", err)
	}
	address := l.address(image)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = l.Metadata.Await(ctx, func(image *metadata.Image) bool { return l.address(image) != address })
		cancel()
	}()
	return l.clientFor(address).Request(ctx, request)
}

func (l *link) address(image *metadata.Image) string {
	if endpoint, ok := image.Endpoint(image.Controller, l.Listener); ok {
		return endpoint.Address()
	}
	return ""
}

func (l *link) clientFor(address string) *wire.Client {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client == nil || l.client.Address() != address {
		if l.client != nil {
			l.client.Close()
		}
		l.client = wire.NewClient(address, fmt.Sprintf("broker-%d-%s", l.BrokerID, l.purpose), l.Timeout)
	}
	return l.client
}

// Close drops the connection.
func (l *link) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client != nil {
		l.client.Close()
	}
}

// pause reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

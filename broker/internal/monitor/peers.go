package monitor

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
)

// Timeout bounds one round of requests to other brokers. Two in a row fit Prometheus's default scrape
// timeout.
const Timeout = 4 * time.Second

// Peer is a connection to another broker, safe for concurrent use.
type Peer interface {
	Request(context.Context, kmsg.Request) (kmsg.Response, error)
	Close()
}

// peers holds one connection for each live broker that has been asked something.
type peers struct {
	mu        sync.Mutex
	byAddress map[string]Peer
	closed    bool
}

func (m *Monitor) peer(broker int32) (Peer, error) {
	image := m.Metadata.Image()
	endpoint, live := image.Endpoint(broker, m.Listener)
	m.peers.mu.Lock()
	defer m.peers.mu.Unlock()
	if !live || m.peers.closed {
		return nil, errors.New("it is not live")
	}
	if peer := m.peers.byAddress[endpoint.Address()]; peer != nil {
		return peer, nil
	}
	kept := map[string]Peer{endpoint.Address(): m.Dial(endpoint.Address())}
	for _, b := range image.Brokers {
		address := b.Endpoints[m.Listener].Address()
		if peer := m.peers.byAddress[address]; peer != nil {
			kept[address] = peer
			delete(m.peers.byAddress, address)
		}
	}
	m.peers.closeAll()
	m.peers.byAddress = kept
	return kept[endpoint.Address()], nil
}

func (p *peers) closeAll() {
	for _, peer := range p.byAddress {
		peer.Close()
	}
}

// Close ends the connections to other brokers.
func (m *Monitor) Close() {
	m.peers.mu.Lock()
	defer m.peers.mu.Unlock()
	m.peers.closed = true
	m.peers.closeAll()
}

// send sends a request to a broker, which may be this one if the request is about groups.
func send[R kmsg.Response](ctx context.Context, m *Monitor, broker int32, request kmsg.Request) (none R, err error) {
	if broker == m.BrokerID {
		return m.requestLocally(ctx, request).(R), nil
	}
	peer, err := m.peer(broker)
	if err != nil {
		return none, err
	}
	response, err := peer.Request(ctx, request)
	if err != nil {
		return none, err
	}
	return response.(R), nil
}

// fromEach asks the brokers at the same time. It returns the answers that came, even
// partial ones, and an error that names the brokers that failed.
func fromEach[T any](ctx context.Context, brokers []int32, get func(ctx context.Context, broker int32) (T, error)) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	answers, failures := make([]T, len(brokers)), make([]error, len(brokers))
	var asking sync.WaitGroup
	for i, broker := range brokers {
		asking.Go(func() {
			var err error
			if answers[i], err = get(ctx, broker); err != nil {
				failures[i] = fmt.Errorf("broker %d: %w", broker, err)
			}
		})
	}
	asking.Wait()
	return answers, errors.Join(failures...)
}

// LiveBrokers returns the ids of the image's brokers.
func LiveBrokers(image *metadata.Image) []int32 {
	ids := make([]int32, len(image.Brokers))
	for i, b := range image.Brokers {
		ids[i] = b.ID
	}
	return ids
}

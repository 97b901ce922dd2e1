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

func (m *Monitor) peer(among *peers, broker int32) (Peer, error) {
	image := m.Metadata.Image()
	endpoint, live := image.Endpoint(broker, m.Listener)
	among.mu.Lock()
	defer among.mu.Unlock()
	if !live || among.closed {
		return nil, errors.New("it is not live")
	}
	if peer := among.byAddress[endpoint.Address()]; peer != nil {
		return peer, nil
	}
	kept := map[string]Peer{endpoint.Address(): m.Dial(endpoint.Address())}
	for _, b := range image.Brokers {
		address := b.Endpoints[m.Listener].Address()
		if peer := among.byAddress[address]; peer != nil {
			kept[address] = peer
			delete(among.byAddress, address)
		}
	}
	among.closeAll()
	among.byAddress = kept
	return kept[endpoint.Address()], nil
}

func (p *peers) closeAll() {
	for _, peer := range p.byAddress {
		peer.Close()
	}
}

// Close ends the connections to other brokers.
func (m *Monitor) Close() {
	for _, p := range []*peers{&m.peers, &m.queries} {
		p.mu.Lock()
		p.closed = true
		p.closeAll()
		p.mu.Unlock()
	}
}

// Broker is for the queries of package cluster. They go over the network even to this broker, so that all
// brokers answer as they answer the commands.
func (m *Monitor) Broker(id int32) kmsg.Requestor { return requestor{m, id} }

type requestor struct {
	monitor *Monitor
	broker  int32
}

func (r requestor) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	peer, err := r.monitor.peer(&r.monitor.queries, r.broker)
	if err != nil {
		return nil, err
	}
	request.SetVersion(request.MaxVersion()) // which the peer lowers
	return peer.Request(ctx, request)
}

// send sends a request to a broker, which may be this one if the request is about groups.
func send[R kmsg.Response](ctx context.Context, m *Monitor, broker int32, request kmsg.Request) (none R, err error) {
	if broker == m.BrokerID {
		return m.requestLocally(ctx, request).(R), nil
	}
	peer, err := m.peer(&m.peers, broker)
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

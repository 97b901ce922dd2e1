package survey

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
)

// Patience bounds one question to one broker. Two in a row fit Prometheus's default timeout.
const Patience = 4 * time.Second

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

func (s *Survey) peer(broker int32) (Peer, error) {
	image := s.Metadata.Image()
	endpoint, live := image.Endpoint(broker, s.Listener)
	s.peers.mu.Lock()
	defer s.peers.mu.Unlock()
	if !live || s.peers.closed {
		return nil, errors.New("it is not live")
	}
	if peer := s.peers.byAddress[endpoint.Address()]; peer != nil {
		return peer, nil
	}
	kept := map[string]Peer{endpoint.Address(): s.Dial(endpoint.Address())}
	for _, b := range image.Brokers {
		address := b.Endpoints[s.Listener].Address()
		if peer := s.peers.byAddress[address]; peer != nil {
			kept[address] = peer
			delete(s.peers.byAddress, address)
		}
	}
	s.peers.closeAll()
	s.peers.byAddress = kept
	return kept[endpoint.Address()], nil
}

func (p *peers) closeAll() {
	for _, peer := range p.byAddress {
		peer.Close()
	}
}

// Close ends the connections to other brokers.
func (s *Survey) Close() {
	s.peers.mu.Lock()
	defer s.peers.mu.Unlock()
	s.peers.closed = true
	s.peers.closeAll()
}

// ask sends a request to a broker, which may be this one if the request is about groups.
func ask[R kmsg.Response](ctx context.Context, s *Survey, broker int32, request kmsg.Request) (none R, err error) {
	if broker == s.BrokerID {
		return s.answerHere(ctx, request).(R), nil
	}
	peer, err := s.peer(broker)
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
	ctx, cancel := context.WithTimeout(ctx, Patience)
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

package controller

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/pause"
	"github.com/klamm/klamm/coordinator/rewind"
)

const (
	// maxBacklog is how many steps' messages may wait for one broker before they are replaced by the whole state.
	maxBacklog     = 1024
	requestTimeout = 30 * time.Second
)

// post keeps an outbox for each registered broker.
type post struct {
	dial                   func(znode.Endpoint) Peer
	listener, controlPlane string
	events                 chan<- event
	logger                 zerolog.Logger
	outboxes               map[int32]*outbox
	couriers               sync.WaitGroup
}

// outbox delivers to one registration of one broker, in order.
type outbox struct {
	broker   plan.Broker
	endpoint znode.Endpoint
	queue    chan parcel
	close    context.CancelFunc
}

// parcel is one step's messages for one broker.
type parcel struct {
	messages []plan.Message
	done     chan struct{}
}

// send never blocks. It returns channels that are closed as the parcels are delivered or dropped.
func (p *post) send(ctx context.Context, planner *plan.Planner, messages []plan.Message, history rewind.History) []<-chan struct{} {
	planner.Stamp(messages, history)
	for id, o := range p.outboxes {
		b, _ := planner.Broker(id)
		if b.Epoch != o.broker.Epoch || p.endpointOf(b) != o.endpoint {
			p.drop(id)
		}
	}
	var delivered []<-chan struct{}
	for len(messages) > 0 {
		id := messages[0].Broker
		end := slices.IndexFunc(messages, func(m plan.Message) bool { return m.Broker != id })
		if end < 0 {
			end = len(messages)
		}
		next := parcel{messages: messages[:end], done: make(chan struct{})}
		messages = messages[end:]
		select {
		case p.outbox(ctx, planner, id).queue <- next:
		default:
			p.logger.Warn().Int32("to", id).Msg("a broker is far behind the controller's messages; it will be sent the whole state instead")
			p.drop(id)
			next.messages = planner.Resend(time.Now(), id)
			planner.Stamp(next.messages, history)
			p.outbox(ctx, planner, id).queue <- next
		}
		delivered = append(delivered, next.done)
	}
	return delivered
}

func (p *post) outbox(ctx context.Context, planner *plan.Planner, id int32) *outbox {
	if o := p.outboxes[id]; o != nil {
		return o
	}
	o := &outbox{queue: make(chan parcel, maxBacklog)}
	o.broker, _ = planner.Broker(id)
	o.endpoint = p.endpointOf(o.broker)
	ctx, o.close = context.WithCancel(ctx)
	p.outboxes[id] = o
	p.couriers.Go(func() {
		c := courier{peer: p.dial(o.endpoint), klamm: o.broker.Klamm, events: p.events}
		c.logger = p.logger.With().Int32("to", id).Str("address", o.endpoint.Address()).Logger()
		defer c.peer.Close()
		for next := range o.queue {
			for _, m := range next.messages {
				c.deliver(ctx, m)
			}
			close(next.done)
		}
	})
	return o
}

func (p *post) endpointOf(b plan.Broker) znode.Endpoint {
	endpoint, ok := b.Endpoint(p.controlPlane)
	if !ok {
		endpoint, _ = b.Endpoint(p.listener)
	}
	return endpoint
}

func (p *post) drop(id int32) {
	p.outboxes[id].close()
	close(p.outboxes[id].queue)
	delete(p.outboxes, id)
}

func (p *post) close() {
	for id := range p.outboxes {
		p.drop(id)
	}
	p.couriers.Wait()
}

// courier is an outbox's goroutine.
type courier struct {
	peer   Peer
	klamm  bool
	events chan<- event
	logger zerolog.Logger
}

func (c courier) deliver(ctx context.Context, m plan.Message) {
	var answer func(*plan.Planner, time.Time) plan.Effects
	if m.Request == nil {
		ends := c.probe(ctx, m.Probes)
		answer = func(p *plan.Planner, now time.Time) plan.Effects { return p.OnLogEnds(now, m, ends) }
	} else {
		response := c.request(ctx, m.Request)
		if err := kerr.ErrorForCode(errorCode(response)); err != nil {
			c.logger.Warn().Err(err).Msgf("a broker refused the controller's %s", kmsg.NameForKey(m.Request.Key()))
		}
		answer = func(p *plan.Planner, now time.Time) plan.Effects { return p.OnResponse(now, m, response) }
	}
	if ctx.Err() != nil {
		return
	}
	select {
	case c.events <- event{decide: func(_ context.Context, p *plan.Planner, now time.Time) (plan.Effects, error) {
		return answer(p, now), nil
	}}:
	case <-ctx.Done():
	}
}

// request tries until it has a response, or returns nil when ctx ends.
func (c courier) request(ctx context.Context, request kmsg.Request) kmsg.Response {
	backoff := session.Backoff{Limit: 250 * time.Millisecond}
	for attempt := 0; ctx.Err() == nil; attempt++ {
		bounded, cancel := context.WithTimeout(ctx, requestTimeout)
		response, err := c.peer.Request(bounded, request)
		cancel()
		if err == nil && errorCode(response) == kerr.ClusterAuthorizationFailed.Code {
			err = kerr.ClusterAuthorizationFailed // the broker must still hear of this once its ACLs are mended
		}
		if err == nil {
			return response
		}
		if attempt%256 == 0 && ctx.Err() == nil {
			c.logger.Warn().Err(err).Msg("the controller cannot reach a broker, and keeps trying")
		}
		pause.For(ctx, backoff.Next())
	}
	return nil
}

func errorCode(response kmsg.Response) int16 {
	switch response := response.(type) {
	case *kmsg.LeaderAndISRResponse:
		return response.ErrorCode
	case *kmsg.UpdateMetadataResponse:
		return response.ErrorCode
	case *kmsg.StopReplicaResponse:
		return response.ErrorCode
	default:
		return 0
	}
}

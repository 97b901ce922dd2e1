package controller

import (
	"context"
	"slices"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/sched"
)

// maxBacklog is how many steps' messages may wait for one broker before they are replaced by the whole state.
const maxBacklog = 1024

// channelManager keeps a channel to each registered broker, as Kafka's ControllerChannelManager does.
type channelManager struct {
	dial                   func(znode.Endpoint) Peer
	listener, controlPlane string
	protocol               interbroker.Protocol
	events                 *sched.Queue[event]
	logger                 zerolog.Logger
	channels               map[int32]*brokerChannel
	senders                sched.Group
}

// brokerChannel delivers to one registration of one broker, in order.
type brokerChannel struct {
	broker   plan.Broker
	endpoint znode.Endpoint
	queue    *sched.Queue[requestBatch]
	close    context.CancelFunc
}

// requestBatch is one step's messages for one broker.
type requestBatch struct {
	messages []plan.Message
	done     chan struct{}
}

// send never blocks. It returns channels that are closed as the batches are delivered or dropped.
func (m *channelManager) send(ctx context.Context, planner *plan.Planner, messages []plan.Message, history rewind.History) []<-chan struct{} {
	planner.Stamp(messages, history)
	for id, channel := range m.channels {
		b, _ := planner.Broker(id)
		if b.Epoch != channel.broker.Epoch || m.endpointOf(b) != channel.endpoint {
			m.drop(id)
		}
	}
	var delivered []<-chan struct{}
	for len(messages) > 0 {
		id := messages[0].Broker
		end := slices.IndexFunc(messages, func(message plan.Message) bool { return message.Broker != id })
		if end < 0 {
			end = len(messages)
		}
		batch := requestBatch{messages: messages[:end], done: make(chan struct{})}
		messages = messages[end:]
		if !m.channelTo(ctx, planner, id).queue.TrySend(batch) {
			m.logger.Warn().Int32("to", id).Msg("a broker is far behind the controller's messages; it will be sent the whole state instead")
			m.drop(id)
			batch.messages = planner.Resend(sched.Now(ctx), id)
			planner.Stamp(batch.messages, history)
			m.channelTo(ctx, planner, id).queue.TrySend(batch) // a new queue has room
		}
		delivered = append(delivered, batch.done)
	}
	return delivered
}

func (m *channelManager) channelTo(ctx context.Context, planner *plan.Planner, id int32) *brokerChannel {
	if channel := m.channels[id]; channel != nil {
		return channel
	}
	channel := &brokerChannel{queue: sched.NewQueue[requestBatch](maxBacklog)}
	channel.broker, _ = planner.Broker(id)
	channel.endpoint = m.endpointOf(channel.broker)
	ctx, channel.close = context.WithCancel(ctx)
	m.channels[id] = channel
	m.senders.Go(ctx, func() {
		logger := m.logger.With().Int32("to", id).Str("address", channel.endpoint.Address()).Logger()
		sender{peer: m.dial(channel.endpoint), klamm: channel.broker.Klamm, protocol: m.protocol, events: m.events, logger: logger}.run(ctx, channel.queue)
	})
	return channel
}

func (m *channelManager) endpointOf(b plan.Broker) znode.Endpoint {
	endpoint, ok := b.Endpoint(m.controlPlane)
	if !ok {
		endpoint, _ = b.Endpoint(m.listener)
	}
	return endpoint
}

func (m *channelManager) drop(id int32) {
	m.channels[id].close()
	delete(m.channels, id)
}

func (m *channelManager) close(ctx context.Context) {
	for id := range m.channels {
		m.drop(id)
	}
	m.senders.Wait(ctx)
}

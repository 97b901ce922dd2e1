package controller

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/sched"
)

// slowPeer answers only as fast as the test takes its requests.
type slowPeer chan kmsg.Request

func (slowPeer) Close() {}

func (p slowPeer) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	select {
	case p <- request:
		return request.ResponseKind(), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestBacklogIsReplacedByTheWholeState(t *testing.T) {
	peers := make(chan slowPeer, 2)
	p := &channelManager{channels: map[int32]*brokerChannel{}, events: sched.NewQueue[event](2), dial: func(znode.Endpoint) Peer {
		peer := make(slowPeer)
		peers <- peer
		return peer
	}}
	defer p.close(t.Context())
	planner := plan.New(plan.Config{}, time.Now())
	p.send(t.Context(), planner, planner.Observe(time.Now(), plan.Observation{BrokersRead: true, Brokers: []plan.Broker{{ID: 1}}}).Messages, rewind.History{})
	<-peers

	topics := 0
	for first := p.channels[1]; p.channels[1] == first; topics++ {
		if topics > maxBacklog {
			t.Fatalf("%d steps are queued", topics)
		}
		topic := plan.Topic{Name: fmt.Sprint(topics)}
		topic.ID, topic.Partitions = [16]byte{byte(topics), byte(topics >> 8)}, []znode.Assignment{{Replicas: []int32{1}}}
		p.send(t.Context(), planner, planner.Observe(time.Now(), plan.Observation{Topics: []plan.Topic{topic}}).Messages, rewind.History{})
	}
	peer := <-peers
	metadata, leadership := (<-peer).(*kmsg.UpdateMetadataRequest), (<-peer).(*kmsg.LeaderAndISRRequest)
	if len(metadata.TopicStates) != topics || len(leadership.TopicStates) != topics {
		t.Fatalf("of %d topics the broker hears of %d and leads %d", topics, len(metadata.TopicStates), len(leadership.TopicStates))
	}
}

package tocontroller

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	pt "github.com/klamm/klamm/broker/internal/partition/partitiontest"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/leaderchange"
	"github.com/klamm/klamm/coordinator/rewind"
)

const self, brokerEpoch = 1, 100

// controller is a listener that hands each request to the test and sends back the test's response.
type controller struct {
	port      int32
	requests  chan kmsg.Request
	responses chan kmsg.Response
}

func newController(t *testing.T) *controller {
	return newControllerServing(t, map[kmsg.Key]int16{kmsg.AlterPartition: 3, kmsg.AllocateProducerIDs: 0, kmsg.ControlledShutdown: 3})
}

func newControllerServing(t *testing.T, versions map[kmsg.Key]int16) *controller {
	c := &controller{requests: make(chan kmsg.Request, 16), responses: make(chan kmsg.Response, 16)}
	unlimited := server.Quota{Open: server.Unlimited, Rate: server.Unlimited}
	s := server.New(server.Config{
		MaxRequestBytes: 1 << 20, BufferBytes: 1 << 20, Logger: zerolog.Nop(),
		Quotas: func(string, netip.Addr) (_, _, _ server.Quota) { return unlimited, unlimited, unlimited },
	})
	t.Cleanup(s.Close)
	port, err := s.Listen(server.Listener{Name: "PLAINTEXT", Host: "127.0.0.1"})
	pt.Must(t, err)
	c.port = int32(port)
	var served []kmsg.ApiVersionsResponseApiKey
	routes := []server.Route{{Key: kmsg.ApiVersions, Serve: func(context.Context, *server.Call) server.Reply {
		return server.Reply{Response: &kmsg.ApiVersionsResponse{ApiKeys: served}}
	}}}
	for key, version := range versions {
		routes = append(routes, server.Route{Key: key, MaxVersion: version, Serve: c.serve})
		served = append(served, kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MaxVersion: version})
	}
	s.Serve(routes)
	return c
}

func (c *controller) serve(ctx context.Context, call *server.Call) server.Reply {
	c.requests <- call.Request
	select {
	case response := <-c.responses:
		return server.Reply{Response: response}
	case <-ctx.Done():
		return server.Reply{}
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(30 * time.Second):
		t.Fatal("nothing arrived")
	}
	return value
}

// announce makes this controller broker 2, and names the leader of the one partition.
func (c *controller) announce(cache *metadata.Cache, leader int32, replicas ...int32) {
	endpoint := kmsg.UpdateMetadataRequestLiveBrokerEndpoint{Host: "127.0.0.1", Port: c.port, ListenerName: "PLAINTEXT"}
	cache.Update(&kmsg.UpdateMetadataRequest{
		Version: 8, ControllerID: 2,
		LiveBrokers: []kmsg.UpdateMetadataRequestLiveBroker{{ID: self}, {ID: 2, Endpoints: []kmsg.UpdateMetadataRequestLiveBrokerEndpoint{endpoint}}},
		TopicStates: []kmsg.UpdateMetadataRequestTopicState{{
			Topic: pt.Topic, PartitionStates: []kmsg.UpdateMetadataRequestTopicPartition{{Leader: leader, Replicas: replicas}},
		}},
	})
}

func (c *controller) config() Config {
	cache := metadata.NewCache()
	c.announce(cache, self, self, 2)
	return Config{BrokerID: self, BrokerEpoch: func() int64 { return brokerEpoch }, Metadata: cache, ZooKeeper: latestProtocol{}, Listener: "PLAINTEXT", Timeout: time.Minute, Logger: zerolog.Nop()}
}

// latestProtocol panics if a znode is written.
type latestProtocol struct{ ZooKeeper }

func (latestProtocol) Protocol() interbroker.Protocol { return interbroker.Latest }

type isrChanges chan struct{}

func (w isrChanges) Notify(change partition.Change) {
	if change == partition.ISRChanged {
		w <- struct{}{}
	}
}

// proposeExpansion has follower 2, in broker epoch 200, catch up with a leader, and submits the proposal.
func proposeExpansion(t *testing.T, config Config) (*partition.Partition, isrChanges) {
	p, changes := pt.NewBroker(t, self).Replica(0), make(isrChanges, 1)
	pt.Elect(t, self, 7, []int32{self}, p)
	p.Watch(changes)
	fetched, err := p.Fetch(partition.FetchParams{Replica: 2, BrokerEpoch: 200}, partition.FetchPosition{LeaderEpoch: 7, LastFetchedEpoch: partition.NoEpoch}, 1, true)
	pt.Must(t, err)
	fetched.Span.Release()
	sender := NewAlterPartitionSender(config, rewind.NewUnsavedDetector())
	var running sync.WaitGroup
	running.Go(func() { sender.Run(t.Context()) })
	t.Cleanup(running.Wait)
	sender.Submit(p)
	return p, changes
}

func expanded(code int16) *kmsg.AlterPartitionResponse {
	return &kmsg.AlterPartitionResponse{Topics: []kmsg.AlterPartitionResponseTopic{{
		TopidID: pt.TopicID, Partitions: []kmsg.AlterPartitionResponseTopicPartition{{ErrorCode: code, LeaderEpoch: 7, PartitionEpoch: 8, ISR: []int32{self, 2}}},
	}}}
}

func TestAProposalIsResentUntilItIsAnswered(t *testing.T) {
	c := newController(t)
	p, changes := proposeExpansion(t, c.config())
	for _, response := range []*kmsg.AlterPartitionResponse{{ErrorCode: kerr.NotController.Code}, {}, expanded(kerr.UnknownServerError.Code), expanded(0)} {
		request := receive(t, c.requests).(*kmsg.AlterPartitionRequest)
		change := request.Topics[0].Partitions[0]
		var epochs []int64
		for _, member := range change.NewEpochISR {
			epochs = append(epochs, member.BrokerEpoch)
		}
		if request.Topics[0].TopicID != pt.TopicID || change.LeaderEpoch != 7 || change.PartitionEpoch != 7 || !slices.Equal(epochs, []int64{brokerEpoch, 200}) {
			t.Fatalf("the request is %+v", request)
		}
		if len(p.ISR()) != 1 {
			t.Fatal("the ISR grew before the controller accepted")
		}
		c.responses <- response
	}
	receive(t, changes)
	if !slices.Equal(p.ISR(), []int32{self, 2}) || p.Proposal() != nil {
		t.Errorf("the ISR is %v, and the proposal %v", p.ISR(), p.Proposal())
	}
}

func TestAFrozenControllerIsLeftForItsSuccessor(t *testing.T) {
	frozen, successor := newController(t), newController(t)
	config := frozen.config()
	_, changes := proposeExpansion(t, config)
	receive(t, frozen.requests)
	successor.responses <- expanded(0)
	successor.announce(config.Metadata, self, self, 2)
	receive(t, changes)
}

func TestProducerIDsAreNeverRepeated(t *testing.T) {
	c := newController(t)
	ids := NewProducerIDs(c.config())
	defer ids.Close()
	c.responses <- &kmsg.AllocateProducerIDsResponse{ErrorCode: kerr.NotController.Code}
	for _, start := range []int64{10, 11, 50} { // the second block overlaps the first
		c.responses <- &kmsg.AllocateProducerIDsResponse{ProducerIDStart: start, ProducerIDLen: 2}
	}
	for _, want := range []int64{10, 11, 50, 51} {
		if got, err := ids.Next(t.Context()); got != want || err != nil {
			t.Fatalf("got %d, %v; want %d", got, err, want)
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := ids.Next(ended); !errors.Is(err, kerr.CoordinatorLoadInProgress) {
		t.Errorf("without a block: %v", err)
	}
}

func TestLeaderChangeResults(t *testing.T) {
	c := newController(t)
	sender := NewLeaderChangeSender(c.config())
	defer sender.Close()
	klamm, java := kmsg.NewPtrAlterPartitionResponse(), kmsg.NewPtrAlterPartitionResponse()
	leaderchange.SetResults(klamm, []leaderchange.Result{leaderchange.Granted, leaderchange.Outdated})
	for response, want := range map[*kmsg.AlterPartitionResponse][]leaderchange.Result{
		klamm:                                   {leaderchange.Granted, leaderchange.Outdated},
		java:                                    {leaderchange.Denied, leaderchange.Denied},
		{ErrorCode: kerr.StaleBrokerEpoch.Code}: nil,
	} {
		c.responses <- response
		got, err := sender.Send(t.Context(), []leaderchange.Request{{Partition: 3}, {Partition: 4}})
		if !slices.Equal(got, want) || !errors.Is(err, kerr.ErrorForCode(response.ErrorCode)) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
		request := receive(t, c.requests).(*kmsg.AlterPartitionRequest)
		if sent := leaderchange.Requests(request); len(sent) != 2 || sent[1].Partition != 4 || len(request.Topics) > 0 {
			t.Errorf("the request is %+v", request)
		}
	}
}

func remaining() *kmsg.ControlledShutdownResponse {
	return &kmsg.ControlledShutdownResponse{PartitionsRemaining: []kmsg.ControlledShutdownResponsePartitionsRemaining{{Topic: pt.Topic}}}
}

func TestControlledShutdownRetriesWhileALiveReplicaCatchesUp(t *testing.T) {
	c := newController(t)
	config, done := c.config(), make(chan error, 1)
	go func() { done <- ControlledShutdown(t.Context(), config) }()
	if request := receive(t, c.requests).(*kmsg.ControlledShutdownRequest); request.BrokerID != self || request.BrokerEpoch != brokerEpoch {
		t.Errorf("the request is %+v", request)
	}
	c.responses <- remaining()
	receive(t, c.requests)
	c.responses <- &kmsg.ControlledShutdownResponse{}
	c.announce(config.Metadata, 2, self, 2)
	pt.Must(t, receive(t, done))
}

func TestControlledShutdownDoesNotWaitForADeadReplica(t *testing.T) {
	c := newController(t)
	config := c.config()
	c.announce(config.Metadata, self, self, 3)
	c.responses <- remaining()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	pt.Must(t, ControlledShutdown(ctx, config))
}

func TestRequestsWaitForAController(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	sender := NewLeaderChangeSender(Config{BrokerEpoch: func() int64 { return brokerEpoch }, Metadata: metadata.NewCache()})
	if _, err := sender.Send(ended, []leaderchange.Request{{}}); err == nil || !strings.Contains(err.Error(), "no controller is known") {
		t.Errorf("got %v", err)
	}
}

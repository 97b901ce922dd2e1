package coordinator_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/internal/proxytest"
	"github.com/klamm/klamm/coordinator/zkserver/zktest"
)

// fakeBroker has a real port and a real Membership. Of the controller's requests it only keeps note.
type fakeBroker struct {
	*coordinator.Membership
	cluster   *cluster
	id, port  int32
	client    *coordinator.Client
	zooKeeper *proxytest.Proxy

	mu       sync.Mutex
	listener net.Listener
	conns    []net.Conn
	dead     bool
	heard    fakeView
	// failedDisk makes it answer KAFKA_STORAGE_ERROR; logEpoch and logEnd are its answer to a probe.
	failedDisk bool
	logEpoch   int32
	logEnd     int64
}

type fakeView struct {
	controller int32
	brokers    []int32
	metadata   map[string]kmsg.UpdateMetadataRequestTopicPartition
	replicas   map[string]kmsg.LeaderAndISRRequestTopicPartition
	deleted    []string
	requests   int
}

// prepare makes a broker that listens, at the given port unless that is 0, but has not joined.
func (c *cluster) prepare(id, port int32) *fakeBroker {
	if port == 0 {
		port = int32(zktest.FreePort(c.t))
	}
	b := &fakeBroker{cluster: c, id: id, port: port, zooKeeper: proxytest.Start(c.t, c.server)}
	b.heard = fakeView{
		controller: -1, metadata: map[string]kmsg.UpdateMetadataRequestTopicPartition{},
		replicas: map[string]kmsg.LeaderAndISRRequestTopicPartition{},
	}
	b.listen()
	c.t.Cleanup(b.refuseConnections)
	b.client = c.connect(b.zooKeeper.Addr(), zerolog.New(c.logs).With().Timestamp().Int32("broker", id).Logger())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byPort[port] = b
	return b
}

func (b *fakeBroker) join(mayHaveLostWrites bool) (err error) {
	options := coordinator.MembershipOptions{
		Broker:              coordinator.Broker{ID: b.id, Endpoints: []coordinator.Endpoint{{Listener: "INTERNAL", Protocol: "PLAINTEXT", Host: "127.0.0.1", Port: b.port}}},
		InterBrokerListener: "INTERNAL", MayHaveLostWrites: mayHaveLostWrites, DeleteTopicEnable: true, FastFailover: true,
		Dial: func(e coordinator.Endpoint) coordinator.Peer { return fakePeer{b.cluster, e.Port} },
	}
	if b.cluster.configure != nil {
		b.cluster.configure(&options)
	}
	b.Membership, err = b.client.Join(b.cluster.request(), options)
	return err
}

// start joins a broker and waits until it has heard from the controller.
func (c *cluster) start(id int32) *fakeBroker { return c.prepare(id, 0).started(false) }

func (b *fakeBroker) started(mayHaveLostWrites bool) *fakeBroker {
	b.cluster.t.Helper()
	b.cluster.must(b.join(mayHaveLostWrites))
	b.cluster.await("the broker has metadata", func() bool { return slices.Contains(b.view().brokers, b.id) })
	return b
}

func (b *fakeBroker) listen() {
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", b.port))
	b.cluster.must(err)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.listener = listener
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			b.mu.Lock()
			if b.conns = append(b.conns, conn); b.listener != listener {
				conn.Close()
			}
			b.mu.Unlock()
		}
	}()
}

func (b *fakeBroker) refuseConnections() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.listener != nil {
		b.listener.Close()
	}
	for _, conn := range b.conns {
		conn.Close()
	}
	b.listener, b.conns = nil, nil
}

// kill leaves what SIGKILL leaves: a closed port, and a session that nobody ended.
func (b *fakeBroker) kill() {
	b.zooKeeper.Cut()
	b.client.Close()
	b.with(func() { b.dead = true })
	b.refuseConnections()
}

func (b *fakeBroker) with(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

func (b *fakeBroker) view() fakeView {
	b.mu.Lock()
	defer b.mu.Unlock()
	v := b.heard
	v.metadata, v.replicas = maps.Clone(v.metadata), maps.Clone(v.replicas)
	return v
}

func (b *fakeBroker) metadataOf(partition string) string {
	if state, known := b.view().metadata[partition]; known {
		return leadership(state.Leader, state.ISR)
	}
	return "unknown"
}

// proposeISR is the leader's AlterPartition for a topic's first partition.
func (b *fakeBroker) proposeISR(controller *fakeBroker, topic string, isr ...*fakeBroker) *kmsg.AlterPartitionResponse {
	state := b.cluster.state(topic, 0)
	proposal := kmsg.AlterPartitionRequestTopicPartition{LeaderEpoch: state.LeaderEpoch, PartitionEpoch: state.PartitionEpoch}
	for _, member := range isr {
		proposal.NewEpochISR = append(proposal.NewEpochISR, kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: member.id, BrokerEpoch: member.BrokerEpoch()})
	}
	described, err := b.cluster.admin.Topic(b.cluster.request(), topic)
	b.cluster.must(err)
	return controller.AlterPartition(b.cluster.request(), &kmsg.AlterPartitionRequest{
		Version: 3, BrokerID: b.id, BrokerEpoch: b.BrokerEpoch(),
		Topics: []kmsg.AlterPartitionRequestTopic{{TopicID: described.ID, Partitions: []kmsg.AlterPartitionRequestTopicPartition{proposal}}},
	})
}

type fakePeer struct {
	cluster *cluster
	port    int32
}

func (fakePeer) Close() {}

func (p fakePeer) Request(_ context.Context, request kmsg.Request) (kmsg.Response, error) {
	p.cluster.mu.Lock()
	b := p.cluster.byPort[p.port]
	p.cluster.mu.Unlock()
	if b == nil {
		return nil, syscall.ECONNREFUSED
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.dead {
		return nil, syscall.ECONNREFUSED
	}
	if _, isPing := request.(*kmsg.ApiVersionsRequest); isPing {
		return request.ResponseKind(), nil
	}
	b.heard.requests++
	switch request := request.(type) {
	case *kmsg.UpdateMetadataRequest:
		b.updateMetadata(request)
		return request.ResponseKind(), nil
	case *kmsg.LeaderAndISRRequest:
		return b.leaderAndISR(request), nil
	case *kmsg.StopReplicaRequest:
		return b.stopReplica(request), nil
	default:
		return &kmsg.OffsetForLeaderEpochResponse{Topics: []kmsg.OffsetForLeaderEpochResponseTopic{{
			Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{LeaderEpoch: b.logEpoch, EndOffset: b.logEnd}},
		}}}, nil
	}
}

func (b *fakeBroker) updateMetadata(request *kmsg.UpdateMetadataRequest) {
	b.heard.controller, b.heard.brokers = request.ControllerID, nil
	for _, live := range request.LiveBrokers {
		b.heard.brokers = append(b.heard.brokers, live.ID)
	}
	for _, t := range request.TopicStates {
		for _, state := range t.PartitionStates {
			name := fmt.Sprint(t.Topic, "-", state.Partition)
			if b.heard.metadata[name] = state; state.Leader == -2 {
				delete(b.heard.metadata, name)
			}
		}
	}
}

func (b *fakeBroker) leaderAndISR(request *kmsg.LeaderAndISRRequest) kmsg.Response {
	response := &kmsg.LeaderAndISRResponse{}
	for _, t := range request.TopicStates {
		results := kmsg.LeaderAndISRResponseTopic{TopicID: t.TopicID}
		for _, state := range t.PartitionStates {
			result := kmsg.LeaderAndISRResponseTopicPartition{Partition: state.Partition}
			if b.heard.replicas[fmt.Sprint(t.Topic, "-", state.Partition)] = state; b.failedDisk {
				result.ErrorCode = kerr.KafkaStorageError.Code
			}
			results.Partitions = append(results.Partitions, result)
		}
		response.Topics = append(response.Topics, results)
	}
	return response
}

func (b *fakeBroker) stopReplica(request *kmsg.StopReplicaRequest) kmsg.Response {
	response := &kmsg.StopReplicaResponse{}
	for _, t := range request.Topics {
		for _, order := range t.PartitionStates {
			name := fmt.Sprint(t.Topic, "-", order.Partition)
			if delete(b.heard.replicas, name); order.Delete {
				b.heard.deleted = append(b.heard.deleted, name)
			}
			response.Partitions = append(response.Partitions, kmsg.StopReplicaResponsePartition{Topic: t.Topic, Partition: order.Partition})
		}
	}
	return response
}

package heal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

const (
	// peerTimeout bounds one request, so that a frozen broker delays a repair no longer.
	peerTimeout = 5 * time.Second
	fetchBytes  = 1 << 20
	// These Fetch versions, with and without topic ids, still have the replica id that any replica answers.
	fetchByID, fetchByName = 13, 12
	listOffsetsVersion     = 7
)

var errNotAssigned = errors.New("the replica is not assigned to this broker")

// peer is another replica of one partition. It is for one goroutine.
type peer struct {
	broker  int32
	id      log.TopicPartition
	topicID [16]byte
	// client is nil if the broker is down.
	client *wire.Client
	// unreachable is why the last request got no answer. It is not asked again.
	unreachable error
}

type peers []*peer

// peersOf returns the other replicas, those in sync first.
func (h *Healer) peersOf(id log.TopicPartition) (others peers, _ error) {
	state := h.metadata.Image().Partition(id.Topic, id.Partition)
	p, err := h.Replicas.Get(id)
	if state == nil || err != nil {
		return nil, errNotAssigned
	}
	var topicID [16]byte
	if h.Link.ZooKeeper.Protocol().Has(interbroker.TopicIDs) {
		topicID = p.Log().TopicID()
	}
	for _, broker := range slices.Concat(state.ISR, state.Replicas) {
		if broker != h.Link.BrokerID && !slices.ContainsFunc(others, func(other *peer) bool { return other.broker == broker }) {
			others = append(others, &peer{broker: broker, id: id, topicID: topicID, client: h.dial(broker)})
		}
	}
	return others, nil
}

// dial returns nil for a broker that is down.
func (h *Healer) dial(broker int32) *wire.Client {
	endpoint, live := h.metadata.Image().Endpoint(broker, h.Link.Listener)
	if !live {
		return nil
	}
	return wire.NewClient(endpoint.Address(), fmt.Sprintf("broker-%d-repair", h.Link.BrokerID), peerTimeout).With(h.Link.Credentials).Negotiating()
}

func (all peers) close() {
	for _, p := range all {
		if p.client != nil {
			p.client.Close()
		}
	}
}

func (all peers) readers() (readers []log.Peer) {
	for _, p := range all {
		readers = append(readers, p.read)
	}
	return readers
}

// probe checks cheaply whether a repair that found no copy of these offsets could now succeed. It
// returns nil if so.
func (all peers) probe(ctx context.Context, offsets log.Extent) error {
	missing, allDeleted := &log.NoCopyError{Extent: offsets}, len(all) > 0
	for _, p := range all {
		answer, err := p.read(ctx, offsets.From)
		if err == nil && len(answer.Batches) > 0 {
			return nil
		}
		allDeleted = allDeleted && answer.StartOffset > offsets.From
		if err != nil && !errors.Is(err, log.ErrCorruptBatch) {
			missing.Unasked = err
		}
	}
	if allDeleted {
		return nil
	}
	return missing
}

// read is a log.Peer. Kafka, too, lets the debugging replica id read from a follower, though only committed records.
func (p *peer) read(ctx context.Context, offset int64) (answer log.PeerAnswer, _ error) {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = p.id.Partition, offset, fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.MaxBytes = fetchByID, partition.DebuggingReplica, fetchBytes
	if p.topicID == [16]byte{} {
		request.Version = fetchByName
	}
	request.Topics = []kmsg.FetchRequestTopic{{Topic: p.id.Topic, TopicID: p.topicID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	tagged.Repair.Set(&request.UnknownTags)
	reply, err := p.request(ctx, request)
	if err != nil {
		return answer, err
	}
	response := reply.(*kmsg.FetchResponse)
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return answer, fmt.Errorf("broker %d answers with error %d, and not for %s", p.broker, response.ErrorCode, p.id)
	}
	switch fetched := response.Topics[0].Partitions[0]; fetched.ErrorCode {
	case 0:
		return log.PeerAnswer{Batches: fetched.RecordBatches, StartOffset: fetched.LogStartOffset, HighWatermark: fetched.HighWatermark}, nil
	case kerr.CorruptMessage.Code:
		return answer, log.ErrCorruptBatch
	case kerr.OffsetOutOfRange.Code:
		answer.StartOffset, err = p.startOffset(ctx)
		return answer, err
	default:
		return answer, fmt.Errorf("broker %d answers %s", p.broker, kerr.TypedErrorForCode(fetched.ErrorCode).Message)
	}
}

func (p *peer) startOffset(ctx context.Context) (int64, error) {
	asked := kmsg.NewListOffsetsRequestTopicPartition()
	asked.Partition, asked.Timestamp = p.id.Partition, partition.Earliest
	reply, err := p.request(ctx, &kmsg.ListOffsetsRequest{
		Version: listOffsetsVersion, ReplicaID: partition.DebuggingReplica,
		Topics: []kmsg.ListOffsetsRequestTopic{{Topic: p.id.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{asked}}},
	})
	if err != nil {
		return 0, err
	}
	topics := reply.(*kmsg.ListOffsetsResponse).Topics
	if len(topics) != 1 || len(topics[0].Partitions) != 1 || topics[0].Partitions[0].ErrorCode != 0 {
		return 0, fmt.Errorf("broker %d does not say where %s starts", p.broker, p.id)
	}
	return topics[0].Partitions[0].Offset, nil
}

func (p *peer) request(ctx context.Context, request kmsg.Request) (reply kmsg.Response, _ error) {
	if p.client == nil {
		return nil, fmt.Errorf("broker %d is down", p.broker)
	}
	if p.unreachable == nil {
		reply, p.unreachable = p.client.Request(ctx, request)
	}
	return reply, p.unreachable
}

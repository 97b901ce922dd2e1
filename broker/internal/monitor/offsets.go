package monitor

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/log"

	"github.com/klamm/klamm/broker/status"
)

// Offsets asks the partitions' leaders for partition.Earliest or partition.Latest.
func (m *Monitor) Offsets(ctx context.Context, partitions []status.ID, which int64) (status.Offsets, error) {
	image := m.Metadata.Image()
	led := map[int32]map[string][]int32{}
	for _, id := range partitions {
		p := image.Partition(id.Topic, id.Index)
		if p == nil || p.Leader == metadata.NoBroker {
			continue
		}
		if led[p.Leader] == nil {
			led[p.Leader] = map[string][]int32{}
		}
		led[p.Leader][id.Topic] = append(led[p.Leader][id.Topic], id.Index)
	}
	answers, err := fromEach(ctx, slices.Sorted(maps.Keys(led)), func(ctx context.Context, leader int32) (status.Offsets, error) {
		if leader == m.BrokerID {
			return m.localOffsets(led[leader], which), nil
		}
		return m.remoteOffsets(ctx, leader, led[leader], which)
	})
	all := make(status.Offsets, len(partitions))
	for _, answer := range answers {
		maps.Copy(all, answer)
	}
	return all, err
}

func (m *Monitor) localOffsets(topics map[string][]int32, which int64) status.Offsets {
	found := status.Offsets{}
	for topic, indexes := range topics {
		for _, index := range indexes {
			id := log.TopicPartition{Topic: topic, Partition: index}
			p, err := m.Replicas.Get(id)
			if err != nil {
				continue
			}
			if at, err := p.ListOffset(partition.FetchParams{Replica: partition.Consumer}, partition.NoEpoch, which); err == nil {
				found[status.ID{Topic: topic, Index: index}] = at.Offset
			}
		}
	}
	return found
}

func (m *Monitor) remoteOffsets(ctx context.Context, leader int32, topics map[string][]int32, which int64) (status.Offsets, error) {
	request := &kmsg.ListOffsetsRequest{Version: 5, ReplicaID: partition.Consumer}
	for topic, indexes := range topics {
		asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, index := range indexes {
			asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{
				Partition: index, CurrentLeaderEpoch: partition.NoEpoch, Timestamp: which,
			})
		}
		request.Topics = append(request.Topics, asked)
	}
	response, err := send[*kmsg.ListOffsetsResponse](ctx, m, leader, request)
	if err != nil {
		return nil, err
	}
	found := status.Offsets{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			// A leader change is not a failure, but an authorization error is.
			if refusal := kerr.ErrorForCode(p.ErrorCode); refusal == nil {
				found[status.ID{Topic: topic.Topic, Index: p.Partition}] = p.Offset
			} else if !kerr.IsRetriable(refusal) {
				err = refusal
			}
		}
	}
	return found, err
}

package survey

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/log"
)

// Offsets holds an offset for each partition whose leader gave one.
type Offsets map[log.TopicPartition]int64

// Offsets asks the partitions' leaders for partition.Earliest or partition.Latest.
func (s *Survey) Offsets(ctx context.Context, partitions []log.TopicPartition, which int64) (Offsets, error) {
	image := s.Metadata.Image()
	led := map[int32]map[string][]int32{}
	for _, id := range partitions {
		p := image.Partition(id.Topic, id.Partition)
		if p == nil || p.Leader == metadata.NoBroker {
			continue
		}
		if led[p.Leader] == nil {
			led[p.Leader] = map[string][]int32{}
		}
		led[p.Leader][id.Topic] = append(led[p.Leader][id.Topic], id.Partition)
	}
	answers, err := fromEach(ctx, slices.Sorted(maps.Keys(led)), func(ctx context.Context, leader int32) (Offsets, error) {
		if leader == s.BrokerID {
			return s.localOffsets(led[leader], which), nil
		}
		return s.remoteOffsets(ctx, leader, led[leader], which)
	})
	all := make(Offsets, len(partitions))
	for _, answer := range answers {
		maps.Copy(all, answer)
	}
	return all, err
}

func (s *Survey) localOffsets(topics map[string][]int32, which int64) Offsets {
	found := Offsets{}
	for topic, indexes := range topics {
		for _, index := range indexes {
			id := log.TopicPartition{Topic: topic, Partition: index}
			p, err := s.Replicas.Get(id)
			if err != nil {
				continue
			}
			if at, err := p.ListOffset(partition.Reader{Replica: partition.Consumer}, partition.NoEpoch, which); err == nil {
				found[id] = at.Offset
			}
		}
	}
	return found
}

func (s *Survey) remoteOffsets(ctx context.Context, leader int32, topics map[string][]int32, which int64) (Offsets, error) {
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
	response, err := ask[*kmsg.ListOffsetsResponse](ctx, s, leader, request)
	if err != nil {
		return nil, err
	}
	found := Offsets{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			// A leader that has just moved is no fault, but a denial is.
			if refusal := kerr.ErrorForCode(p.ErrorCode); refusal == nil {
				found[log.TopicPartition{Topic: topic.Topic, Partition: p.Partition}] = p.Offset
			} else if !kerr.IsRetriable(refusal) {
				err = refusal
			}
		}
	}
	return found, err
}

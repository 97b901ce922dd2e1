package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/log"
)

type offsetForLeaderEpoch struct {
	replicas replicas
}

func (h offsetForLeaderEpoch) serve(request *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	response := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, topic := range request.Topics {
		outs := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(topic.Partitions))
		for i, query := range topic.Partitions {
			end := partition.EpochEnd{Epoch: partition.NoEpoch, EndOffset: -1}
			p, err := h.replicas.Get(log.TopicPartition{Topic: topic.Topic, Partition: query.Partition})
			if err == nil {
				end, err = p.EndOfEpoch(request.ReplicaID, query.CurrentLeaderEpoch, query.LeaderEpoch)
			}
			outs[i] = kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: query.Partition, ErrorCode: errcode.Of(err), LeaderEpoch: end.Epoch, EndOffset: end.EndOffset,
			}
		}
		response.Topics = append(response.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic, Partitions: outs})
	}
	return response
}

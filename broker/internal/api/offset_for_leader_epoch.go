package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/log"
)

func offsetForLeaderEpochAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.OffsetForLeaderEpoch, maxVersion: 4, maxBytes: maxDefaultRequestBytes,
		fromBroker: when(func(r *kmsg.OffsetForLeaderEpochRequest) bool { return r.Version >= 3 && r.ReplicaID >= 0 }),
		charge:     chargeFullTime,
		authorize:  around(authorizeOffsetForLeaderEpoch),
		serve:      atOnce(offsetForLeaderEpoch{p.Replicas}.serve),
	}
}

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
				end, err = p.OffsetForLeaderEpoch(request.ReplicaID, query.CurrentLeaderEpoch, query.LeaderEpoch)
			}
			outs[i] = kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: query.Partition, ErrorCode: errcode.Of(err), LeaderEpoch: end.Epoch, EndOffset: end.EndOffset,
			}
		}
		response.Topics = append(response.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic, Partitions: outs})
	}
	return response
}

func authorizeOffsetForLeaderEpoch(caller acl.Caller, request *kmsg.OffsetForLeaderEpochRequest, serve func() *kmsg.OffsetForLeaderEpochResponse) *kmsg.OffsetForLeaderEpochResponse {
	if caller.Could(acl.ClusterAction, acl.Cluster) {
		return serve()
	}
	denied := removeUnauthorized(&request.Topics, func(t kmsg.OffsetForLeaderEpochRequestTopic) bool {
		return caller.May(acl.Describe, acl.Topic(t.Topic))
	})
	response := serve()
	for _, t := range denied {
		out := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions,
				kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, ErrorCode: topicDenied, LeaderEpoch: partition.NoEpoch, EndOffset: -1})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

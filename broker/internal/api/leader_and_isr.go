package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/broker/internal/server"
)

func leaderAndISRAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.LeaderAndISR, maxVersion: 7, maxBytes: maxLargeRequestBytes,
		fromBroker:   always,
		clusterState: true,
		authorize:    onCluster(acl.ClusterAction, refuseLeaderAndISR),
		serve:        leaderAndISR(p.Replicas),
	}
}

// leaderAndISR closes the connection on an error, because a controller resends only after a disconnect.
func leaderAndISR(replicas *replica.Manager) handler {
	return func(ctx context.Context, call *server.Call) server.Reply {
		request := call.Request.(*kmsg.LeaderAndISRRequest)
		response, err := replicas.LeaderAndISR(ctx, request)
		if err != nil {
			return server.Reply{Disconnect: err}
		}
		if response.ErrorCode != 0 {
			setErrorOnAllPartitions(request, response)
		}
		return server.Reply{Response: response}
	}
}

// setErrorOnAllPartitions gives every partition the error of the whole request, as Kafka does.
func setErrorOnAllPartitions(request *kmsg.LeaderAndISRRequest, response *kmsg.LeaderAndISRResponse) {
	for _, p := range request.PartitionStates {
		response.Partitions = append(response.Partitions, kmsg.LeaderAndISRResponseTopicPartition{Topic: p.Topic, Partition: p.Partition, ErrorCode: response.ErrorCode})
	}
	for _, topic := range request.TopicStates {
		out := kmsg.LeaderAndISRResponseTopic{TopicID: topic.TopicID}
		for _, p := range topic.PartitionStates {
			out.Partitions = append(out.Partitions, kmsg.LeaderAndISRResponseTopicPartition{Topic: topic.Topic, Partition: p.Partition, ErrorCode: response.ErrorCode})
		}
		response.Topics, response.Partitions = append(response.Topics, out), append(response.Partitions, out.Partitions...)
	}
}

func refuseLeaderAndISR(request *kmsg.LeaderAndISRRequest, err error) *kmsg.LeaderAndISRResponse {
	response := &kmsg.LeaderAndISRResponse{ErrorCode: errcode.Of(err)}
	setErrorOnAllPartitions(request, response)
	return response
}

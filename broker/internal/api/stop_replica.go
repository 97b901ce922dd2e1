package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
)

func stopReplicaAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.StopReplica, maxVersion: 4, maxBytes: maxLargeRequestBytes,
		fromBroker:   always,
		clusterState: true,
		authorize:    onCluster(acl.ClusterAction, refuseStopReplica),
		serve:        atOnce(p.Replicas.StopReplica),
	}
}

func refuseStopReplica(request *kmsg.StopReplicaRequest, err error) *kmsg.StopReplicaResponse {
	response := &kmsg.StopReplicaResponse{ErrorCode: errcode.Of(err)}
	for _, t := range request.Topics {
		indexes := append(t.Partitions, each(t.PartitionStates, func(p kmsg.StopReplicaRequestTopicPartitionState) int32 { return p.Partition })...)
		if request.Version == 0 {
			indexes = []int32{t.Partition}
		}
		for _, index := range indexes {
			response.Partitions = append(response.Partitions, kmsg.StopReplicaResponsePartition{Topic: t.Topic, Partition: index, ErrorCode: response.ErrorCode})
		}
	}
	return response
}

package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
)

func guardListOffsets(who acl.Caller, request *kmsg.ListOffsetsRequest, serve func() *kmsg.ListOffsetsResponse) *kmsg.ListOffsetsResponse {
	denied := takeDenied(&request.Topics, func(t kmsg.ListOffsetsRequestTopic) bool { return who.May(acl.Describe, acl.Topic(t.Topic)) })
	response := serve()
	for _, t := range denied {
		out := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions,
				kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: topicDenied, Timestamp: -1, Offset: -1, LeaderEpoch: partition.NoEpoch})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

func guardOffsetForLeaderEpoch(who acl.Caller, request *kmsg.OffsetForLeaderEpochRequest, serve func() *kmsg.OffsetForLeaderEpochResponse) *kmsg.OffsetForLeaderEpochResponse {
	if who.Could(acl.ClusterAction, acl.Cluster) {
		return serve()
	}
	denied := takeDenied(&request.Topics, func(t kmsg.OffsetForLeaderEpochRequestTopic) bool { return who.May(acl.Describe, acl.Topic(t.Topic)) })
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

func guardDeleteRecords(who acl.Caller, request *kmsg.DeleteRecordsRequest, serve func() *kmsg.DeleteRecordsResponse) *kmsg.DeleteRecordsResponse {
	denied := takeDenied(&request.Topics, func(t kmsg.DeleteRecordsRequestTopic) bool {
		return len(t.Partitions) == 0 || who.May(acl.Delete, acl.Topic(t.Topic))
	})
	response := serve()
	for _, t := range denied {
		out := kmsg.DeleteRecordsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, ErrorCode: topicDenied, LowWatermark: -1})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

func guardDescribeProducers(who acl.Caller, request *kmsg.DescribeProducersRequest, serve func() *kmsg.DescribeProducersResponse) *kmsg.DescribeProducersResponse {
	denied := takeDenied(&request.Topics, func(t kmsg.DescribeProducersRequestTopic) bool {
		return metadata.CheckTopicName(t.Topic) != nil || who.May(acl.Read, acl.Topic(t.Topic))
	})
	response := serve()
	for _, t := range denied {
		out := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: topicDenied})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

// configsOf returns the resource whose ACLs cover some settings. All but a topic's are the cluster's.
func configsOf(kind kmsg.ConfigResourceType, name string) acl.Resource {
	if kind == kmsg.ConfigResourceTypeTopic {
		return acl.Topic(name)
	}
	return acl.Cluster
}

func guardDescribeConfigs(who acl.Caller, request *kmsg.DescribeConfigsRequest, serve func() *kmsg.DescribeConfigsResponse) *kmsg.DescribeConfigsResponse {
	denied := takeDenied(&request.Resources, func(r kmsg.DescribeConfigsRequestResource) bool {
		return who.May(acl.DescribeConfigs, configsOf(r.ResourceType, r.ResourceName))
	})
	response := serve()
	for _, r := range denied {
		out := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		out.ErrorCode, out.ErrorMessage = errcode.Explain(errDenied(acl.DescribeConfigs, configsOf(r.ResourceType, r.ResourceName).Type))
		response.Resources = append(response.Resources, out)
	}
	return response
}

func guardAlterConfigs(who acl.Caller, request *kmsg.AlterConfigsRequest, serve func() *kmsg.AlterConfigsResponse) *kmsg.AlterConfigsResponse {
	denied := takeDenied(&request.Resources, func(r kmsg.AlterConfigsRequestResource) bool {
		return who.May(acl.AlterConfigs, configsOf(r.ResourceType, r.ResourceName))
	})
	response := serve()
	for _, r := range denied {
		response.Resources = append(response.Resources, deniedAlteration(r.ResourceType, r.ResourceName))
	}
	return response
}

func guardIncrementalAlterConfigs(who acl.Caller, request *kmsg.IncrementalAlterConfigsRequest, serve func() *kmsg.IncrementalAlterConfigsResponse) *kmsg.IncrementalAlterConfigsResponse {
	denied := takeDenied(&request.Resources, func(r kmsg.IncrementalAlterConfigsRequestResource) bool {
		return who.May(acl.AlterConfigs, configsOf(r.ResourceType, r.ResourceName))
	})
	response := serve()
	for _, r := range denied {
		response.Resources = append(response.Resources, kmsg.IncrementalAlterConfigsResponseResource(deniedAlteration(r.ResourceType, r.ResourceName)))
	}
	return response
}

func deniedAlteration(kind kmsg.ConfigResourceType, name string) kmsg.AlterConfigsResponseResource {
	out := kmsg.AlterConfigsResponseResource{ResourceType: kind, ResourceName: name}
	out.ErrorCode, out.ErrorMessage = errcode.Explain(errDenied(acl.AlterConfigs, configsOf(kind, name).Type))
	return out
}

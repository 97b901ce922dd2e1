package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
)

func listPartitionReassignmentsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.ListPartitionReassignments, maxVersion: 0, maxBytes: maxDefaultRequestBytes,
		authorize: onCluster(acl.Describe, refuseListPartitionReassignments),
		serve:     answer(p.Member.ListPartitionReassignments),
	}
}

func refuseListPartitionReassignments(request *kmsg.ListPartitionReassignmentsRequest, err error) *kmsg.ListPartitionReassignmentsResponse {
	response := kmsg.NewPtrListPartitionReassignmentsResponse()
	response.ErrorCode, response.ErrorMessage = errcode.Explain(err)
	for _, t := range request.Topics {
		out := kmsg.ListPartitionReassignmentsResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{Partition: index})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

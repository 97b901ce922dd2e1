package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
)

func alterPartitionAssignmentsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.AlterPartitionAssignments, maxVersion: 0, maxBytes: maxDefaultRequestBytes,
		authorize: onCluster(acl.Alter, refuseAlterPartitionAssignments),
		serve:     answer(p.reassign),
	}
}

func refuseAlterPartitionAssignments(request *kmsg.AlterPartitionAssignmentsRequest, err error) *kmsg.AlterPartitionAssignmentsResponse {
	response := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	response.ErrorCode, response.ErrorMessage = errcode.Explain(err)
	for _, t := range request.Topics {
		out := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition, ErrorCode: response.ErrorCode})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

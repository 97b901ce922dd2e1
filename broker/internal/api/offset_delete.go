package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
)

func offsetDeleteAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.OffsetDelete, maxVersion: 0, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeOffsetDelete),
		serve:     answer(p.deleteOffsets),
	}
}

func authorizeOffsetDelete(caller acl.Caller, request *kmsg.OffsetDeleteRequest, serve func() *kmsg.OffsetDeleteResponse) *kmsg.OffsetDeleteResponse {
	if !caller.May(acl.Delete, acl.Group(request.Group)) {
		return &kmsg.OffsetDeleteResponse{ErrorCode: groupDenied}
	}
	denied := removeUnauthorized(&request.Topics, func(t kmsg.OffsetDeleteRequestTopic) bool { return caller.May(acl.Read, acl.Topic(t.Topic)) })
	response := serve()
	if response.ErrorCode != 0 {
		return response
	}
	for _, t := range denied {
		out := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: topicDenied})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/errcode"
)

func electLeadersAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.ElectLeaders, maxVersion: 2, maxBytes: maxDefaultRequestBytes,
		authorize: onCluster(acl.Alter, refuseElectLeaders),
		serve:     answer(p.electLeaders),
	}
}

func refuseElectLeaders(request *kmsg.ElectLeadersRequest, err error) *kmsg.ElectLeadersResponse {
	response := &kmsg.ElectLeadersResponse{ErrorCode: errcode.Of(err)}
	for _, t := range request.Topics {
		out := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.ElectLeadersResponseTopicPartition{Partition: index, ErrorCode: response.ErrorCode})
		}
		response.Topics = append(response.Topics, out)
	}
	return response
}

package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/server"
)

func consumerGroupHeartbeatAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.ConsumerGroupHeartbeat, maxVersion: 1, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeConsumerGroupHeartbeat),
		serve: withCall(func(ctx context.Context, call *server.Call, request *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
			return p.Groups.ConsumerGroupHeartbeat(ctx, groupClient(call), request)
		}),
	}
}

// authorizeConsumerGroupHeartbeat checks the topics that the request names. The coordinator leaves out
// those that match a pattern, or were named earlier, and that the member may not describe.
func authorizeConsumerGroupHeartbeat(caller acl.Caller, request *kmsg.ConsumerGroupHeartbeatRequest, serve func() *kmsg.ConsumerGroupHeartbeatResponse) *kmsg.ConsumerGroupHeartbeatResponse {
	switch {
	case !caller.May(acl.Read, acl.Group(request.Group)):
		return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: groupDenied}
	case slices.ContainsFunc(request.SubscribedTopicNames, func(topic string) bool { return !caller.May(acl.Describe, acl.Topic(topic)) }):
		return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: topicDenied}
	}
	return serve()
}

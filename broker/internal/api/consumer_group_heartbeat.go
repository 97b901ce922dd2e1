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
		authorize: authorizeConsumerGroupHeartbeat,
		serve: func(ctx context.Context, call *server.Call) server.Reply {
			response, err := p.Groups.ConsumerGroupHeartbeat(ctx, groupClient(call), call.Connection, call.Request.(*kmsg.ConsumerGroupHeartbeatRequest))
			if err != nil {
				return server.Reply{Disconnect: err}
			}
			return server.Reply{Response: response}
		},
	}
}

// authorizeConsumerGroupHeartbeat checks the topics that the request names. The coordinator leaves out
// those that match a pattern, or were named earlier, and that the member may not describe.
func authorizeConsumerGroupHeartbeat(ctx context.Context, call *server.Call, caller acl.Caller, serve handler) server.Reply {
	request := call.Request.(*kmsg.ConsumerGroupHeartbeatRequest)
	switch {
	case !caller.May(acl.Read, acl.Group(request.Group)):
		return server.Reply{Response: &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: groupDenied}}
	case slices.ContainsFunc(request.SubscribedTopicNames, func(topic string) bool { return !caller.May(acl.Describe, acl.Topic(topic)) }):
		return server.Reply{Response: &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: topicDenied}}
	}
	return serve(ctx, call)
}

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/consumergroup"
)

func joinGroupAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.JoinGroup, maxVersion: 9, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeJoinGroup),
		serve:     withCall(joinGroup(p.Groups)),
	}
}

func joinGroup(groups *consumergroup.Coordinator) func(context.Context, *server.Call, *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	return func(ctx context.Context, call *server.Call, request *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
		return groups.JoinGroup(ctx, groupClient(call), request)
	}
}

func groupClient(call *server.Call) consumergroup.Client {
	return consumergroup.Client{ID: call.ClientID, Host: "/" + call.Host, Principal: call.Principal}
}

func authorizeJoinGroup(caller acl.Caller, request *kmsg.JoinGroupRequest, serve func() *kmsg.JoinGroupResponse) *kmsg.JoinGroupResponse {
	if caller.May(acl.Read, acl.Group(request.Group)) {
		return serve()
	}
	response := &kmsg.JoinGroupResponse{ErrorCode: groupDenied, Generation: -1}
	if request.Version < nullProtocolVersion {
		response.Protocol = new("")
	}
	return response
}

// nullProtocolVersion is the first JoinGroup whose reply may name no protocol.
const nullProtocolVersion = 7

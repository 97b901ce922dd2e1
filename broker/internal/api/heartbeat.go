package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
)

func heartbeatAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.Heartbeat, maxVersion: 4, maxBytes: 2 * maxSmallRequestBytes,
		authorize: around(authorizeHeartbeat),
		serve:     answer(p.Groups.Heartbeat),
	}
}

func authorizeHeartbeat(caller acl.Caller, request *kmsg.HeartbeatRequest, serve func() *kmsg.HeartbeatResponse) *kmsg.HeartbeatResponse {
	if caller.May(acl.Read, acl.Group(request.Group)) {
		return serve()
	}
	return &kmsg.HeartbeatResponse{ErrorCode: groupDenied}
}

package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
)

func leaveGroupAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.LeaveGroup, maxVersion: 5, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeLeaveGroup),
		serve:     answer(p.Groups.LeaveGroup),
	}
}

func authorizeLeaveGroup(caller acl.Caller, request *kmsg.LeaveGroupRequest, serve func() *kmsg.LeaveGroupResponse) *kmsg.LeaveGroupResponse {
	if caller.May(acl.Read, acl.Group(request.Group)) {
		return serve()
	}
	return &kmsg.LeaveGroupResponse{ErrorCode: groupDenied}
}

package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
)

func syncGroupAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.SyncGroup, maxVersion: 5, maxBytes: maxLargeRequestBytes,
		authorize: around(authorizeSyncGroup),
		serve:     answer(p.Groups.SyncGroup),
	}
}

func authorizeSyncGroup(caller acl.Caller, request *kmsg.SyncGroupRequest, serve func() *kmsg.SyncGroupResponse) *kmsg.SyncGroupResponse {
	if caller.May(acl.Read, acl.Group(request.Group)) {
		return serve()
	}
	return &kmsg.SyncGroupResponse{ErrorCode: groupDenied}
}

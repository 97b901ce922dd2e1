package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
)

func deleteGroupsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DeleteGroups, maxVersion: 2, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeDeleteGroups),
		serve:     answer(p.deleteGroups),
	}
}

func authorizeDeleteGroups(caller acl.Caller, request *kmsg.DeleteGroupsRequest, serve func() *kmsg.DeleteGroupsResponse) *kmsg.DeleteGroupsResponse {
	denied := removeUnauthorized(&request.Groups, func(group string) bool { return caller.May(acl.Delete, acl.Group(group)) })
	response := serve()
	for _, group := range denied {
		response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: group, ErrorCode: groupDenied})
	}
	return response
}

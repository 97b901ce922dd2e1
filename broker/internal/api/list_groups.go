package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
)

func listGroupsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.ListGroups, maxVersion: 5, maxBytes: maxSmallRequestBytes,
		authorize: around(authorizeListGroups),
		serve:     answer(p.Groups.ListGroups),
	}
}

func authorizeListGroups(caller acl.Caller, _ *kmsg.ListGroupsRequest, serve func() *kmsg.ListGroupsResponse) *kmsg.ListGroupsResponse {
	response := serve()
	if !caller.Could(acl.Describe, acl.Cluster) {
		response.Groups = slices.DeleteFunc(response.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return !caller.Could(acl.Describe, acl.Group(g.Group)) })
	}
	return response
}

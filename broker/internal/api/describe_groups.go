package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/consumergroup"
	"github.com/klamm/klamm/coordinator/tagged"
)

func describeGroupsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DescribeGroups, maxVersion: 6, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeDescribeGroups),
		serve:     withLastReset(p, answer(describeGroups{p.Groups}.serve)),
	}
}

type describeGroups struct {
	groups *consumergroup.Coordinator
}

func (h describeGroups) serve(ctx context.Context, request *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	response := h.groups.DescribeGroups(ctx, request)
	possible := groupOperations
	if request.Version >= 6 {
		possible = configurableGroupOperations
	}
	for i := range response.Groups {
		group := &response.Groups[i]
		if tagged.Rebalances.IsSet(&request.UnknownTags) {
			if last, known := h.groups.Rebalances(group.Group); known {
				tagged.Rebalances.SetJSON(&group.UnknownTags, each(last, func(r consumergroup.Rebalance) status.Rebalance { return status.Rebalance(r) }))
			}
		}
		group.AuthorizedOperations = operationsIf(request.IncludeAuthorizedOperations && group.ErrorCode == 0, possible)
	}
	return response
}

func authorizeDescribeGroups(caller acl.Caller, request *kmsg.DescribeGroupsRequest, serve func() *kmsg.DescribeGroupsResponse) *kmsg.DescribeGroupsResponse {
	denied := removeUnauthorized(&request.Groups, func(group string) bool { return caller.May(acl.Describe, acl.Group(group)) })
	response := serve()
	for i, group := range response.Groups {
		if group.AuthorizedOperations != notAsked {
			response.Groups[i].AuthorizedOperations &= caller.Operations(acl.Group(group.Group))
		}
	}
	for _, group := range denied {
		response.Groups = append(response.Groups, kmsg.DescribeGroupsResponseGroup{Group: group, ErrorCode: groupDenied, AuthorizedOperations: notAsked})
	}
	return response
}

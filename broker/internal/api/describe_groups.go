package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup"
)

type describeGroups struct {
	groups *consumergroup.Coordinator
}

func (h describeGroups) serve(ctx context.Context, request *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	response := h.groups.DescribeGroups(ctx, request)
	for i := range response.Groups {
		group := &response.Groups[i]
		group.AuthorizedOperations = operationsIf(request.IncludeAuthorizedOperations && group.ErrorCode == 0, groupOperations)
	}
	return response
}

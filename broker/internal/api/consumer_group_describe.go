package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/consumergroup"
)

func consumerGroupDescribeAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.ConsumerGroupDescribe, maxVersion: 1, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeConsumerGroupDescribe),
		serve:     answer(consumerGroupDescribe{p.Groups}.serve),
	}
}

type consumerGroupDescribe struct {
	groups *consumergroup.Coordinator
}

// serve describes a group once, however often it is named, since each description can be megabytes.
func (h consumerGroupDescribe) serve(ctx context.Context, request *kmsg.ConsumerGroupDescribeRequest) *kmsg.ConsumerGroupDescribeResponse {
	request.Groups = distinct(request.Groups, func(group string) string { return group })
	response := h.groups.ConsumerGroupDescribe(ctx, request)
	for i := range response.Groups {
		group := &response.Groups[i]
		group.AuthorizedOperations = operationsIf(request.IncludeAuthorizedOperations && group.ErrorCode == 0, configurableGroupOperations)
	}
	return response
}

// authorizeConsumerGroupDescribe refuses a group that is assigned a topic which the caller may not describe.
func authorizeConsumerGroupDescribe(caller acl.Caller, request *kmsg.ConsumerGroupDescribeRequest, serve func() *kmsg.ConsumerGroupDescribeResponse) *kmsg.ConsumerGroupDescribeResponse {
	refuse := func(group string, code *kerr.Error) kmsg.ConsumerGroupDescribeResponseGroup {
		return kmsg.ConsumerGroupDescribeResponseGroup{Group: group, ErrorCode: code.Code, AuthorizedOperations: notAsked}
	}
	hidden := func(t kmsg.AssignmentTopicPartition) bool { return !caller.May(acl.Describe, acl.Topic(t.Topic)) }
	denied := removeUnauthorized(&request.Groups, func(group string) bool { return caller.May(acl.Describe, acl.Group(group)) })
	response := serve()
	for i, group := range response.Groups {
		switch {
		case slices.ContainsFunc(group.Members, func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
			return slices.ContainsFunc(m.Assignment.TopicPartitions, hidden) || slices.ContainsFunc(m.TargetAssignment.TopicPartitions, hidden)
		}):
			response.Groups[i] = refuse(group.Group, kerr.TopicAuthorizationFailed)
			response.Groups[i].ErrorMessage = new("the ACLs do not allow you to describe all of this group's topics")
		case group.AuthorizedOperations != notAsked:
			response.Groups[i].AuthorizedOperations &= caller.Operations(acl.Group(group.Group))
		}
	}
	for _, group := range denied {
		response.Groups = append(response.Groups, refuse(group, kerr.GroupAuthorizationFailed))
	}
	return response
}

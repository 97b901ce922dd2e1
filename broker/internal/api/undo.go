package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/undelete"
	"github.com/klamm/klamm/broker/undo"
	"github.com/klamm/klamm/coordinator/tagged"
)

// withUndelete serves the CreateTopics that carries an order for undelete, or a step of one.
func withUndelete(p *parts, create handler) handler {
	return func(ctx context.Context, call *server.Call) server.Reply {
		tags := &call.Request.(*kmsg.CreateTopicsRequest).UnknownTags
		order, step := tagged.JSON[undo.Order](tagged.UndeleteOrder, tags), tagged.JSON[undelete.Step](tagged.UndeleteStep, tags)
		if order == nil && step == nil {
			return create(ctx, call)
		}
		caller, response := principalOf(p.ACLs, call), kmsg.NewPtrCreateTopicsResponse()
		if order != nil {
			tagged.UndeleteOrder.SetJSON(&response.UnknownTags, executeOrder(ctx, p.Undelete, caller, *order))
		} else if err := require(caller, acl.ClusterAction, acl.Cluster); err != nil {
			tagged.UndeleteStep.SetJSON(&response.UnknownTags, undelete.Report{Error: err.Error()})
		} else {
			tagged.UndeleteStep.SetJSON(&response.UnknownTags, p.Undelete.Take(ctx, *step))
		}
		return server.Reply{Response: response}
	}
}

// executeOrder asks Alter on the cluster for an undelete. Rights on names would not do, since the name may have gone to
// someone else since the deletion. Who has that right can write any ACL, and so gains nothing.
func executeOrder(ctx context.Context, service *undelete.Service, caller acl.Caller, order undo.Order) undo.Outcome {
	administers := caller.Could(acl.Alter, acl.Cluster)
	var err error
	switch {
	case administers, order.Action == undo.List:
	case order.Action == undo.Purge:
		err = require(caller, acl.Delete, acl.Topic(order.Topic))
	default:
		err = require(caller, acl.Alter, acl.Cluster)
	}
	if err != nil {
		return undo.Outcome{Error: err.Error()}
	}
	return service.Execute(ctx, order, func(topic string) bool { return administers || caller.Could(acl.Describe, acl.Topic(topic)) })
}

// withLastReset adds a group's last reset to a DescribeGroups that asks for it. It needs the rights of an OffsetFetch.
func withLastReset(p *parts, describe handler) handler {
	return func(ctx context.Context, call *server.Call) server.Reply {
		reply := describe(ctx, call)
		query := tagged.JSON[undo.ResetQuery](tagged.LastReset, &call.Request.(*kmsg.DescribeGroupsRequest).UnknownTags)
		if query != nil {
			tagged.LastReset.SetJSON(&reply.Response.(*kmsg.DescribeGroupsResponse).UnknownTags, lastReset(ctx, p, principalOf(p.ACLs, call), string(query.Group)))
		}
		return reply
	}
}

func lastReset(ctx context.Context, p *parts, caller acl.Caller, group string) undo.Reset {
	if !caller.May(acl.Describe, acl.Group(group)) {
		return undo.Reset{ErrorCode: groupDenied}
	}
	found, code := p.Groups.LastReset(ctx, group)
	reset := undo.Reset{ErrorCode: code, At: found.At, By: found.By}
	for _, m := range found.Moves {
		reset.Moves = append(reset.Moves, undo.Move(m))
	}
	// Half of a reset would be taken for all of it.
	if slices.ContainsFunc(reset.Moves, func(m undo.Move) bool { return !caller.Could(acl.Describe, acl.Topic(m.Topic)) }) {
		return undo.Reset{ErrorCode: kerr.TopicAuthorizationFailed.Code}
	}
	return reset
}

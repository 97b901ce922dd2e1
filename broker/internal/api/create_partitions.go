package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/admin"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/quota"
	"github.com/klamm/klamm/broker/internal/server"
)

func createPartitionsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.CreatePartitions, maxVersion: 3, maxBytes: maxDefaultRequestBytes,
		authorize: byHandler,
		serve:     withCall(createPartitions{p.Member, p.Topics, p.Metadata, p.ACLs, p.Quotas}.serve),
	}
}

// strictGrowVersion is the first CreatePartitions that a quota may refuse.
const strictGrowVersion = 3

type createPartitions struct {
	controller controllerStatus
	topics     *admin.Topics
	metadata   *metadata.Cache
	acls       *acl.Authorizer
	quotas     *quota.Quotas
}

func (h createPartitions) serve(ctx context.Context, call *server.Call, request *kmsg.CreatePartitionsRequest) *kmsg.CreatePartitionsResponse {
	wait, cancel := context.WithTimeout(ctx, millis(request.TimeoutMillis))
	defer cancel()
	response := kmsg.NewPtrCreatePartitionsResponse()
	caller, budget := principalOf(h.acls, call), mutationsOf(h.quotas, call, strictGrowVersion)
	for asked, refusal := range onController(h.controller, request.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }) {
		had, err := h.metadata.PartitionCount(asked.Topic), refusal
		if err == nil {
			err = require(caller, acl.Alter, acl.Topic(asked.Topic))
		}
		if err == nil {
			err = h.topics.Grow(ctx, asked.Topic, asked.Count, addedReplicas(asked), request.ValidateOnly, budget.charge)
		}
		switch {
		case err != nil || request.ValidateOnly:
		case request.TimeoutMillis <= 0:
			err = errNotAwaited
		default:
			err = h.topics.AwaitLeaders(wait, asked.Topic, int(min(had, asked.Count)), int(asked.Count))
		}
		out := kmsg.CreatePartitionsResponseTopic{Topic: asked.Topic}
		out.ErrorCode, out.ErrorMessage = errcode.Explain(err)
		response.Topics = append(response.Topics, out)
	}
	response.ThrottleMillis = budget.throttleMillis()
	return response
}

// addedReplicas keeps a null assignment, which asks for placement, apart from an empty one.
func addedReplicas(asked kmsg.CreatePartitionsRequestTopic) [][]int32 {
	if asked.Assignment == nil {
		return nil
	}
	assignment := make([][]int32, len(asked.Assignment))
	for i, p := range asked.Assignment {
		assignment[i] = p.Replicas
	}
	return assignment
}

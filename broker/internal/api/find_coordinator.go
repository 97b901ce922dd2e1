package api

import (
	"context"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/admin"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/log/journal"
)

func findCoordinatorAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.FindCoordinator, maxVersion: 6, maxBytes: maxDefaultRequestBytes,
		authorize: around(authorizeFindCoordinator),
		serve:     withCall(findCoordinator{p.Metadata, p.Topics, p.sampledLogger}.serve),
	}
}

const (
	// manyKeysVersion is the first that asks for several coordinators at once.
	manyKeysVersion = 4
	// Share groups have a coordinator type from shareVersion on, and no coordinator without KRaft.
	shareType, shareVersion = 2, 6
)

// coordinatorTopics is by coordinator type.
var coordinatorTopics = map[int8]string{0: metadata.OffsetsTopic, 1: metadata.TransactionsTopic}

// findCoordinator names the leader of the key's partition of the internal topic.
type findCoordinator struct {
	metadata *metadata.Cache
	topics   *admin.Topics
	logger   zerolog.Logger
}

func (h findCoordinator) serve(ctx context.Context, call *server.Call, request *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	keys := request.CoordinatorKeys
	if request.Version < manyKeysVersion {
		keys = []string{request.CoordinatorKey}
	}
	topic, topicErr := h.topicFor(ctx, request.CoordinatorType, request.Version)
	image := h.metadata.Image()
	response := kmsg.NewPtrFindCoordinatorResponse()
	for _, key := range keys {
		out, err := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}, topicErr
		if err == nil {
			index := journal.PartitionFor(key, int32(len(topic.Partitions)))
			if leader, ok := image.Leader(topic.Name, index, call.Listener); ok {
				out.NodeID, out.Host, out.Port = leader.ID, leader.Host, leader.Port
			} else {
				err = errcode.New(kerr.CoordinatorNotAvailable, "%s-%d has no leader", topic.Name, index)
			}
		}
		out.ErrorCode, out.ErrorMessage = errcode.Explain(err)
		response.Coordinators = append(response.Coordinators, out)
	}
	if request.Version < manyKeysVersion {
		only := response.Coordinators[0]
		response.ErrorCode, response.ErrorMessage = only.ErrorCode, only.ErrorMessage
		response.NodeID, response.Host, response.Port = only.NodeID, only.Host, only.Port
	}
	return response
}

func (h findCoordinator) topicFor(ctx context.Context, kind int8, version int16) (*metadata.Topic, error) {
	if kind == shareType && version >= shareVersion {
		return nil, errcode.New(kerr.CoordinatorNotAvailable, "a cluster on ZooKeeper has no share groups")
	}
	name, known := coordinatorTopics[kind]
	if !known {
		return nil, errcode.New(kerr.InvalidRequest, "there is no coordinator of type %d", kind)
	}
	clusterImage(ctx, h.metadata)
	ctx, cancel := context.WithTimeout(ctx, autoCreateWait)
	defer cancel()
	topic, err := h.topics.Internal(ctx, name)
	if err != nil {
		h.logger.Warn().Err(err).Msg("a client found no coordinator")
		return nil, errcode.New(kerr.CoordinatorNotAvailable, "%v", err)
	}
	return topic, nil
}

func authorizeFindCoordinator(caller acl.Caller, request *kmsg.FindCoordinatorRequest, serve func() *kmsg.FindCoordinatorResponse) *kmsg.FindCoordinatorResponse {
	resource := coordinated[request.CoordinatorType]
	if resource == nil {
		return serve() // which refuses the type
	}
	response := kmsg.NewPtrFindCoordinatorResponse()
	if request.Version < manyKeysVersion {
		err := require(caller, acl.Describe, resource(request.CoordinatorKey))
		if err == nil {
			return serve()
		}
		response.NodeID, response.Port = -1, -1
		response.ErrorCode, response.ErrorMessage = errcode.Explain(err)
		return response
	}
	denied := removeUnauthorized(&request.CoordinatorKeys, func(key string) bool { return caller.May(acl.Describe, resource(key)) })
	if len(request.CoordinatorKeys) > 0 { // serving may create the internal topic
		response = serve()
	}
	code, message := errcode.Explain(errDenied(acl.Describe, resource("").Type))
	for _, key := range denied {
		response.Coordinators = append(response.Coordinators,
			kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: code, ErrorMessage: message})
	}
	return response
}

// coordinated gives the resource that a key names, by coordinator type.
var coordinated = map[int8]func(string) acl.Resource{0: acl.Group, 1: acl.TransactionalID}

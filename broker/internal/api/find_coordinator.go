package api

import (
	"context"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/admin"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/consumergroup"
)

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
			index := consumergroup.PartitionFor(key, int32(len(topic.Partitions)))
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

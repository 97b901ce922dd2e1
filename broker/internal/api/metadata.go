package api

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/admin"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/quota"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/settings"
)

func metadataAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.Metadata, maxVersion: 12, maxBytes: maxDefaultRequestBytes,
		charge:    chargeFullTime,
		authorize: byHandler,
		serve:     withCall(describeMetadata{p.ClusterID, p.Metadata, p.Settings, p.Topics, p.ACLs, p.Quotas}.serve),
	}
}

// The Metadata versions at which something changes.
const (
	autoCreateFlagVersion   = 4
	listenerNotFoundVersion = 6
	metadataByIDVersion     = 12
)

type describeMetadata struct {
	clusterID string
	metadata  *metadata.Cache
	settings  *liveconfig.Store
	topics    *admin.Topics
	acls      *acl.Authorizer
	quotas    *quota.Quotas
}

func (h describeMetadata) serve(ctx context.Context, call *server.Call, request *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	if slices.ContainsFunc(request.Topics, func(t kmsg.MetadataRequestTopic) bool {
		return (t.Topic == nil || hasID(t)) && (request.Version < metadataByIDVersion || !hasID(t))
	}) {
		return refuseMetadata(request)
	}
	if slices.ContainsFunc(request.Topics, hasID) { // Kafka then ignores the topics that have only a name
		request.Topics = slices.DeleteFunc(request.Topics, func(t kmsg.MetadataRequestTopic) bool { return !hasID(t) })
	}
	image := clusterImage(ctx, h.metadata)
	view := metadataView{image, call.Listener, request, principalOf(h.acls, call)}
	response := kmsg.NewPtrMetadataResponse()
	if request.Topics == nil || (request.Version == 0 && len(request.Topics) == 0) {
		for _, topic := range image.Topics() {
			if view.caller.Could(acl.Describe, acl.Topic(topic.Name)) {
				response.Topics = append(response.Topics, view.topic(topic))
			}
		}
	} else {
		absent := h.autoCreate(ctx, call, image, request)
		view.image = h.metadata.Image()
		response.Topics = view.requested(absent)
	}
	for _, b := range view.image.Brokers {
		if endpoint, ok := b.Endpoints[call.Listener]; ok {
			response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: b.ID, Host: endpoint.Host, Port: endpoint.Port, Rack: b.Rack})
		}
	}
	response.ClusterID, response.ControllerID = &h.clusterID, view.image.Controller
	response.AuthorizedOperations = operationsOnCluster(view.caller, request.IncludeClusterAuthorizedOperations)
	return response
}

func hasID(topic kmsg.MetadataRequestTopic) bool { return topic.TopicID != [16]byte{} }

// refuseMetadata answers a request that names a topic in a way that its version does not allow.
func refuseMetadata(request *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	response := kmsg.NewPtrMetadataResponse()
	for _, asked := range request.Topics {
		out := kmsg.NewMetadataResponseTopic()
		out.ErrorCode, out.Topic, out.TopicID = kerr.InvalidRequest.Code, cmp.Or(asked.Topic, new("")), asked.TopicID
		response.Topics = append(response.Topics, out)
	}
	return response
}

// autoCreate makes the unknown topics if it may, and returns what to say of each that is still absent.
func (h describeMetadata) autoCreate(ctx context.Context, call *server.Call, image *metadata.Image, request *kmsg.MetadataRequest) map[string]error {
	if request.Version >= autoCreateFlagVersion && !request.AllowAutoTopicCreation || !h.settings.Broker().Bool(settings.AutoCreateTopicsEnable) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, autoCreateWait)
	defer cancel()
	caller, absent := principalOf(h.acls, call), map[string]error{}
	var created []string
	for _, asked := range request.Topics {
		if hasID(asked) || image.Topic(*asked.Topic) != nil || !caller.Could(acl.Describe, acl.Topic(*asked.Topic)) {
			continue
		}
		name, err := *asked.Topic, cmp.Or(requireCreate(caller, *asked.Topic), ctx.Err())
		if err == nil && len(image.Brokers) > 0 {
			err = h.topics.AutoCreate(ctx, name)
			if err == nil {
				created = append(created, name)
				// As in Kafka this counts against later requests, and is never refused itself.
				h.quotas.Meter(quota.Mutations, call.Principal, call.ClientID).Charge(float64(h.settings.Broker().Int(settings.NumPartitions)))
			}
		}
		if code := errcode.Of(err); code == 0 || code == kerr.RequestTimedOut.Code || code == kerr.TopicAlreadyExists.Code {
			err = kerr.LeaderNotAvailable
		}
		absent[name] = err
	}
	for _, name := range created {
		_ = h.topics.AwaitLeaders(ctx, name, 0, 1) // the client asks again
	}
	return absent
}

// metadataView is an image as one request sees it.
type metadataView struct {
	image    *metadata.Image
	listener string
	request  *kmsg.MetadataRequest
	caller   acl.Caller
}

func (v metadataView) requested(absent map[string]error) (outs []kmsg.MetadataResponseTopic) {
	type key struct {
		name string
		id   [16]byte
	}
	seen := map[key]bool{}
	for _, asked := range v.request.Topics {
		k := key{id: asked.TopicID}
		if !hasID(asked) {
			k.name = *asked.Topic
		}
		if seen[k] {
			continue
		}
		seen[k] = true
		topic, err := v.find(asked, absent)
		if err == nil {
			outs = append(outs, v.topic(topic))
			continue
		}
		out := kmsg.NewMetadataResponseTopic()
		out.ErrorCode, out.TopicID = errcode.Of(err), k.id
		if !hasID(asked) {
			out.Topic = new(k.name)
		}
		if !hasID(asked) && out.ErrorCode != topicDenied {
			out.IsInternal, out.AuthorizedOperations = metadata.IsInternal(k.name), v.operations(k.name)
		}
		outs = append(outs, out)
	}
	return outs
}

func (v metadataView) find(asked kmsg.MetadataRequestTopic, absent map[string]error) (*metadata.Topic, error) {
	if hasID(asked) {
		if topic := v.image.TopicByID(asked.TopicID); topic != nil {
			return topic, require(v.caller, acl.Describe, acl.Topic(topic.Name))
		}
		return nil, kerr.UnknownTopicID
	}
	// Whether the topic exists is part of what is denied.
	if !v.caller.May(acl.Describe, acl.Topic(*asked.Topic)) {
		return nil, kerr.TopicAuthorizationFailed
	}
	if topic := v.image.Topic(*asked.Topic); topic != nil {
		return topic, nil
	}
	if err := absent[*asked.Topic]; errors.Is(err, kerr.TopicAuthorizationFailed) {
		return nil, err
	}
	return nil, cmp.Or(metadata.CheckTopicName(*asked.Topic), absent[*asked.Topic], error(kerr.UnknownTopicOrPartition))
}

func (v metadataView) operations(topic string) int32 {
	if !v.request.IncludeTopicAuthorizedOperations {
		return notAsked
	}
	return topicOperations & v.caller.Operations(acl.Topic(topic))
}

func (v metadataView) topic(topic *metadata.Topic) kmsg.MetadataResponseTopic {
	out := kmsg.MetadataResponseTopic{
		Topic: &topic.Name, TopicID: topic.ID, IsInternal: metadata.IsInternal(topic.Name),
		Partitions:           make([]kmsg.MetadataResponseTopicPartition, len(topic.Partitions)),
		AuthorizedOperations: v.operations(topic.Name),
	}
	for i, p := range topic.Partitions {
		out.Partitions[i] = v.partition(p)
	}
	return out
}

func (v metadataView) partition(p metadata.Partition) kmsg.MetadataResponseTopicPartition {
	out := kmsg.MetadataResponseTopicPartition{
		Partition: p.Index, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: p.Offline,
	}
	if v.request.Version == 0 { // its clients expect to find every replica among the brokers
		out.Replicas = slices.DeleteFunc(slices.Clone(p.Replicas), v.unreachable)
		out.ISR = slices.DeleteFunc(slices.Clone(p.ISR), v.unreachable)
	}
	switch {
	case v.unreachable(p.Leader):
		out.Leader, out.ErrorCode = metadata.NoBroker, kerr.LeaderNotAvailable.Code
		if v.image.Broker(p.Leader) != nil && v.request.Version >= listenerNotFoundVersion {
			out.ErrorCode = kerr.ListenerNotFound.Code
		}
	case len(out.Replicas) < len(p.Replicas):
		out.ErrorCode = kerr.ReplicaNotAvailable.Code
	}
	return out
}

func (v metadataView) unreachable(broker int32) bool {
	_, ok := v.image.Endpoint(broker, v.listener)
	return !ok
}

package api

import (
	"context"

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

func deleteTopicsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.DeleteTopics, maxVersion: 6, maxBytes: maxDefaultRequestBytes,
		authorize: byHandler,
		serve:     withCall(deleteTopics{p.Member, p.Topics, p.Metadata, p.Settings, p.ACLs, p.Quotas}.serve),
	}
}

// The first DeleteTopics versions whose clients know TOPIC_DELETION_DISABLED, and that a quota may refuse.
const deletionDisabledVersion, strictDeleteVersion = 3, 5

type deleteTopics struct {
	controller controllerStatus
	topics     *admin.Topics
	metadata   *metadata.Cache
	settings   *liveconfig.Store
	acls       *acl.Authorizer
	quotas     *quota.Quotas
}

// topicRef names a topic by name or by id.
type topicRef struct {
	name  string
	named bool
	id    [16]byte
}

func (h deleteTopics) serve(ctx context.Context, call *server.Call, request *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	wait, cancel := context.WithTimeout(ctx, millis(request.TimeoutMillis))
	defer cancel()
	response := kmsg.NewPtrDeleteTopicsResponse()
	caller, budget := principalOf(h.acls, call), mutationsOf(h.quotas, call, strictDeleteVersion)
	marked := map[int]*metadata.Topic{}
	for ref, refusal := range onController(h.controller, topicRefs(request), func(ref topicRef) topicRef { return ref }) {
		out, err := kmsg.DeleteTopicsResponseTopic{TopicID: ref.id}, refusal
		if ref.named {
			out.Topic = &ref.name
		}
		var topic *metadata.Topic
		if err == nil {
			topic, err = h.find(caller, request.Version, ref)
		}
		if err == nil {
			out.Topic = &topic.Name
			err = require(caller, acl.Delete, acl.Topic(topic.Name))
		}
		if err == nil {
			err = budget.charge(len(topic.Partitions))
		}
		if err == nil {
			err = h.topics.Delete(ctx, topic.Name)
		}
		switch {
		case err != nil:
		case request.TimeoutMillis <= 0:
			err = errNotAwaited
		default:
			marked[len(response.Topics)] = topic
		}
		out.ErrorCode, out.ErrorMessage = errcode.Explain(err)
		response.Topics = append(response.Topics, out)
	}
	for i, topic := range marked {
		response.Topics[i].ErrorCode, response.Topics[i].ErrorMessage = errcode.Explain(h.topics.AwaitDeleted(wait, topic))
	}
	response.ThrottleMillis = budget.throttleMillis()
	return response
}

// topicRefs drops repeats, since deleting twice is no error.
func topicRefs(request *kmsg.DeleteTopicsRequest) []topicRef {
	var refs []topicRef
	for _, name := range request.TopicNames {
		refs = append(refs, topicRef{name: name, named: true})
	}
	for _, t := range request.Topics {
		if t.Topic == nil {
			refs = append(refs, topicRef{id: t.TopicID})
		} else {
			refs = append(refs, topicRef{*t.Topic, true, t.TopicID})
		}
	}
	return distinct(refs, func(ref topicRef) topicRef { return ref })
}

// find resolves a topic without revealing to an unauthorized caller whether a name exists, or which
// name an id has.
func (h deleteTopics) find(caller acl.Caller, version int16, ref topicRef) (*metadata.Topic, error) {
	if !h.settings.Broker().Bool(settings.DeleteTopicEnable) {
		code := kerr.TopicDeletionDisabled
		if version < deletionDisabledVersion {
			code = kerr.InvalidRequest
		}
		return nil, errcode.New(code, "the controller has delete.topic.enable=false")
	}
	image := h.metadata.Image()
	switch {
	case ref.named && ref.id != [16]byte{}:
		return nil, errcode.New(kerr.InvalidRequest, "give a topic's name or its id, not both")
	case ref.named && !caller.May(acl.Delete, acl.Topic(ref.name)):
		return nil, errDenied(acl.Delete, kmsg.ACLResourceTypeTopic)
	case ref.named && image.Topic(ref.name) != nil:
		return image.Topic(ref.name), nil
	case ref.named:
		return nil, errcode.New(kerr.UnknownTopicOrPartition, "there is no topic %q", ref.name)
	case image.TopicByID(ref.id) == nil:
		return nil, errcode.New(kerr.UnknownTopicID, "no topic has that id")
	}
	topic := image.TopicByID(ref.id)
	return topic, require(caller, acl.Describe, acl.Topic(topic.Name))
}

package api

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/acl"
	"github.com/klamm/klamm/broker/internal/admin"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/quota"
	"github.com/klamm/klamm/broker/internal/server"
)

func createTopicsAPI(p *parts) descriptor {
	return descriptor{
		key: kmsg.CreateTopics, maxVersion: 7, maxBytes: maxDefaultRequestBytes,
		authorize: byHandler,
		serve:     withUndelete(p, withCall(createTopics{p.Member, p.Topics, p.Settings, p.ACLs, p.Quotas}.serve)),
	}
}

// strictCreateVersion is the first CreateTopics that a quota may refuse.
const strictCreateVersion = 6

// createTopics writes every topic first and then waits for their leaders.
type createTopics struct {
	controller controllerStatus
	topics     *admin.Topics
	settings   *liveconfig.Store
	acls       *acl.Authorizer
	quotas     *quota.Quotas
}

func (h createTopics) serve(ctx context.Context, call *server.Call, request *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	wait, cancel := context.WithTimeout(ctx, millis(request.TimeoutMillis))
	defer cancel()
	response := kmsg.NewPtrCreateTopicsResponse()
	caller, budget := principalOf(h.acls, call), mutationsOf(h.quotas, call, strictCreateVersion)
	for asked, refusal := range onController(h.controller, request.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }) {
		out, err := kmsg.NewCreateTopicsResponseTopic(), refusal
		out.Topic = asked.Topic
		if err == nil {
			err = requireCreate(caller, asked.Topic)
		}
		if err == nil {
			err = h.create(ctx, asked, request.ValidateOnly, budget, &out)
		}
		if !errors.Is(err, kerr.NotController) && !caller.Could(acl.DescribeConfigs, acl.Topic(asked.Topic)) {
			out.ConfigErrorCode = topicDenied
		}
		out.ErrorCode, out.ErrorMessage = errcode.Explain(err)
		response.Topics = append(response.Topics, out)
	}
	for i := range response.Topics {
		out, err := &response.Topics[i], errNotAwaited
		if out.ErrorCode != 0 || request.ValidateOnly {
			continue
		}
		if request.TimeoutMillis > 0 {
			err = h.topics.AwaitLeaders(wait, out.Topic, 0, int(out.NumPartitions))
		}
		out.ErrorCode, out.ErrorMessage = errcode.Explain(err)
		if err != nil {
			out.NumPartitions, out.ReplicationFactor, out.Configs = -1, -1, nil
		}
	}
	for i := range response.Topics {
		if out := &response.Topics[i]; out.ConfigErrorCode != 0 {
			out.TopicID, out.NumPartitions, out.ReplicationFactor, out.Configs = [16]byte{}, -1, -1, nil
			if out.ErrorCode != 0 && out.ErrorCode != topicDenied { // as in Kafka
				out.ConfigErrorCode = 0
			}
		}
	}
	response.ThrottleMillis = budget.throttleMillis()
	return response
}

// requireCreate lets one who may create on the cluster create any topic.
func requireCreate(caller acl.Caller, topic string) error {
	if caller.Could(acl.Create, acl.Cluster) {
		return nil
	}
	return require(caller, acl.Create, acl.Topic(topic))
}

func (h createTopics) create(ctx context.Context, asked kmsg.CreateTopicsRequestTopic, validateOnly bool, budget *mutations, out *kmsg.CreateTopicsResponseTopic) error {
	topic, err := newTopic(asked)
	if err != nil {
		return err
	}
	assignment, err := h.topics.Plan(topic)
	if err == nil && !validateOnly {
		err = budget.charge(len(assignment))
		if err == nil {
			out.TopicID, err = h.topics.Create(ctx, topic, assignment)
		}
	}
	if err != nil {
		return err
	}
	out.NumPartitions, out.ReplicationFactor = int32(len(assignment)), int16(len(assignment[0]))
	for _, e := range h.settings.Broker().DescribeTopic(topic.Config) {
		out.Configs = append(out.Configs,
			kmsg.CreateTopicsResponseTopicConfig{Name: e.Name, Value: e.Value, ReadOnly: e.ReadOnly, Source: int8(e.Source), IsSensitive: e.Sensitive})
	}
	return nil
}

func newTopic(asked kmsg.CreateTopicsRequestTopic) (admin.NewTopic, error) {
	topic := admin.NewTopic{
		Name: asked.Topic, Partitions: asked.NumPartitions, ReplicationFactor: int(asked.ReplicationFactor),
		Assignment: make([][]int32, len(asked.ReplicaAssignment)), Config: map[string]string{},
	}
	for _, p := range asked.ReplicaAssignment {
		if p.Partition < 0 || int(p.Partition) >= len(topic.Assignment) || topic.Assignment[p.Partition] != nil {
			return topic, errcode.New(kerr.InvalidReplicaAssignment, "partitions must be numbered from 0 without gap or repeat, and %d is not", p.Partition)
		}
		topic.Assignment[p.Partition] = p.Replicas
	}
	for _, config := range asked.Configs {
		if config.Value == nil {
			return topic, errcode.New(kerr.InvalidConfig, "%s has a null value", config.Name)
		}
		topic.Config[config.Name] = *config.Value
	}
	return topic, nil
}

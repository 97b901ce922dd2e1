package admin

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/settings"
)

// AutoCreate creates a topic that a client has asked about, unless someone just has.
func (t *Topics) AutoCreate(ctx context.Context, name string) error {
	topic, replicasKey := t.autoCreatedTopic(name)
	assignment, err := t.Plan(topic)
	if err == nil {
		_, err = t.Create(ctx, topic, assignment)
	}
	switch {
	case errors.Is(err, kerr.TopicAlreadyExists):
		return nil
	case errors.Is(err, kerr.InvalidReplicationFactor):
		return fmt.Errorf("%w: start more brokers or lower %s", err, replicasKey)
	}
	return err
}

// autoCreatedTopic returns the topic to create automatically, and the setting that gives its replication factor.
func (t *Topics) autoCreatedTopic(name string) (topic NewTopic, replicasKey string) {
	s := t.Configs.Broker()
	topic = NewTopic{Name: name}
	switch name {
	case metadata.OffsetsTopic:
		replicasKey = "offsets.topic.replication.factor"
		topic.Partitions, topic.ReplicationFactor = int32(s.Int(settings.OffsetsTopicNumPartitions)), s.Int(settings.OffsetsTopicReplicationFactor)
		topic.Config = map[string]string{
			"cleanup.policy":   "compact",
			"compression.type": "producer",
			"segment.bytes":    strconv.Itoa(s.Int(settings.OffsetsTopicSegmentBytes)),
		}
	case metadata.TransactionsTopic:
		replicasKey = "transaction.state.log.replication.factor"
		topic.Partitions, topic.ReplicationFactor = int32(s.Int(settings.TransactionStateLogNumPartitions)), s.Int(settings.TransactionStateLogReplicationFactor)
		topic.Config = map[string]string{
			"cleanup.policy":                 "compact",
			"compression.type":               "uncompressed",
			"unclean.leader.election.enable": "false",
			"min.insync.replicas":            strconv.Itoa(s.Int(settings.TransactionStateLogMinISR)),
			"segment.bytes":                  strconv.Itoa(s.Int(settings.TransactionStateLogSegmentBytes)),
		}
	default:
		replicasKey = "default.replication.factor"
		topic.Partitions, topic.ReplicationFactor = Default, Default
	}
	return topic, replicasKey
}

// Internal returns an internal topic, which it creates on first use.
func (t *Topics) Internal(ctx context.Context, name string) (*metadata.Topic, error) {
	if topic := t.Metadata.Image().Topic(name); topic != nil {
		return topic, nil
	}
	if err := t.AutoCreate(ctx, name); err != nil {
		return nil, fmt.Errorf("cannot create %s: %w", name, err)
	}
	image, err := t.Metadata.Await(ctx, func(image *metadata.Image) bool { return image.Topic(name) != nil })
	if err != nil {
		return nil, fmt.Errorf("%s is still being created", name)
	}
	return image.Topic(name), nil
}

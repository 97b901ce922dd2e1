// Package admin carries out administrative changes: it checks them against the
// cluster's metadata and writes them to ZooKeeper, where the controller and the
// brokers pick them up.
//
// It keeps no state but the log level, and is safe for concurrent use. Its errors carry
// Kafka's codes and a message for the operator.
package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/coordinator"
)

// Default asks for the broker's default partition count or replication factor (KIP-464).
const Default = -1

const (
	kraftTopic = "__cluster_metadata"

	deletionWait = time.Second
	deletionPoll = 10 * time.Millisecond
)

// Topics creates, grows and deletes topics.
type Topics struct {
	ZooKeeper *coordinator.Client
	Metadata  *metadata.Cache
	Configs   *liveconfig.Store
}

// NewTopic is a topic to create, by counts or by an assignment.
type NewTopic struct {
	Name              string
	Partitions        int32
	ReplicationFactor int
	Assignment        [][]int32
	Config            map[string]string
}

// topicOutline is a topic in the log of changes.
type topicOutline struct {
	Partitions int               `json:"partitions"`
	Replicas   int               `json:"replicas,omitempty"`
	Settings   map[string]string `json:"settings,omitempty"`
}

// Plan checks a new topic and returns its replica assignment.
func (t *Topics) Plan(topic NewTopic) ([][]int32, error) {
	image, defaults := t.Metadata.Image(), t.Configs.Broker()
	if topic.Name == kraftTopic {
		return nil, errcode.New(kerr.InvalidRequest, "the name %s is reserved for KRaft", kraftTopic)
	}
	if image.Topic(topic.Name) != nil {
		return nil, alreadyExists(topic.Name)
	}
	assignment, err := assign(image, defaults, topic)
	if err = cmp.Or(err, metadata.CheckTopicName(topic.Name), checkCollision(image, topic.Name)); err != nil {
		return nil, err
	}
	if err := defaults.ValidateTopic(topic.Config); err != nil {
		return nil, errcode.New(kerr.InvalidConfig, "%v", err)
	}
	if err := checkMessageFormat(topic.Config, t.ZooKeeper); err != nil {
		return nil, err
	}
	return assignment, nil
}

func assign(image *metadata.Image, defaults *settings.Settings, topic NewTopic) ([][]int32, error) {
	if len(topic.Assignment) > 0 {
		if topic.Partitions != Default || topic.ReplicationFactor != Default {
			return nil, errcode.New(kerr.InvalidRequest, "give either a replica assignment or the partition count and replication factor, not both")
		}
		return topic.Assignment, checkAssignment(topic.Assignment, 0, len(topic.Assignment[0]))
	}
	if topic.Partitions == Default {
		topic.Partitions = int32(defaults.Int(settings.NumPartitions))
	}
	if topic.ReplicationFactor == Default && !defaults.IsSet(settings.DefaultReplicationFactor) {
		return placeByDefault(image, topic.Partitions, defaultReplicationFactor(image, defaults))
	}
	if topic.ReplicationFactor == Default {
		topic.ReplicationFactor = defaults.Int(settings.DefaultReplicationFactor)
	}
	return place(image, 0, topic.Partitions, topic.ReplicationFactor, randomStart)
}

// CheckName refuses a name that a user's topic cannot take, whether or not one has it.
func (t *Topics) CheckName(name string) error {
	if name == kraftTopic || name == metadata.OffsetsTopic || name == metadata.TransactionsTopic {
		return errcode.New(kerr.InvalidRequest, "the name %s is reserved", name)
	}
	if image := t.Metadata.Image(); image.Topic(name) == nil {
		return cmp.Or(metadata.CheckTopicName(name), checkCollision(image, name))
	}
	return nil
}

// checkCollision refuses a name that differs from another only in '.' and '_',
// because the two would share their metrics.
func checkCollision(image *metadata.Image, name string) error {
	if !strings.ContainsAny(name, "._") {
		return nil
	}
	folded := strings.ReplaceAll(name, ".", "_")
	for _, other := range image.Topics() {
		if len(other.Name) == len(name) && strings.ReplaceAll(other.Name, ".", "_") == folded {
			return errcode.New(kerr.InvalidTopicException, "topic %q collides with %q: they differ only in '.' and '_'", name, other.Name)
		}
	}
	return nil
}

// alreadyExists has Kafka's wording, which scripts look for.
func alreadyExists(name string) error {
	return errcode.New(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name)
}

// Create writes a planned topic to ZooKeeper and returns its id.
func (t *Topics) Create(ctx context.Context, topic NewTopic, assignment [][]int32) ([16]byte, error) {
	id, err := t.ZooKeeper.CreateTopic(ctx, topic.Name, assignment, topic.Config)
	if errors.Is(err, coordinator.ErrTopicExists) {
		return id, alreadyExists(topic.Name)
	}
	audit.Record(ctx, audit.Change{Action: "topic.create", Resource: topic.Name, New: topicOutline{len(assignment), len(assignment[0]), topic.Config}}, err)
	return id, err
}

// Grow raises a topic's partition count. With a nil assignment the new partitions are placed as if the
// topic had had them from the start. chargeQuota is called for a valid change, and can reject it.
func (t *Topics) Grow(ctx context.Context, name string, count int32, assignment [][]int32, validateOnly bool, chargeQuota func(added int) error) error {
	topic, err := t.read(ctx, name)
	if err != nil {
		return err
	}
	image, had := t.Metadata.Image(), int32(len(topic.Assignment))
	switch {
	case topic.Deleting:
		return errcode.New(kerr.InvalidTopicException, "topic %q is being deleted", name)
	case topic.Reassigning:
		return errcode.New(kerr.ReassignmentInProgress, "topic %q is being reassigned", name)
	case count <= had || had == 0:
		return errcode.New(kerr.InvalidPartitions, "topic %q has %d partitions, so it cannot grow to %d", name, had, count)
	case assignment == nil:
		first := topic.Assignment[0]
		assignment, err = place(image, had, count-had, len(first), func(brokers []coordinator.Broker) int {
			return max(slices.IndexFunc(brokers, func(b coordinator.Broker) bool { return b.ID >= first[0] }), 0)
		})
	case len(assignment) != int(count-had):
		return errcode.New(kerr.InvalidReplicaAssignment, "%d partitions are added, but %d are assigned", count-had, len(assignment))
	default:
		err = errors.Join(checkAssignment(assignment, had, len(topic.Assignment[0])), checkLive(image, assignment))
	}
	if err != nil || validateOnly {
		return err
	}
	if err := chargeQuota(len(assignment)); err != nil {
		return err
	}
	err = t.ZooKeeper.AddPartitions(ctx, name, int(had), assignment)
	audit.Record(ctx, audit.Change{Action: "topic.grow", Resource: name, Old: topicOutline{Partitions: int(had)}, New: topicOutline{Partitions: int(count)}}, err)
	return err
}

func (t *Topics) read(ctx context.Context, name string) (coordinator.Topic, error) {
	if metadata.CheckTopicName(name) != nil {
		return coordinator.Topic{}, noTopic(name)
	}
	return t.ZooKeeper.Topic(ctx, name)
}

func noTopic(name string) error {
	return errcode.New(kerr.UnknownTopicOrPartition, "there is no topic %q", name)
}

// Delete marks a topic for deletion.
func (t *Topics) Delete(ctx context.Context, name string) error {
	change := audit.Change{Action: "topic.delete", Resource: name, Old: audit.Unknown}
	if topic := t.Metadata.Image().Topic(name); topic != nil && len(topic.Partitions) > 0 {
		change.Old = topicOutline{len(topic.Partitions), len(topic.Partitions[0].Replicas), t.Configs.Overrides(name)}
	}
	err := t.ZooKeeper.DeleteTopic(ctx, name)
	audit.Record(ctx, change, err)
	return err
}

// AwaitLeaders waits until a topic has that many partitions and each from the first
// given on has a leader.
func (t *Topics) AwaitLeaders(ctx context.Context, name string, first, count int) error {
	_, err := t.Metadata.Await(ctx, func(image *metadata.Image) bool {
		topic := image.Topic(name)
		return topic != nil && len(topic.Partitions) >= count &&
			!slices.ContainsFunc(topic.Partitions[first:], func(p metadata.Partition) bool { return p.Leader == metadata.NoBroker })
	})
	if err != nil {
		return errcode.New(kerr.RequestTimedOut, "topic %q is recorded, but not all its partitions have a leader yet", name)
	}
	return nil
}

// AwaitDeleted waits until the controller has withdrawn a topic. It then gives the
// replicas a moment to go too, so that the name is usually free when it returns.
func (t *Topics) AwaitDeleted(ctx context.Context, topic *metadata.Topic) error {
	_, err := t.Metadata.Await(ctx, func(image *metadata.Image) bool {
		now := image.Topic(topic.Name)
		return now == nil || now.ID != topic.ID
	})
	if err != nil {
		return errcode.New(kerr.RequestTimedOut, "topic %q is marked for deletion, which has not begun yet", topic.Name)
	}
	if slices.ContainsFunc(topic.Partitions, func(p metadata.Partition) bool { return len(p.Offline) > 0 }) {
		return nil // it finishes when the dead replica returns
	}
	ctx, cancel := context.WithTimeout(ctx, deletionWait)
	defer cancel()
	poll := time.NewTicker(deletionPoll)
	defer poll.Stop()
	for {
		if now, err := t.ZooKeeper.Topic(ctx, topic.Name); err != nil || now.ID != topic.ID {
			return nil //nolint:nilerr // gone, or not worth more waiting
		}
		<-poll.C
	}
}

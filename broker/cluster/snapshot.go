// Package cluster queries brokers for the commands, through Kafka's protocol alone, so it works with
// klamm and Java brokers alike. Package status defines the figures that are derived from the
// responses.
//
// It changes nothing and caches nothing, and one broker's failure never hides the responses of the
// others. Its functions are safe for concurrent use. It is not a public API.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/status"
)

// The topics that brokers keep for themselves.
const (
	OffsetsTopic      = "__consumer_offsets"
	TransactionsTopic = "__transaction_state"
)

// ErrNoTopic is wrapped when a topic that was asked for does not exist.
var ErrNoTopic = errors.New("does not exist")

// Partition is where a partition lives. Leader is -1 while it is offline.
type Partition struct {
	status.ID
	Leader      int32    `json:"leader"`
	LeaderEpoch int32    `json:"leader_epoch"`
	Replicas    []int32  `json:"replicas"`
	ISR         []int32  `json:"isr"`
	TopicID     [16]byte `json:"-"`
}

// Broker is a live broker, as the listener that was asked advertises it.
type Broker struct {
	ID      int32  `json:"id"`
	Address string `json:"address"`
	Rack    string `json:"rack,omitempty"`
}

// Topic is a topic with its partitions in order.
type Topic struct {
	Name       string
	ID         [16]byte
	Internal   bool
	Partitions []Partition
}

// Snapshot is one broker's answer to Metadata, sorted. Controller is -1 if there is none.
type Snapshot struct {
	ClusterID  string
	Controller int32
	Brokers    []Broker
	Topics     []Topic
}

// Read describes the named topics, which must exist, or else all. It creates none.
func Read(ctx context.Context, from kmsg.Requestor, topics ...string) (Snapshot, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = false
	for _, name := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	response, err := request.RequestWith(ctx, from)
	if err != nil {
		return Snapshot{}, err
	}
	s := Snapshot{ClusterID: Text(response.ClusterID), Controller: response.ControllerID}
	for _, b := range response.Brokers {
		s.Brokers = append(s.Brokers, Broker{b.NodeID, net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))), Text(b.Rack)})
	}
	for _, t := range response.Topics {
		switch err := kerr.ErrorForCode(t.ErrorCode); {
		case err == nil:
			s.Topics = append(s.Topics, topicOf(t))
		case len(topics) == 0: // the topic is being created or deleted
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			return s, fmt.Errorf("topic %s %w", Text(t.Topic), ErrNoTopic)
		default:
			return s, fmt.Errorf("topic %q: %w", Text(t.Topic), err)
		}
	}
	slices.SortFunc(s.Brokers, func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
	slices.SortFunc(s.Topics, func(a, b Topic) int { return strings.Compare(a.Name, b.Name) })
	return s, nil
}

// LiveBrokers lists their ids in order, without reading any topic.
func LiveBrokers(ctx context.Context, from kmsg.Requestor) (ids []int32, _ error) {
	response, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(ctx, from)
	if err != nil {
		return nil, err
	}
	for _, b := range response.Brokers {
		ids = append(ids, b.NodeID)
	}
	slices.Sort(ids)
	return ids, nil
}

func topicOf(t kmsg.MetadataResponseTopic) Topic {
	topic := Topic{Name: Text(t.Topic), ID: t.TopicID, Internal: t.IsInternal}
	for _, p := range t.Partitions {
		topic.Partitions = append(topic.Partitions, Partition{
			ID: status.ID{Topic: topic.Name, Index: p.Partition}, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch,
			Replicas: p.Replicas, ISR: append([]int32{}, p.ISR...), TopicID: t.TopicID,
		})
	}
	slices.SortFunc(topic.Partitions, func(a, b Partition) int { return a.Compare(b.ID) })
	return topic
}

// Partitions lists those of every topic.
func (s Snapshot) Partitions() (all []Partition) {
	for _, t := range s.Topics {
		all = append(all, t.Partitions...)
	}
	return all
}

// BrokerIDs lists the live brokers.
func (s Snapshot) BrokerIDs() (ids []int32) {
	for _, b := range s.Brokers {
		ids = append(ids, b.ID)
	}
	return ids
}

// Topic finds a topic by name.
func (s Snapshot) Topic(name string) (Topic, bool) {
	i, found := slices.BinarySearchFunc(s.Topics, name, func(t Topic, name string) int { return strings.Compare(t.Name, name) })
	if !found {
		return Topic{}, false
	}
	return s.Topics[i], true
}

// Partition finds a partition.
func (s Snapshot) Partition(id status.ID) (Partition, bool) {
	topic, _ := s.Topic(id.Topic)
	i, found := slices.BinarySearchFunc(topic.Partitions, id, Partition.Compare)
	if !found {
		return Partition{}, false
	}
	return topic.Partitions[i], true
}

// Only returns the partitions with those numbers, or all if there are none.
func (t Topic) Only(indexes []int32) (chosen []Partition, err error) {
	if len(indexes) == 0 {
		return t.Partitions, nil
	}
	for _, index := range slices.Compact(slices.Sorted(slices.Values(indexes))) {
		if index < 0 || int(index) >= len(t.Partitions) {
			return nil, fmt.Errorf("topic %s has no partition %d; its last is %d", t.Name, index, len(t.Partitions)-1)
		}
		chosen = append(chosen, t.Partitions[index])
	}
	return chosen, nil
}

// LedBy leaves out the partitions whose leader is not among those brokers.
func LedBy(brokers []int32, partitions []Partition) []Partition {
	return slices.DeleteFunc(slices.Clone(partitions), func(p Partition) bool { return !slices.Contains(brokers, p.Leader) })
}

// UsersFirst compares topic names so that internal topics sort last.
func UsersFirst(a, b string) int {
	rank := map[string]int{OffsetsTopic: 1, TransactionsTopic: 2}
	return rank[a] - rank[b]
}

// Without returns the ids that are not among those to leave out.
func Without(ids, out []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(out, id) })
}

// Text reads a nullable string.
func Text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// WithMessage replaces the generic text of a Kafka error with the broker's error message, if there is
// one.
func WithMessage(err error, message string) error {
	if code, ok := errors.AsType[*kerr.Error](err); ok && message != "" {
		return fmt.Errorf("%s (%s)", strings.TrimSuffix(message, "."), code.Message)
	}
	return err
}

package consumergroup

import (
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm/klamm/consumergroup/internal/incremental"
	"github.com/klamm/klamm/consumergroup/internal/rebalance"
)

// consumerProtocol is the one protocol type whose bytes the coordinator looks
// into. Every version of its subscription and assignment starts alike, so only
// that start is read.
const consumerProtocol = incremental.ProtocolType

func subscribedTopics(subscription []byte) (topics []string, ok bool) {
	r := kbin.Reader{Src: subscription}
	r.Int16()
	for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
		topics = append(topics, r.String())
	}
	if !r.Ok() {
		return nil, false
	}
	return topics, true
}

// assignedPartitions is nil for bytes it cannot read.
func assignedPartitions(assignment []byte) map[string][]int32 {
	owned := map[string][]int32{}
	r := kbin.Reader{Src: assignment}
	r.Int16()
	for topics := r.ArrayLen(); topics > 0 && r.Ok(); topics-- {
		topic := r.String()
		for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
			owned[topic] = append(owned[topic], r.Int32())
		}
	}
	if !r.Ok() {
		return nil
	}
	return owned
}

// subscriptions returns a test of whether any member subscribes to a topic. A
// subscription that cannot be read may name every topic.
func subscriptions(group *rebalance.Group) func(topic string) bool {
	subscribed := map[string]bool{}
	for _, m := range group.Members() {
		topics, ok := subscribedTopics(m.ProtocolMetadata)
		if !ok {
			return func(string) bool { return true }
		}
		for _, topic := range topics {
			subscribed[topic] = true
		}
	}
	return func(topic string) bool { return subscribed[topic] }
}

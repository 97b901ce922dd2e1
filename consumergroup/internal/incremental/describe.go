package incremental

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/rebalance"
)

// The types of member in ConsumerGroupDescribe (KIP-1099).
const (
	classicMember  = 0
	consumerMember = 1
)

// Describe returns the group as ConsumerGroupDescribe shows it, less its id.
func (g *Group) Describe(env Env) kmsg.ConsumerGroupDescribeResponseGroup {
	described := kmsg.NewConsumerGroupDescribeResponseGroup()
	described.State, described.Epoch, described.AssignmentEpoch, described.AssignorName = g.State(), g.epoch, g.targetEpoch, g.assignor(env)
	show := func(partitions []Partition) (shown kmsg.Assignment) {
		for topic, indexes := range env.Catalog.named(partitions) {
			shown.TopicPartitions = append(shown.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: topic.ID, Topic: topic.Name, Partitions: indexes})
		}
		return shown
	}
	for _, m := range g.members {
		member := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.id, InstanceID: m.instanceID, RackID: m.rackID, MemberEpoch: m.epoch, ClientID: m.client.ID, ClientHost: m.client.Host,
			SubscribedTopics: m.subscription.names, SubscribedTopicRegex: new(m.subscription.pattern),
			Assignment: show(m.held()), TargetAssignment: show(m.target), MemberType: consumerMember,
		}
		if m.paused {
			member.MemberEpoch = pauseEpoch
		}
		if m.classic != nil {
			member.MemberType = classicMember
		}
		described.Members = append(described.Members, member)
	}
	return described
}

// DescribeClassic returns the group as DescribeGroups would show it if it were classic, less its id.
func (g *Group) DescribeClassic(env Env) kmsg.DescribeGroupsResponseGroup {
	described := kmsg.NewDescribeGroupsResponseGroup()
	described.State, described.ProtocolType = g.State(), ProtocolType
	switch described.State {
	case Stable:
		described.Protocol = g.assignor(env)
	case Assigning, Reconciling:
		described.State = rebalance.PreparingRebalance.String()
	}
	for _, m := range g.members {
		described.Members = append(described.Members, kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.client.ID, ClientHost: m.client.Host,
			ProtocolMetadata: m.classicSubscription(), MemberAssignment: m.classicAssignment(env.Catalog, m.held()),
		})
	}
	return described
}

// Member is a member with its topics, and the partitions that it holds by topic.
type Member struct {
	ID     string
	Topics []string
	Owns   map[string][]int32
}

// Members returns every member. One that subscribes by pattern has the topics that matched.
func (g *Group) Members(catalog *Catalog) []Member {
	members := make([]Member, len(g.members))
	for i, m := range g.members {
		members[i] = Member{ID: m.id, Topics: m.subscription.names, Owns: map[string][]int32{}}
		if m.subscription.pattern != "" {
			topics := slices.Clone(m.subscription.names)
			for _, t := range m.topics {
				topics = append(topics, t.Name)
			}
			slices.Sort(topics)
			members[i].Topics = slices.Compact(topics)
		}
		for topic, indexes := range catalog.named(m.held()) {
			members[i].Owns[topic.Name] = indexes
		}
	}
	return members
}

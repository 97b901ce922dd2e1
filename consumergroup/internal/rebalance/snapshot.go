package rebalance

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// groupValueVersion is the journal format that Kafka 3.9 writes.
const groupValueVersion = 3

// store asks for the group to be journalled with these assignments, or with the current ones if they
// are nil. It returns the Store's id.
func (g *Group) store(assignments map[string][]byte) uint64 {
	g.lastStore++
	g.out.Stores = append(g.out.Stores, Store{g.lastStore, g.value(assignments)})
	return g.lastStore
}

func (g *Group) value(assignments map[string][]byte) *kmsg.GroupMetadataValue {
	value := &kmsg.GroupMetadataValue{
		Version: groupValueVersion, ProtocolType: g.protocolType, Generation: g.generation,
		CurrentStateTimestamp: -1,
	}
	if !g.stateSince.IsZero() {
		value.CurrentStateTimestamp = g.stateSince.UnixMilli()
	}
	if g.leader != nil {
		value.Protocol, value.Leader = new(g.protocol), new(g.leader.id)
	}
	for _, m := range g.members {
		assigned := m.assignment
		if assignments != nil {
			assigned = assignments[m.id]
		}
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.clientID, ClientHost: m.clientHost,
			RebalanceTimeoutMillis: int32(m.rebalanceTimeout.Milliseconds()),
			SessionTimeoutMillis:   int32(m.sessionTimeout.Milliseconds()),
			Subscription:           m.metadata(g.protocol), Assignment: assigned,
		})
	}
	return value
}

// Export returns the group for its change to the consumer protocol (KIP-848), with the names of each
// member's protocols.
func (g *Group) Export() (value *kmsg.GroupMetadataValue, protocols [][]string) {
	value, protocols = g.value(nil), make([][]string, len(g.members))
	for i, described := range g.Members() {
		value.Members[i].Subscription = described.ProtocolMetadata
		for _, p := range g.members[i].protocols {
			protocols[i] = append(protocols[i], p.Name)
		}
	}
	return value, protocols
}

// Converted follows the Restore of a group that has changed from the consumer protocol. Its members
// rebalance, so that their own assignor takes over. One without members is journalled at once.
func (g *Group) Converted(now time.Time) Effects {
	if g.state == Empty {
		g.store(nil)
	} else {
		g.beginRebalance(now, Cause{Reason: "group changed to the classic protocol"})
	}
	return g.take()
}

// Restore rebuilds a group from its last journal record. It is Stable in the
// same generation, and every member starts a fresh session, so the members of
// a healthy group never notice that their coordinator changed.
func Restore(config Config, now time.Time, value *kmsg.GroupMetadataValue) (*Group, Effects) {
	g := &Group{config: config, generation: value.Generation, protocolType: value.ProtocolType}
	if value.Version >= 2 && value.CurrentStateTimestamp >= 0 {
		g.stateSince = time.UnixMilli(value.CurrentStateTimestamp)
	}
	if len(value.Members) == 0 {
		return g, Effects{}
	}
	g.state, g.out.MembersChanged = Stable, true
	if value.Protocol != nil {
		g.protocol = *value.Protocol
	}
	for _, stored := range value.Members {
		m := &member{
			id: stored.MemberID, instanceID: stored.InstanceID, clientID: stored.ClientID, clientHost: stored.ClientHost,
			sessionTimeout: millis(stored.SessionTimeoutMillis), rebalanceTimeout: millis(stored.RebalanceTimeoutMillis),
			assignment: stored.Assignment, restored: true,
		}
		if value.Version == 0 {
			m.rebalanceTimeout = m.sessionTimeout
		}
		m.renewSession(now)
		g.add(m, []kmsg.JoinGroupRequestProtocol{{Name: g.protocol, Metadata: stored.Subscription}})
		if value.Leader != nil && *value.Leader == m.id {
			g.leader = m
		}
	}
	if len(g.members) > config.MaxSize {
		g.beginRebalance(now, Cause{Reason: "group is larger than group.max.size"})
	}
	return g, g.take()
}

// Members returns every member with its subscription under the current
// protocol, if it has one, and the assignment it was last given.
func (g *Group) Members() []kmsg.DescribeGroupsResponseGroupMember {
	members := make([]kmsg.DescribeGroupsResponseGroupMember, len(g.members))
	for i, m := range g.members {
		subscription := m.metadata(g.protocol)
		if subscription == nil && len(m.protocols) > 0 {
			subscription = m.protocols[0].Metadata
		}
		members[i] = kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.clientID, ClientHost: m.clientHost,
			ProtocolMetadata: subscription, MemberAssignment: m.assignment,
		}
	}
	return members
}

// Describe returns the group as DescribeGroups shows it, less its id. The
// protocol, subscriptions and assignments are shown only while it is Stable.
func (g *Group) Describe() kmsg.DescribeGroupsResponseGroup {
	described := kmsg.NewDescribeGroupsResponseGroup()
	described.State, described.ProtocolType, described.Members = g.state.String(), g.protocolType, g.Members()
	if g.state == Stable {
		described.Protocol = g.protocol
		return described
	}
	for i := range described.Members {
		described.Members[i].ProtocolMetadata, described.Members[i].MemberAssignment = nil, nil
	}
	return described
}

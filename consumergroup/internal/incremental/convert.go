package incremental

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/rebalance"
)

// maxClassicBytes is the largest group that changes back to the classic protocol, which journals all
// members in one record. It leaves room for their assignors' data below max.message.bytes.
const maxClassicBytes = 512 << 10

// FromClassic converts a classic group that has members. They keep their generation and partitions.
// The journal holds the classic group until the new one's header, which follows all of its members.
func FromClassic(env Env, incarnation uint64, classic *rebalance.Group) (*Group, error) {
	value, protocols := classic.Export()
	switch {
	case value.ProtocolType != ProtocolType:
		return nil, errors.New("its members are not consumers")
	case len(value.Members) > min(env.MaxSize, maxMembers):
		return nil, errors.New("it has more members than group.consumer.max.size allows")
	}
	g := New(env.Now, incarnation)
	g.epoch = max(value.Generation, 1)
	g.targetEpoch, g.targetGuessed = g.epoch, true
	reported := make([][]Partition, len(value.Members))
	for i, stored := range value.Members {
		var subscribed kmsg.ConsumerMemberMetadata
		var assignment kmsg.ConsumerMemberAssignment
		err := subscribed.ReadFrom(stored.Subscription)
		if err == nil && len(stored.Assignment) > 0 {
			err = assignment.ReadFrom(stored.Assignment)
		}
		switch {
		case err != nil || subscribed.Version < 0:
			return nil, errors.New("a member's subscription or assignment cannot be read")
		case len(assignment.UserData) > 0:
			return nil, errors.New("its assignor sends data of its own to the members")
		}
		g.lastSerial++
		m := &member{serial: g.lastSerial, profile: g.classicProfile(subscribed, protocols[i], millis(stored.SessionTimeoutMillis))}
		m.id, m.instanceID, m.rebalanceTimeout = stored.MemberID, stored.InstanceID, millis(stored.RebalanceTimeoutMillis)
		m.client = Client{ID: stored.ClientID, Host: stored.ClientHost}
		m.epoch, m.previousEpoch, m.grantEpoch = value.Generation, value.Generation, value.Generation
		for _, topic := range assignment.Topics {
			m.assigned = env.Catalog.appendExisting(m.assigned, topic.Topic, topic.Partitions)
		}
		m.assigned, reported[i] = sorted(m.assigned), ownedIn(env.Catalog, subscribed)
		g.insert(env, m)
		g.touchProfile(m)
	}
	// A cooperative member may still own what the last assignment took from it and gave to nobody (KIP-429).
	for i, m := range g.members {
		m.revoking = g.claim(m, reported[i])
	}
	g.touchHeader()
	return g, nil
}

// insert adds a member that comes with its profile and its progress.
func (g *Group) insert(env Env, m *member) {
	g.members = append(g.members, m)
	g.index(m)
	m.assigned, m.revoking = g.claim(m, m.assigned), g.claim(m, m.revoking)
	m.target, m.repeatAt = m.assigned, env.Now.Add(env.SessionTimeout)
	g.renewSession(env, m)
	g.out.MembersChanged = true
}

// claim makes m the holder of those partitions that have none, and returns them.
func (g *Group) claim(m *member, partitions []Partition) (claimed []Partition) {
	for _, p := range partitions {
		if _, held := g.holds[p]; !held {
			g.holds[p], claimed = hold{member: m, since: m.grantEpoch}, append(claimed, p)
		}
	}
	return claimed
}

// ToClassic returns the group as a classic record, or nil if it cannot change back yet. It can once it
// has only classic members, all in one generation, and nothing left to journal. The classic group must
// begin with a rebalance, unless it is empty. Each assignment includes what its member is still
// revoking, in case the group is converted again before then.
func (g *Group) ToClassic(catalog func() *Catalog, maxSize int) *kmsg.GroupMetadataValue {
	if g.classicMembers < len(g.members) || len(g.members) > maxSize || len(g.journal.queue) > 0 {
		return nil
	}
	value := &kmsg.GroupMetadataValue{Version: 3, ProtocolType: ProtocolType, CurrentStateTimestamp: g.emptySince.UnixMilli()}
	if g.Empty() {
		return value
	}
	first := g.members[0]
	bytes := 4 * len(g.holds)
	for _, m := range g.members {
		bytes += len(m.id) + len(m.client.ID) + len(m.client.Host) + 2*len(m.subscription.key)
		if m.epoch != first.epoch || bytes > maxClassicBytes {
			return nil
		}
	}
	shared := slices.IndexFunc(first.classic.protocols, g.sharedByAll)
	if shared < 0 {
		return nil
	}
	value.Generation, value.Protocol, value.Leader = first.epoch, &first.classic.protocols[shared], new(first.id)
	for _, m := range g.members {
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.client.ID, ClientHost: m.client.Host,
			RebalanceTimeoutMillis: int32(m.rebalanceTimeout.Milliseconds()), SessionTimeoutMillis: int32(m.classic.sessionTimeout.Milliseconds()),
			Subscription: m.classicSubscription(), Assignment: m.classicAssignment(catalog(), m.held()),
		})
	}
	return value
}

func (m *member) classicSubscription() []byte {
	return (&kmsg.ConsumerMemberMetadata{Topics: m.subscription.names}).AppendTo(nil)
}

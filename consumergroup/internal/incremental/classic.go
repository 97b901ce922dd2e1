package incremental

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/rebalance"
)

// A member of the classic protocol takes part as KIP-848 describes. Its generation is its member epoch.
// JoinGroup reports what it owns and is answered at once, with no leader. SyncGroup fetches its
// assignment, and Heartbeat tells it to rejoin whenever it has a step to take.

// ProtocolType is the only type of classic member that can take part.
const ProtocolType = "consumer"

const (
	// newestEmbeddedVersion is the newest known version of a classic subscription and assignment.
	newestEmbeddedVersion = 3
	// versionMemberIDRequired is the JoinGroup version that added MEMBER_ID_REQUIRED (KIP-394).
	versionMemberIDRequired = 4
)

// Join is a JoinGroup request with what the caller knows about it.
type Join struct {
	Request *kmsg.JoinGroupRequest
	Client  Client
	// FreshID is an id never used before, for a member that comes without one.
	FreshID string
}

// Join handles a JoinGroup request. Its reply may be sent once the Seq is replicated.
func (g *Group) Join(env Env, j Join) (*kmsg.JoinGroupResponse, Seq) {
	req := j.Request
	refuse := func(code *kerr.Error) (*kmsg.JoinGroupResponse, Seq) {
		return rebalance.JoinError(req.MemberID, code.Code), g.journal.last
	}
	var protocols []string
	for _, p := range req.Protocols {
		protocols = append(protocols, p.Name)
	}
	if req.ProtocolType != ProtocolType || !slices.ContainsFunc(protocols, g.sharedByAll) {
		return refuse(kerr.InconsistentGroupProtocol)
	}
	var subscribed kmsg.ConsumerMemberMetadata
	err := subscribed.ReadFrom(req.Protocols[0].Metadata)
	id := req.MemberID
	switch {
	case err != nil || subscribed.Version < 0:
		return refuse(kerr.InconsistentGroupProtocol)
	case g.backlogged():
		return rebalance.JoinError(id, kerr.CoordinatorNotAvailable.Code), 0
	case len(id) > maxMemberIDBytes:
		return refuse(kerr.UnknownMemberID)
	case id == "" && req.InstanceID == nil && req.Version >= versionMemberIDRequired && !g.full(env):
		return rebalance.JoinError(j.FreshID, kerr.MemberIDRequired.Code), 0
	case id == "":
		id = j.FreshID
	case req.InstanceID != nil:
		if _, refused := g.identify(id, req.InstanceID); refused != nil {
			return refuse(refused.code)
		}
	}
	m, refused := g.admit(env, id, req.InstanceID)
	if refused != nil {
		return refuse(refused.code)
	}

	next := g.classicProfile(subscribed, protocols, millis(req.SessionTimeoutMillis))
	next.id, next.instanceID, next.client, next.rebalanceTimeout = id, m.instanceID, j.Client, millis(req.RebalanceTimeoutMillis)
	if req.Version == 0 {
		next.rebalanceTimeout = next.classic.sessionTimeout
	}
	g.resume(m)
	g.update(env, m, next)
	g.reconcile(env.Now, m, report{given: true, owned: ownedIn(env.Catalog, subscribed)})
	g.renewSession(env, m)
	g.expectProgress(env.Now, m)
	return &kmsg.JoinGroupResponse{Generation: m.epoch, ProtocolType: new(ProtocolType), Protocol: &protocols[0], MemberID: id}, g.seqFor(m)
}

func (g *Group) sharedByAll(protocol string) bool { return g.support[protocol] == g.classicMembers }

func (g *Group) classicProfile(subscribed kmsg.ConsumerMemberMetadata, protocols []string, sessionTimeout time.Duration) profile {
	seen := map[string]bool{}
	distinct := slices.DeleteFunc(slices.Clone(protocols), func(name string) bool {
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
	return profile{
		rackID: subscribed.Rack, subscription: g.subscription(subscribed.Topics, ""),
		classic: &classicProfile{sessionTimeout, distinct, min(subscribed.Version, newestEmbeddedVersion)},
	}
}

// ownedIn returns what a subscription says that its member owns. One that revokes everything before it
// rejoins says nothing.
func ownedIn(catalog *Catalog, subscribed kmsg.ConsumerMemberMetadata) (owned []Partition) {
	for _, topic := range subscribed.OwnedPartitions {
		owned = catalog.appendExisting(owned, topic.Topic, topic.Partitions)
	}
	return sorted(owned)
}

func (c *Catalog) appendExisting(partitions []Partition, topic string, indexes []int32) []Partition {
	for _, index := range indexes {
		if p, exists := c.Partition(topic, index); exists {
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// classicSender returns the member that a SyncGroup or a Heartbeat comes from, with the target up to date.
func (g *Group) classicSender(env Env, memberID string, instanceID *string, generation int32) (*member, int16) {
	m, refused := g.identify(memberID, instanceID)
	switch {
	case refused != nil:
		return nil, refused.code.Code
	case m.classic == nil:
		return nil, kerr.UnknownMemberID.Code
	case generation != m.epoch:
		return nil, kerr.IllegalGeneration.Code
	}
	g.update(env, m, m.profile)
	g.renewSession(env, m)
	return m, 0
}

// Sync handles a SyncGroup request. Its reply may be sent once the Seq is replicated.
func (g *Group) Sync(env Env, req *kmsg.SyncGroupRequest) (*kmsg.SyncGroupResponse, Seq) {
	m, code := g.classicSender(env, req.MemberID, req.InstanceID, req.Generation)
	switch {
	case code != 0:
	case req.ProtocolType != nil && *req.ProtocolType != ProtocolType, req.Protocol != nil && !slices.Contains(m.classic.protocols, *req.Protocol):
		code = kerr.InconsistentGroupProtocol.Code
	case m.epoch < g.targetEpoch && len(m.revoking) == 0, m.holdsUnsubscribed():
		g.expectProgress(env.Now, m)
		code = kerr.RebalanceInProgress.Code
	}
	if code != 0 {
		return rebalance.SyncError(code), g.journal.last
	}
	m.due = time.Time{}
	if len(m.revoking) > 0 {
		g.expectProgress(env.Now, m)
	}
	return &kmsg.SyncGroupResponse{ProtocolType: req.ProtocolType, Protocol: req.Protocol, MemberAssignment: m.classicAssignment(env.Catalog, m.assigned)}, g.seqFor(m)
}

func (m *member) holdsUnsubscribed() bool {
	return m.topicsChanged && slices.ContainsFunc(m.assigned, func(p Partition) bool { return !m.mayOwn(p) })
}

func (m *member) classicAssignment(catalog *Catalog, partitions []Partition) []byte {
	var assignment kmsg.ConsumerMemberAssignment
	if m.classic != nil {
		assignment.Version = m.classic.version
	}
	for topic, indexes := range catalog.named(partitions) {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: topic.Name, Partitions: indexes})
	}
	return assignment.AppendTo(nil)
}

// ClassicHeartbeat keeps a classic member's session alive and returns the reply's error code.
func (g *Group) ClassicHeartbeat(env Env, req *kmsg.HeartbeatRequest) int16 {
	m, code := g.classicSender(env, req.MemberID, req.InstanceID, req.Generation)
	if code != 0 {
		return code
	}
	if m.epoch < g.targetEpoch || len(m.revoking) > 0 || m.waiting && !g.blocked(m) {
		g.expectProgress(env.Now, m)
		return kerr.RebalanceInProgress.Code
	}
	return 0
}

// Leave handles a LeaveGroup request, which an operator may send for members of either protocol. It
// returns an error code for each, to be sent once the Seq is replicated.
func (g *Group) Leave(now time.Time, leaving []kmsg.LeaveGroupRequestMember) ([]int16, Seq) {
	codes := make([]int16, len(leaving))
	var last *member
	for i, who := range leaving {
		if who.MemberID == "" && who.InstanceID != nil && g.static[*who.InstanceID] != nil {
			who.MemberID = g.static[*who.InstanceID].id
		}
		m, refused := g.identify(who.MemberID, who.InstanceID)
		if refused != nil {
			codes[i] = refused.code.Code
			continue
		}
		g.remove(now, m)
		last = m
	}
	if last != nil {
		g.afterRemovals("member left", last)
	}
	return codes, g.journal.last
}

package rebalance

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxPendingMembers bounds Group.pendingMembers.
	maxPendingMembers = 10_000

	// The JoinGroup versions that added MEMBER_ID_REQUIRED (KIP-394) and SkipAssignment (KIP-814).
	versionMemberIDRequired = 4
	versionSkipAssignment   = 9
)

// Join is a JoinGroup request with what the caller knows about it.
type Join struct {
	Ticket               Ticket
	Request              *kmsg.JoinGroupRequest
	ClientID, ClientHost string
	// FreshID is an id never used before, for a member that comes without one.
	FreshID string
}

// initialDelay postpones the first rebalance of an Empty group, so that members that start together
// share it (KIP-134).
type initialDelay struct {
	active         bool
	newMemberAdded bool          // a member joined in the current period
	budget         time.Duration // by how much it may still be prolonged
}

// JoinError returns a JoinGroup reply that carries only an error.
func JoinError(memberID string, code int16) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: code, Generation: -1, MemberID: memberID}
}

// Join handles a JoinGroup request. Its reply is in these or in later Effects.
func (g *Group) Join(now time.Time, j Join) Effects {
	if refusal := g.join(now, j); refusal != nil {
		g.out.Joins = append(g.out.Joins, JoinReply{j.Ticket, refusal})
	}
	return g.finish(now)
}

func (g *Group) join(now time.Time, j Join) (refusal *kmsg.JoinGroupResponse) {
	req := j.Request
	var known *member
	switch _, isPending := g.pendingMembers[req.MemberID]; {
	case req.MemberID == "" && req.InstanceID != nil:
		known = g.static[*req.InstanceID]
	case req.MemberID != "" && (!isPending || req.InstanceID != nil):
		var code int16
		known, code = g.identify(req.MemberID, req.InstanceID)
		if code != 0 {
			return JoinError(req.MemberID, code)
		}
	}
	if !g.hasRoomFor(known) {
		if known != nil {
			g.remove(now, known)
		}
		delete(g.pendingMembers, req.MemberID)
		return JoinError("", kerr.GroupMaxSizeReached.Code)
	}
	protocols := distinct(req.Protocols)
	if !g.supportsProtocols(req.ProtocolType, protocols) {
		if req.ProtocolType != g.protocolType || !slices.ContainsFunc(g.members, func(m *member) bool { return m.restored }) {
			return JoinError(req.MemberID, kerr.InconsistentGroupProtocol.Code)
		}
		// INCONSISTENT_GROUP_PROTOCOL is fatal to a client, and the journal holds only one protocol
		// for each member. So rebalance first, to learn all that they support.
		g.beginRebalance(now, Cause{Reason: "a client asked for another protocol after a failover", MemberID: req.MemberID, ClientHost: j.ClientHost})
		return JoinError(req.MemberID, kerr.CoordinatorLoadInProgress.Code)
	}

	switch {
	case req.MemberID == "" && known != nil:
		g.replaceStatic(now, known, j, protocols)
	case req.MemberID == "" && req.InstanceID == nil && req.Version >= versionMemberIDRequired:
		return g.requireMemberID(now, j)
	case req.MemberID == "":
		g.addNewMember(now, j.FreshID, j, protocols)
	case known == nil:
		delete(g.pendingMembers, req.MemberID)
		g.addNewMember(now, req.MemberID, j, protocols)
	default:
		g.rejoin(now, known, j, protocols)
	}
	return nil
}

// hasRoomFor enforces group.max.size (KIP-389). m is nil for a new member. During a rebalance those
// that join first stay, which is how a group shrinks to a lowered limit.
func (g *Group) hasRoomFor(m *member) bool {
	if g.state != PreparingRebalance {
		return m != nil || len(g.members) < g.config.MaxSize
	}
	return (m != nil && m.joining != 0) || g.joined() < g.config.MaxSize
}

func (g *Group) joined() int {
	n := 0
	for _, m := range g.members {
		if m.joining != 0 {
			n++
		}
	}
	return n
}

// requireMemberID makes a new member join again with an id, so that attempts that time out do not each
// leave a member behind (KIP-394).
func (g *Group) requireMemberID(now time.Time, j Join) *kmsg.JoinGroupResponse {
	if len(g.pendingMembers) >= maxPendingMembers {
		return JoinError("", kerr.CoordinatorNotAvailable.Code)
	}
	if g.pendingMembers == nil {
		g.pendingMembers = map[string]time.Time{}
	}
	g.pendingMembers[j.FreshID] = now.Add(millis(j.Request.SessionTimeoutMillis))
	return JoinError(j.FreshID, kerr.MemberIDRequired.Code)
}

func (g *Group) addNewMember(now time.Time, id string, j Join, protocols []kmsg.JoinGroupRequestProtocol) {
	m := &member{id: id, instanceID: j.Request.InstanceID, clientID: j.ClientID, clientHost: j.ClientHost}
	g.protocolType = j.Request.ProtocolType
	g.add(m, protocols)
	g.holdJoin(now, m, j)
	g.delay.newMemberAdded = g.state == PreparingRebalance && g.generation == 0
	g.beginRebalance(now, m.cause("member joined", j.Request.Reason))
}

func (g *Group) rejoin(now time.Time, m *member, j Join, protocols []kmsg.JoinGroupRequestProtocol) {
	changed := !m.hasProtocols(protocols)
	g.setProtocols(m, protocols)
	g.holdJoin(now, m, j)
	switch {
	case changed:
		g.beginRebalance(now, m.cause("member changed its subscription", j.Request.Reason))
	case g.state == Stable && m == g.leader:
		// Only the leader sees changes, such as new partitions, that call for one.
		g.beginRebalance(now, m.cause("leader rejoined", j.Request.Reason))
	case g.state != PreparingRebalance:
		g.answerJoin(now, m, g.joinResponse(m)) // it missed the first reply
	}
}

// holdJoin keeps the request until the rebalance completes. Any earlier waiting request of the member
// gets REBALANCE_IN_PROGRESS.
func (g *Group) holdJoin(now time.Time, m *member, j Join) {
	g.failWaiting(now, m, kerr.RebalanceInProgress.Code)
	m.joining, m.restored = j.Ticket, false
	m.sessionTimeout = millis(j.Request.SessionTimeoutMillis)
	m.rebalanceTimeout = millis(j.Request.RebalanceTimeoutMillis)
	if j.Request.Version == 0 {
		m.rebalanceTimeout = m.sessionTimeout
	}
}

func (g *Group) beginRebalance(now time.Time, cause Cause) {
	if g.state == PreparingRebalance {
		return
	}
	// A rebalance that restarts keeps its original cause and start time.
	if g.began.IsZero() {
		g.cause, g.began = cause, now
	}
	for _, m := range g.members {
		m.awaitingSync = false
		if m.syncing != 0 {
			g.answerSync(now, m, SyncError(kerr.RebalanceInProgress.Code))
		}
	}
	g.assigning = nil
	clear(g.replacements) // their JoinGroup requests are waiting, so they count as joined

	wait := g.rebalanceTimeout()
	g.delay = initialDelay{}
	if g.state == Empty && g.config.InitialDelay > 0 {
		g.delay = initialDelay{active: true, budget: max(wait-g.config.InitialDelay, 0)}
		wait = g.config.InitialDelay
	}
	g.phaseDeadline = now.Add(wait)
	g.transitionTo(now, PreparingRebalance)
}

func (g *Group) rebalanceTimeout() time.Duration {
	var longest time.Duration
	for _, m := range g.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	return longest
}

func (g *Group) tryCompleteJoin(now time.Time) {
	if now.Before(g.phaseDeadline) {
		if g.delay.active || len(g.pendingMembers) > 0 || g.joined() < len(g.members) {
			return
		}
	} else if g.delay.active && g.delay.newMemberAdded && g.delay.budget > 0 {
		more := min(g.config.InitialDelay, g.delay.budget)
		g.delay = initialDelay{active: true, budget: g.delay.budget - more}
		g.phaseDeadline = now.Add(more)
		return
	}
	g.delay = initialDelay{}

	// A static member stays until its session expires, even if it did not rejoin (KIP-345).
	for _, m := range g.membersWhere(func(m *member) bool { return m.joining == 0 && m.instanceID == nil }) {
		g.remove(now, m)
	}
	if len(g.members) > 0 && g.leader.joining == 0 {
		i := slices.IndexFunc(g.members, func(m *member) bool { return m.joining != 0 })
		if i < 0 {
			// No member has rejoined, so none can lead. The minimum keeps a zero timeout from causing
			// a busy loop.
			g.phaseDeadline = now.Add(max(g.rebalanceTimeout(), time.Second))
			return
		}
		g.leader = g.members[i]
	}
	g.nextGeneration(now)
}

func (g *Group) nextGeneration(now time.Time) {
	g.generation++
	if len(g.members) == 0 {
		g.protocol, g.phaseDeadline = "", time.Time{}
		g.transitionTo(now, Empty)
		g.store(nil)
		g.report(now)
		return
	}
	g.protocol = g.selectProtocol()
	g.phaseDeadline = now.Add(g.rebalanceTimeout())
	g.transitionTo(now, CompletingRebalance)
	for _, m := range g.members {
		m.awaitingSync = true
		if m.joining != 0 {
			g.answerJoin(now, m, g.joinResponse(m))
		}
	}
}

func (g *Group) joinResponse(m *member) *kmsg.JoinGroupResponse {
	resp := &kmsg.JoinGroupResponse{
		Generation: g.generation, ProtocolType: new(g.protocolType), Protocol: new(g.protocol),
		LeaderID: g.leader.id, MemberID: m.id,
	}
	if m == g.leader {
		for _, each := range g.members {
			resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
				MemberID: each.id, InstanceID: each.instanceID, ProtocolMetadata: each.metadata(g.protocol),
			})
		}
	}
	return resp
}

func (g *Group) answerJoin(now time.Time, m *member, resp *kmsg.JoinGroupResponse) {
	g.out.Joins = append(g.out.Joins, JoinReply{m.joining, resp})
	m.joining = 0
	m.renewSession(now)
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }

package rebalance

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxInvited bounds the ids a group has handed out but not seen again.
	maxInvited = 10_000

	// JoinGroup versions that changed what a client can be told.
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

// initialDelay holds back the first join of an Empty group, so that members
// started together share one rebalance.
type initialDelay struct {
	active   bool
	newcomer bool          // someone arrived in the current period
	budget   time.Duration // by how much it may still be prolonged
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
	switch _, invited := g.invited[req.MemberID]; {
	case req.MemberID == "" && req.InstanceID != nil:
		known = g.static[*req.InstanceID]
	case req.MemberID != "" && (!invited || req.InstanceID != nil):
		var code int16
		if known, code = g.identify(req.MemberID, req.InstanceID); code != 0 {
			return JoinError(req.MemberID, code)
		}
	}
	if !g.hasRoomFor(known) {
		if known != nil {
			g.remove(now, known)
		}
		delete(g.invited, req.MemberID)
		return JoinError("", kerr.GroupMaxSizeReached.Code)
	}
	protocols := distinct(req.Protocols)
	if !g.accepts(req.ProtocolType, protocols) {
		if req.ProtocolType != g.protocolType || !slices.ContainsFunc(g.members, func(m *member) bool { return m.restored }) {
			return JoinError(req.MemberID, kerr.InconsistentGroupProtocol.Code)
		}
		// That refusal is fatal to a client, so first hear all that the members offer.
		g.beginRebalance(now, Cause{Reason: "a client asked for another protocol after a failover", MemberID: req.MemberID, ClientHost: j.ClientHost})
		return JoinError(req.MemberID, kerr.CoordinatorLoadInProgress.Code)
	}

	switch {
	case req.MemberID == "" && known != nil:
		g.replaceStatic(now, known, j, protocols)
	case req.MemberID == "" && req.InstanceID == nil && req.Version >= versionMemberIDRequired:
		return g.invite(now, j)
	case req.MemberID == "":
		g.admit(now, j.FreshID, j, protocols)
	case known == nil:
		delete(g.invited, req.MemberID)
		g.admit(now, req.MemberID, j, protocols)
	default:
		g.rejoin(now, known, j, protocols)
	}
	return nil
}

// hasRoomFor takes nil for a newcomer. During a rebalance the places go to
// those who join first, which is how a group shrinks to a lowered limit.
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

// invite makes a newcomer come back with an id, so that one whose first
// attempts time out does not leave a ghost member behind for each.
func (g *Group) invite(now time.Time, j Join) *kmsg.JoinGroupResponse {
	if len(g.invited) >= maxInvited {
		return JoinError("", kerr.CoordinatorNotAvailable.Code)
	}
	if g.invited == nil {
		g.invited = map[string]time.Time{}
	}
	g.invited[j.FreshID] = now.Add(millis(j.Request.SessionTimeoutMillis))
	return JoinError(j.FreshID, kerr.MemberIDRequired.Code)
}

func (g *Group) admit(now time.Time, id string, j Join, protocols []kmsg.JoinGroupRequestProtocol) {
	m := &member{id: id, instanceID: j.Request.InstanceID, clientID: j.ClientID, clientHost: j.ClientHost}
	g.protocolType = j.Request.ProtocolType
	g.add(m, protocols)
	g.await(now, m, j)
	g.delay.newcomer = g.state == PreparingRebalance && g.generation == 0
	g.beginRebalance(now, m.cause("member joined", j.Request.Reason))
}

func (g *Group) rejoin(now time.Time, m *member, j Join, protocols []kmsg.JoinGroupRequestProtocol) {
	changed := !m.offers(protocols)
	g.offer(m, protocols)
	g.await(now, m, j)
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

// await parks the request. One the member had parked before is sent back.
func (g *Group) await(now time.Time, m *member, j Join) {
	g.refuseWaiting(now, m, kerr.RebalanceInProgress.Code)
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
	// A rebalance that starts over keeps its first cause and its clock.
	if g.began.IsZero() {
		g.cause, g.began = cause, now
	}
	for _, m := range g.members {
		m.owesSync = false
		if m.syncing != 0 {
			g.answerSync(now, m, SyncError(kerr.RebalanceInProgress.Code))
		}
	}
	g.assigning = nil
	clear(g.swaps) // their members are parked, and so have joined this rebalance

	wait := g.rebalanceTimeout()
	g.delay = initialDelay{}
	if g.state == Empty && g.config.InitialDelay > 0 {
		g.delay = initialDelay{active: true, budget: max(wait-g.config.InitialDelay, 0)}
		wait = g.config.InitialDelay
	}
	g.phaseEnds = now.Add(wait)
	g.enter(now, PreparingRebalance)
}

func (g *Group) rebalanceTimeout() time.Duration {
	var longest time.Duration
	for _, m := range g.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	return longest
}

func (g *Group) tryCompleteJoin(now time.Time) {
	if now.Before(g.phaseEnds) {
		if g.delay.active || len(g.invited) > 0 || g.joined() < len(g.members) {
			return
		}
	} else if g.delay.active && g.delay.newcomer && g.delay.budget > 0 {
		more := min(g.config.InitialDelay, g.delay.budget)
		g.delay = initialDelay{active: true, budget: g.delay.budget - more}
		g.phaseEnds = now.Add(more)
		return
	}
	g.delay = initialDelay{}

	// A static member keeps its place until its session ends.
	for _, m := range g.membersWhere(func(m *member) bool { return m.joining == 0 && m.instanceID == nil }) {
		g.remove(now, m)
	}
	if len(g.members) > 0 && g.leader.joining == 0 {
		i := slices.IndexFunc(g.members, func(m *member) bool { return m.joining != 0 })
		if i < 0 {
			// Nobody is here to lead. The floor keeps a zero timeout from spinning.
			g.phaseEnds = now.Add(max(g.rebalanceTimeout(), time.Second))
			return
		}
		g.leader = g.members[i]
	}
	g.nextGeneration(now)
}

func (g *Group) nextGeneration(now time.Time) {
	g.generation++
	if len(g.members) == 0 {
		g.protocol, g.phaseEnds = "", time.Time{}
		g.enter(now, Empty)
		g.store(nil)
		g.report(now)
		return
	}
	g.protocol = g.electProtocol()
	g.phaseEnds = now.Add(g.rebalanceTimeout())
	g.enter(now, CompletingRebalance)
	for _, m := range g.members {
		m.owesSync = true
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
	m.heard(now)
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }

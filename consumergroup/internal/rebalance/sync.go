package rebalance

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// assignment is the leader's assignment while it is being journalled.
type assignment struct {
	store       uint64
	assignments map[string][]byte // by member id
}

// SyncError returns a SyncGroup reply that carries only an error.
func SyncError(code int16) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ErrorCode: code}
}

// Sync handles a SyncGroup request. Its reply is in these or in later Effects.
func (g *Group) Sync(now time.Time, ticket Ticket, req *kmsg.SyncGroupRequest) Effects {
	m, code := g.identifyIn(req.Generation, req.MemberID, req.InstanceID)
	switch {
	case code != 0:
	case req.ProtocolType != nil && *req.ProtocolType != g.protocolType,
		req.Protocol != nil && *req.Protocol != g.protocol:
		code = kerr.InconsistentGroupProtocol.Code
	case g.state == PreparingRebalance:
		code = kerr.RebalanceInProgress.Code
	}
	if code != 0 {
		g.out.Syncs = append(g.out.Syncs, SyncReply{ticket, SyncError(code)})
		return g.take()
	}

	if m.syncing != 0 {
		g.answerSync(now, m, SyncError(kerr.RebalanceInProgress.Code))
	}
	m.syncing, m.awaitingSync = ticket, false
	if !slices.ContainsFunc(g.members, func(m *member) bool { return m.awaitingSync }) {
		g.phaseDeadline = time.Time{}
	}
	switch {
	case g.state == Stable:
		g.answerSync(now, m, g.syncResponse(m))
	case m == g.leader && g.assigning == nil:
		assignments := make(map[string][]byte, len(req.GroupAssignment))
		for _, assigned := range req.GroupAssignment {
			assignments[assigned.MemberID] = assigned.MemberAssignment
		}
		g.assigning = &assignment{store: g.store(assignments), assignments: assignments}
	}
	return g.take()
}

// Stored reports the outcome of a Store: 0, or the code to give the members.
func (g *Group) Stored(now time.Time, id uint64, code int16) Effects {
	if s, ok := g.replacements[id]; ok {
		delete(g.replacements, id)
		g.replacementStored(now, s, code)
	} else if g.assigning != nil && g.assigning.store == id {
		g.assignmentStored(now, code)
	}
	return g.finish(now)
}

func (g *Group) assignmentStored(now time.Time, code int16) {
	if code != 0 {
		for _, m := range g.members {
			g.failWaiting(now, m, code)
		}
		g.beginRebalance(now, g.leader.cause("the assignment could not be stored", nil))
		return
	}
	for _, m := range g.members {
		m.assignment = g.assigning.assignments[m.id]
		if m.syncing != 0 {
			g.answerSync(now, m, g.syncResponse(m))
		}
	}
	g.assigning = nil
	g.transitionTo(now, Stable)
	g.report(now)
}

func (g *Group) syncResponse(m *member) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{
		ProtocolType: new(g.protocolType), Protocol: new(g.protocol), MemberAssignment: m.assignment,
	}
}

func (g *Group) answerSync(now time.Time, m *member, resp *kmsg.SyncGroupResponse) {
	g.out.Syncs = append(g.out.Syncs, SyncReply{m.syncing, resp})
	m.syncing = 0
	m.renewSession(now)
}

package rebalance

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// replacement is a static member's change of id in a Stable group, while it is being journalled. The
// response waits for that, or the next coordinator would fence the new process in favour of the old.
type replacement struct {
	member  *member
	ticket  Ticket
	oldID   string
	canSkip bool // the client understands SkipAssignment
}

// replaceStatic gives m's membership to the process that now claims its instance id, and fences the
// old one (KIP-345).
func (g *Group) replaceStatic(now time.Time, m *member, j Join, protocols []kmsg.JoinGroupRequestProtocol) {
	g.failWaiting(now, m, kerr.FencedInstanceID.Code)
	oldID := m.id
	delete(g.byID, oldID)
	m.id, m.clientID, m.clientHost = j.FreshID, j.ClientID, j.ClientHost
	g.byID[m.id] = m
	g.setProtocols(m, protocols)
	g.holdJoin(now, m, j)
	g.out.MembersChanged = true

	// While CompletingRebalance the leader is assigning to the old id.
	if g.state != Stable || g.selectProtocol() != g.protocol {
		g.beginRebalance(now, m.cause("static member restarted", j.Request.Reason))
		return
	}
	if g.replacements == nil {
		g.replacements = map[uint64]replacement{}
	}
	g.replacements[g.store(nil)] = replacement{m, j.Ticket, oldID, j.Request.Version >= versionSkipAssignment}
}

func (g *Group) replacementStored(now time.Time, s replacement, code int16) {
	m := s.member
	if m.joining != s.ticket {
		return // fenced or removed meanwhile, and answered then
	}
	if code != 0 {
		// The client retries without an id, which starts another replacement.
		g.answerJoin(now, m, JoinError("", code))
		return
	}
	resp := g.joinResponse(m)
	if m == g.leader {
		// A Stable group accepts no new assignment, so the leader is told to skip it (KIP-814). An
		// older client is told that its old id is the leader.
		resp.SkipAssignment = s.canSkip
		if !s.canSkip {
			resp.LeaderID, resp.Members = s.oldID, nil
		}
	}
	g.answerJoin(now, m, resp)
}

package rebalance

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// swap is a static member's change of id in a Stable group, on its way to the
// journal. Unless the journal holds it, the next coordinator would fence the
// new process in favour of the old.
type swap struct {
	member  *member
	ticket  Ticket
	oldID   string
	canSkip bool // the client understands SkipAssignment
}

// replaceStatic hands the place of m to the process that now claims its
// instance id, and fences the one that held it.
func (g *Group) replaceStatic(now time.Time, m *member, j Join, protocols []kmsg.JoinGroupRequestProtocol) {
	g.refuseWaiting(now, m, kerr.FencedInstanceID.Code)
	oldID := m.id
	delete(g.byID, oldID)
	m.id, m.clientID, m.clientHost = j.FreshID, j.ClientID, j.ClientHost
	g.byID[m.id] = m
	g.offer(m, protocols)
	g.await(now, m, j)
	g.out.RosterChanged = true

	// While CompletingRebalance the leader is assigning to the old id.
	if g.state != Stable || g.electProtocol() != g.protocol {
		g.beginRebalance(now, m.cause("static member restarted", j.Request.Reason))
		return
	}
	if g.swaps == nil {
		g.swaps = map[uint64]swap{}
	}
	g.swaps[g.store(nil)] = swap{m, j.Ticket, oldID, j.Request.Version >= versionSkipAssignment}
}

func (g *Group) swapStored(now time.Time, s swap, code int16) {
	m := s.member
	if m.joining != s.ticket {
		return // fenced or removed meanwhile, and answered then
	}
	if code != 0 {
		// The client comes again without an id, which swaps once more.
		g.answerJoin(now, m, JoinError("", code))
		return
	}
	resp := g.joinResponse(m)
	if m == g.leader {
		// A Stable group takes no new assignment. A client too old to be told
		// so is led to believe that its former self still leads.
		resp.SkipAssignment = s.canSkip
		if !s.canSkip {
			resp.LeaderID, resp.Members = s.oldID, nil
		}
	}
	g.answerJoin(now, m, resp)
}

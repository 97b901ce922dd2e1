package rebalance

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxClientReason is how many bytes of a member's reason are logged.
const maxClientReason = 255

type member struct {
	id                   string
	instanceID           *string // set for a static member
	clientID, clientHost string

	sessionTimeout, rebalanceTimeout time.Duration
	protocols                        []kmsg.JoinGroupRequestProtocol // best first, no name twice
	assignment                       []byte
	// restored marks a member known only from the journal, which keeps just the protocol in use.
	restored bool

	// expires is ignored while the member waits for a response, since it cannot heartbeat then. The
	// response restarts its session.
	expires          time.Time
	joining, syncing Ticket
	awaitingSync     bool
}

func (m *member) waiting() bool { return m.joining != 0 || m.syncing != 0 }

func (m *member) renewSession(now time.Time) { m.expires = now.Add(m.sessionTimeout) }

func (m *member) metadata(protocol string) []byte {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata
		}
	}
	return nil
}

func (m *member) hasProtocols(protocols []kmsg.JoinGroupRequestProtocol) bool {
	return slices.EqualFunc(m.protocols, protocols, func(a, b kmsg.JoinGroupRequestProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

func (m *member) cause(reason string, clientReason *string) Cause {
	cause := Cause{Reason: reason, MemberID: m.id, ClientHost: m.clientHost}
	if clientReason != nil {
		cause.ClientReason = (*clientReason)[:min(len(*clientReason), maxClientReason)]
	}
	return cause
}

// distinct drops repeated protocol names, which would otherwise count twice.
func distinct(protocols []kmsg.JoinGroupRequestProtocol) []kmsg.JoinGroupRequestProtocol {
	seen := make(map[string]bool, len(protocols))
	return slices.DeleteFunc(slices.Clone(protocols), func(p kmsg.JoinGroupRequestProtocol) bool {
		repeated := seen[p.Name]
		seen[p.Name] = true
		return repeated
	})
}

// setProtocols replaces the protocols of m.
func (g *Group) setProtocols(m *member, protocols []kmsg.JoinGroupRequestProtocol) {
	for _, p := range m.protocols {
		g.support[p.Name]--
		if g.support[p.Name] == 0 {
			delete(g.support, p.Name)
		}
	}
	m.protocols = protocols
	for _, p := range protocols {
		g.support[p.Name]++
	}
}

// supportsProtocols reports whether one of these protocols is supported by every member.
func (g *Group) supportsProtocols(protocolType string, protocols []kmsg.JoinGroupRequestProtocol) bool {
	if len(g.members) == 0 {
		return protocolType != "" && len(protocols) > 0
	}
	return protocolType == g.protocolType && slices.ContainsFunc(protocols, g.sharedByAll)
}

func (g *Group) sharedByAll(p kmsg.JoinGroupRequestProtocol) bool {
	return g.support[p.Name] == len(g.members)
}

// selectProtocol lets each member vote for its favourite among the protocols
// that all share. The leader's order breaks a tie.
func (g *Group) selectProtocol() string {
	votes := map[string]int{}
	for _, m := range g.members {
		if i := slices.IndexFunc(m.protocols, g.sharedByAll); i >= 0 {
			votes[m.protocols[i].Name]++
		}
	}
	winner, most := "", 0
	for _, p := range g.leader.protocols {
		if votes[p.Name] > most {
			winner, most = p.Name, votes[p.Name]
		}
	}
	return winner
}

func (g *Group) failWaiting(now time.Time, m *member, code int16) {
	if m.joining != 0 {
		id := m.id
		if code == kerr.UnknownMemberID.Code {
			id = ""
		}
		g.answerJoin(now, m, JoinError(id, code))
	}
	if m.syncing != 0 {
		g.answerSync(now, m, SyncError(code))
	}
}

// Heartbeat keeps a member's session alive and returns the reply's error code.
func (g *Group) Heartbeat(now time.Time, req *kmsg.HeartbeatRequest) int16 {
	m, code := g.identifyIn(req.Generation, req.MemberID, req.InstanceID)
	if code != 0 {
		return code
	}
	m.renewSession(now)
	if g.state == PreparingRebalance {
		return kerr.RebalanceInProgress.Code
	}
	return 0
}

// Committer is who an offset commit claims to come from.
type Committer struct {
	Generation    int32
	MemberID      string
	InstanceID    *string
	Transactional bool
}

// ValidateCommit returns 0 if the commit may be stored, or an error code. A member's commit counts as
// a heartbeat.
func (g *Group) ValidateCommit(now time.Time, c Committer) int16 {
	if c.Generation < 0 && g.state == Empty {
		return 0
	}
	// Before TxnOffsetCommit v3 a producer cannot name its group member (KIP-447).
	if c.Transactional && c.Generation < 0 && c.MemberID == "" && c.InstanceID == nil {
		return 0
	}
	m, code := g.identifyIn(c.Generation, c.MemberID, c.InstanceID)
	switch {
	case code != 0 || c.Transactional:
		return code
	case g.state == CompletingRebalance:
		return kerr.RebalanceInProgress.Code
	}
	m.renewSession(now)
	return 0
}

// Leave removes members and returns an error code for each.
func (g *Group) Leave(now time.Time, leaving []kmsg.LeaveGroupRequestMember) ([]int16, Effects) {
	codes := make([]int16, len(leaving))
	for i, who := range leaving {
		if _, ok := g.pendingMembers[who.MemberID]; ok {
			delete(g.pendingMembers, who.MemberID)
			continue
		}
		reason := "member left"
		if who.MemberID == "" && who.InstanceID != nil && g.static[*who.InstanceID] != nil {
			who.MemberID, reason = g.static[*who.InstanceID].id, "static member was removed by request"
		}
		var m *member
		m, codes[i] = g.identify(who.MemberID, who.InstanceID)
		if m != nil {
			g.evict(now, m, m.cause(reason, who.Reason))
		}
	}
	return codes, g.finish(now)
}

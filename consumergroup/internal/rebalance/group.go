// Package rebalance is the state machine of one group under Kafka's classic
// protocol: who belongs to it, in which generation, and with what assignment.
//
// It is pure. Every call is handed the time and returns the Effects its caller
// must carry out; there is no I/O, clock, goroutine or randomness here, and no
// result depends on map order. What stays true:
//
//   - every Ticket handed in is answered exactly once;
//   - no member learns an assignment before the journal holds it;
//   - a group that is not Empty always has a Deadline or a Store outstanding,
//     so no member can stall it for ever.
//
// A Group is not safe for concurrent use.
package rebalance

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// State is where a group stands in the protocol.
type State int8

// The states, named as Kafka names them.
const (
	Empty State = iota
	PreparingRebalance
	CompletingRebalance
	Stable
)

func (s State) String() string {
	return [...]string{"Empty", "PreparingRebalance", "CompletingRebalance", "Stable"}[s]
}

// Config holds the broker's limits on a group.
type Config struct {
	InitialDelay time.Duration
	MaxSize      int
}

// Ticket names a request that waits for its reply. Zero is no ticket.
type Ticket uint64

// Effects is what the caller must do after a step.
type Effects struct {
	Joins  []JoinReply
	Syncs  []SyncReply
	Stores []Store
	// Finished describes the rebalances that ended in this step.
	Finished []Report
	// RosterChanged says that a member left, or that assignments changed.
	RosterChanged bool
}

// JoinReply answers the JoinGroup request that came with Ticket.
type JoinReply struct {
	Ticket   Ticket
	Response *kmsg.JoinGroupResponse
}

// SyncReply answers the SyncGroup request that came with Ticket.
type SyncReply struct {
	Ticket   Ticket
	Response *kmsg.SyncGroupResponse
}

// Store asks for Value to be written to the journal, in the order of asking,
// and for the outcome to be reported to Stored under ID.
type Store struct {
	ID    uint64
	Value *kmsg.GroupMetadataValue
}

// Cause says why a rebalance began and who began it.
type Cause struct {
	Reason string
	// ClientReason is the member's own account, if it gave one.
	ClientReason         string
	MemberID, ClientHost string
}

// Report describes a rebalance that has ended.
type Report struct {
	Cause
	Generation int32
	Members    int
	Took       time.Duration
}

// Group is one group's membership.
type Group struct {
	config Config

	state      State
	stateSince time.Time // zero if a journal record did not say
	generation int32
	// protocolType outlives the members; it is "" for a group that only ever
	// stored offsets.
	protocolType string
	protocol     string
	leader       *member

	members []*member // in order of arrival
	byID    map[string]*member
	static  map[string]*member
	// support counts, for each protocol, the members that offer it.
	support map[string]int
	// invited holds ids that were handed out but not yet used, with their expiry.
	invited map[string]time.Time

	// phaseEnds is when joining is cut off while PreparingRebalance, and
	// afterwards when the members that owe a SyncGroup are evicted.
	phaseEnds time.Time
	delay     initialDelay
	cause     Cause
	began     time.Time

	lastStore uint64
	// assigning is the store that carries this generation's assignment.
	assigning *assignment
	// swaps are the stores that record a static member's new id.
	swaps map[uint64]swap

	out Effects
}

// New returns an Empty group.
func New(config Config, now time.Time) *Group {
	return &Group{config: config, stateSince: now}
}

// State returns where the group stands.
func (g *Group) State() State { return g.state }

// StateSince returns when the group entered its state, or zero if unknown.
func (g *Group) StateSince() time.Time { return g.stateSince }

// Generation returns the number of the last completed join.
func (g *Group) Generation() int32 { return g.generation }

// ProtocolType returns "consumer", "connect" or the like, or "" if no member ever joined.
func (g *Group) ProtocolType() string { return g.protocolType }

// Idle reports whether the group has no member and expects none.
func (g *Group) Idle() bool { return g.state == Empty && len(g.invited) == 0 }

// Deadline returns when Tick must next be called, or zero if never. Heartbeat
// and AdmitCommit only ever move it later, so a timer need not follow them.
func (g *Group) Deadline() time.Time {
	next := g.phaseEnds
	consider := func(t time.Time) {
		if next.IsZero() || t.Before(next) {
			next = t
		}
	}
	for _, m := range g.members {
		if !m.waiting() {
			consider(m.expires)
		}
	}
	for _, expires := range g.invited {
		consider(expires)
	}
	return next
}

// Tick acts on every deadline that has passed.
func (g *Group) Tick(now time.Time) Effects {
	for id, expires := range g.invited {
		if !now.Before(expires) {
			delete(g.invited, id)
		}
	}
	// Judged before any eviction, which would release the waiting members.
	for _, m := range g.membersWhere(func(m *member) bool { return !m.waiting() && !now.Before(m.expires) }) {
		g.evict(now, m, m.cause("member's session timed out", nil))
	}
	if g.state != PreparingRebalance && !g.phaseEnds.IsZero() && !now.Before(g.phaseEnds) {
		g.phaseEnds = time.Time{}
		for _, m := range g.membersWhere(func(m *member) bool { return m.owesSync }) {
			g.evict(now, m, m.cause("member did not send SyncGroup in time", nil))
		}
	}
	return g.finish(now)
}

// Abandon answers every waiting request with code. The group must not be used again.
func (g *Group) Abandon(now time.Time, code int16) Effects {
	for _, m := range g.members {
		g.refuseWaiting(now, m, code)
	}
	return g.take()
}

// finish ends every step that may have changed who the group is waiting for.
func (g *Group) finish(now time.Time) Effects {
	if g.state == PreparingRebalance {
		g.tryCompleteJoin(now)
	}
	return g.take()
}

func (g *Group) take() Effects {
	out := g.out
	g.out = Effects{}
	return out
}

func (g *Group) enter(now time.Time, state State) {
	g.state, g.stateSince = state, now
}

func (g *Group) report(now time.Time) {
	g.out.Finished = append(g.out.Finished, Report{
		Cause: g.cause, Generation: g.generation, Members: len(g.members), Took: now.Sub(g.began),
	})
	g.out.RosterChanged = true
	g.began = time.Time{}
}

func (g *Group) membersWhere(test func(*member) bool) []*member {
	var found []*member
	for _, m := range g.members {
		if test(m) {
			found = append(found, m)
		}
	}
	return found
}

// identify finds the member a request speaks for, or the code that refuses it.
func (g *Group) identify(memberID string, instanceID *string) (*member, int16) {
	if instanceID != nil {
		switch m := g.static[*instanceID]; {
		case m == nil:
			return nil, kerr.UnknownMemberID.Code
		case m.id != memberID:
			return nil, kerr.FencedInstanceID.Code
		}
	}
	if m := g.byID[memberID]; m != nil {
		return m, 0
	}
	return nil, kerr.UnknownMemberID.Code
}

// identifyIn is identify for requests that must name the current generation.
func (g *Group) identifyIn(generation int32, memberID string, instanceID *string) (*member, int16) {
	m, code := g.identify(memberID, instanceID)
	if code == 0 && generation != g.generation {
		return nil, kerr.IllegalGeneration.Code
	}
	return m, code
}

func (g *Group) add(m *member, protocols []kmsg.JoinGroupRequestProtocol) {
	if g.byID == nil {
		g.byID, g.static, g.support = map[string]*member{}, map[string]*member{}, map[string]int{}
	}
	g.members = append(g.members, m)
	g.byID[m.id] = m
	if m.instanceID != nil {
		g.static[*m.instanceID] = m
	}
	if g.leader == nil {
		g.leader = m
	}
	g.offer(m, protocols)
}

func (g *Group) remove(now time.Time, m *member) {
	g.refuseWaiting(now, m, kerr.UnknownMemberID.Code)
	g.offer(m, nil)
	g.members = slices.DeleteFunc(g.members, func(other *member) bool { return other == m })
	delete(g.byID, m.id)
	if m.instanceID != nil {
		delete(g.static, *m.instanceID)
	}
	if g.leader == m {
		g.leader = nil
		if len(g.members) > 0 {
			g.leader = g.members[0]
		}
	}
	g.out.RosterChanged = true
}

func (g *Group) evict(now time.Time, m *member, cause Cause) {
	g.remove(now, m)
	g.beginRebalance(now, cause)
}

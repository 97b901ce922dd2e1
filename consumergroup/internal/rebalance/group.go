// Package rebalance is the state machine of one group under Kafka's classic protocol: its members, its
// generation and its assignment.
//
// It is pure. Every call is given the time and returns the Effects that its caller must perform. There
// is no I/O, clock, goroutine or randomness, and no result depends on map order.
//
// Every Ticket is answered exactly once. No member learns an assignment before the journal
// (__consumer_offsets) holds it. A group that is not Empty always has a Deadline or a Store
// outstanding, so no member can stall it for ever.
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
	// MembersChanged says that a member left, or that assignments changed.
	MembersChanged bool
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

// Store asks the caller to append Value to the journal, in the order of the Stores, and to report the
// outcome to Stored with ID.
type Store struct {
	ID    uint64
	Value *kmsg.GroupMetadataValue
}

// Cause says why a rebalance began and which member caused it.
type Cause struct {
	Reason string
	// ClientReason is the reason that the member sent, if any (KIP-800).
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
	// pendingMembers holds the ids that were returned with MEMBER_ID_REQUIRED but not yet used, with
	// their expiry.
	pendingMembers map[string]time.Time

	// phaseDeadline ends the join phase during PreparingRebalance. After that, it is when members that
	// have not sent SyncGroup are removed.
	phaseDeadline time.Time
	delay         initialDelay
	cause         Cause
	began         time.Time

	lastStore uint64
	// assigning is the store that carries this generation's assignment.
	assigning *assignment
	// replacements are the pending stores that record a static member's new id.
	replacements map[uint64]replacement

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
func (g *Group) Idle() bool { return g.state == Empty && len(g.pendingMembers) == 0 }

// Deadline returns when Tick must next be called, or zero if never. Heartbeat
// and ValidateCommit only ever move it later, so a timer need not follow them.
func (g *Group) Deadline() time.Time {
	next := g.phaseDeadline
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
	for _, expires := range g.pendingMembers {
		consider(expires)
	}
	return next
}

// Tick acts on every deadline that has passed.
func (g *Group) Tick(now time.Time) Effects {
	for id, expires := range g.pendingMembers {
		if !now.Before(expires) {
			delete(g.pendingMembers, id)
		}
	}
	// The expired members are listed before any is removed, since a removal answers the waiting
	// members.
	for _, m := range g.membersWhere(func(m *member) bool { return !m.waiting() && !now.Before(m.expires) }) {
		g.evict(now, m, m.cause("member's session timed out", nil))
	}
	if g.state != PreparingRebalance && !g.phaseDeadline.IsZero() && !now.Before(g.phaseDeadline) {
		g.phaseDeadline = time.Time{}
		for _, m := range g.membersWhere(func(m *member) bool { return m.awaitingSync }) {
			g.evict(now, m, m.cause("member did not send SyncGroup in time", nil))
		}
	}
	return g.finish(now)
}

// Abandon answers every waiting request with code. The group must not be used again.
func (g *Group) Abandon(now time.Time, code int16) Effects {
	for _, m := range g.members {
		g.failWaiting(now, m, code)
	}
	return g.take()
}

// finish completes the join phase if it can, and returns the step's effects.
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

func (g *Group) transitionTo(now time.Time, state State) {
	g.state, g.stateSince = state, now
}

func (g *Group) report(now time.Time) {
	g.out.Finished = append(g.out.Finished, Report{
		Cause: g.cause, Generation: g.generation, Members: len(g.members), Took: now.Sub(g.began),
	})
	g.out.MembersChanged = true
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

// identify returns the member that a request names, or an error code. An instance id whose member id
// has been replaced is fenced (KIP-345).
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
	g.setProtocols(m, protocols)
}

func (g *Group) remove(now time.Time, m *member) {
	g.failWaiting(now, m, kerr.UnknownMemberID.Code)
	g.setProtocols(m, nil)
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
	g.out.MembersChanged = true
}

func (g *Group) evict(now time.Time, m *member, cause Cause) {
	g.remove(now, m)
	g.beginRebalance(now, cause)
}

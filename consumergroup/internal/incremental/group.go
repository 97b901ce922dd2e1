// Package incremental is the state machine of one group under the consumer protocol of KIP-848. The
// coordinator computes a target assignment, and each member moves towards it at its own heartbeats.
// Members of the classic protocol can take part too, while a group changes protocols.
//
// It is pure. Every call is given an Env, and the caller then performs what Effects returns. There is
// no I/O, clock, goroutine or randomness, and no result depends on map order.
//
// Three things stay true. A partition has at most one holder. It gets another only once the journal
// (__consumer_offsets) shows it released, so every part of the journal is a safe state to resume from.
// A reply comes with the Seq that must be replicated before it is sent.
//
// A Group is not safe for concurrent use.
package incremental

import (
	"slices"
	"time"
)

// maxMembers bounds a group, whatever group.consumer.max.size allows.
const maxMembers = 50_000

// Config holds the settings in force for one group.
type Config struct {
	SessionTimeout, HeartbeatInterval time.Duration
	// AssignmentInterval is the least time between two runs of the assignor.
	AssignmentInterval time.Duration
	MaxSize            int
	// Assignors are keys of assignor.ByName. The first is the default.
	Assignors []string
}

// Env is the world at the time of a call.
type Env struct {
	Config
	Now     time.Time
	Catalog *Catalog
}

// Effects is what the caller must do after a step.
type Effects struct {
	// Store, if not nil, is to be journalled as one batch, and its outcome reported to Stored.
	Store *Store
	// Causes says why the group epoch rose.
	Causes []Cause
	// MembersChanged says that Members would return something else.
	MembersChanged bool
}

// Cause says why a rebalance began and which member, if any, caused it.
type Cause struct {
	Reason, MemberID, ClientHost string
	Epoch                        int32
}

// The states of a group, named as Kafka names them.
const (
	Empty       = "Empty"
	Assigning   = "Assigning"
	Reconciling = "Reconciling"
	Stable      = "Stable"
)

// Group is one group's membership.
type Group struct {
	// incarnation tells this group's records from those of an earlier group with its id.
	incarnation uint64
	// epoch rises with every change that calls for a new target, and targetEpoch is that of the target.
	epoch, targetEpoch int32
	assignedAt         time.Time
	// targetGuessed is set while the target is only what the members held when the group was restored
	// or converted.
	targetGuessed bool
	emptySince    time.Time

	members      []*member // by serial
	byID, static map[string]*member
	lastSerial   uint64
	// votes counts the members that ask for each assignor, and support the classic members that offer
	// each protocol.
	votes, support map[string]int
	classicMembers int

	holds         map[Partition]hold
	subscriptions map[string]*subscription
	// catalog is what the members' topics were last resolved against.
	catalog *Catalog

	// deadline is no later than any member's.
	deadline time.Time
	journal  journal
	out      Effects
}

// New returns an Empty group. No earlier group with its id may have had the same incarnation.
func New(now time.Time, incarnation uint64) *Group {
	return &Group{
		incarnation: incarnation, epoch: 1, targetEpoch: 1, emptySince: now,
		byID: map[string]*member{}, static: map[string]*member{}, votes: map[string]int{}, support: map[string]int{},
		holds: map[Partition]hold{}, subscriptions: map[string]*subscription{},
		journal: journal{batchEntries: maxBatchEntries},
	}
}

// Effects returns what the calls since the last one have left to do.
func (g *Group) Effects(now time.Time) Effects {
	out := g.out
	g.out = Effects{}
	out.Store = g.nextStore(now)
	return out
}

// State returns where the group stands.
func (g *Group) State() string {
	switch {
	case g.Empty():
		return Empty
	case g.epoch > g.targetEpoch:
		return Assigning
	case slices.ContainsFunc(g.members, func(m *member) bool { return m.paused || !g.reconciled(m) }):
		return Reconciling
	}
	return Stable
}

// Empty reports whether the group has no members.
func (g *Group) Empty() bool { return len(g.members) == 0 }

// EmptySince returns when the last member of an Empty group went.
func (g *Group) EmptySince() time.Time { return g.emptySince }

// Deadline returns when Tick must next be called, or zero if never.
func (g *Group) Deadline() time.Time { return earlier(g.deadline, g.journal.retryAt) }

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Tick removes the members whose time is up.
func (g *Group) Tick(now time.Time) {
	g.deadline = time.Time{}
	for _, m := range slices.Clone(g.members) {
		switch {
		case !now.Before(m.expires):
			g.evict(now, m, "member's session timed out")
		case !m.due.IsZero() && !now.Before(m.due):
			g.evict(now, m, "member did not give up its partitions within its rebalance timeout")
		default:
			g.deadline = earlier(g.deadline, earlier(m.expires, m.due))
		}
	}
}

func (g *Group) renewSession(env Env, m *member) {
	timeout := env.SessionTimeout
	if m.classic != nil {
		timeout = m.classic.sessionTimeout
	}
	m.expires = env.Now.Add(timeout)
	g.deadline = earlier(g.deadline, m.expires)
}

// expectProgress removes m unless it takes its next step within its rebalance timeout.
func (g *Group) expectProgress(now time.Time, m *member) {
	if m.due.IsZero() {
		m.due = now.Add(m.rebalanceTimeout)
		g.deadline = earlier(g.deadline, m.due)
	}
}

// raiseEpoch begins a rebalance. m is nil if no member caused it.
func (g *Group) raiseEpoch(reason string, m *member) {
	g.epoch++
	g.touchHeader()
	cause := Cause{Reason: reason, Epoch: g.epoch}
	if m != nil {
		cause.MemberID, cause.ClientHost = m.id, m.client.Host
	}
	g.out.Causes = append(g.out.Causes, cause)
}

func (g *Group) full(env Env) bool { return len(g.members) >= min(env.MaxSize, maxMembers) }

// add admits a member that has no subscription yet.
func (g *Group) add(id string, instanceID *string) *member {
	if g.Empty() {
		g.touchHeader()
	}
	g.lastSerial++
	m := &member{serial: g.lastSerial, profile: profile{id: id, instanceID: instanceID, subscription: g.subscription(nil, "")}}
	g.members = append(g.members, m)
	g.index(m)
	g.touchProfile(m)
	return m
}

// index enters m's profile in the group's tables, and unindex takes it out.
func (g *Group) index(m *member) {
	g.byID[m.id] = m
	if m.instanceID != nil {
		g.static[*m.instanceID] = m
	}
	g.count(m, 1)
}

func (g *Group) unindex(m *member) {
	delete(g.byID, m.id)
	if m.instanceID != nil {
		delete(g.static, *m.instanceID)
	}
	g.count(m, -1)
}

func (g *Group) count(m *member, delta int) {
	add := func(counts map[string]int, name string) {
		counts[name] += delta
		if counts[name] == 0 {
			delete(counts, name)
		}
	}
	add(g.votes, m.assignor)
	if m.classic != nil {
		g.classicMembers += delta
		for _, name := range m.classic.protocols {
			add(g.support, name)
		}
	}
	s := m.subscription
	s.members += delta
	g.subscriptions[s.key] = s
	if s.members == 0 {
		delete(g.subscriptions, s.key)
	}
}

func (g *Group) evict(now time.Time, m *member, reason string) {
	g.remove(now, m)
	g.afterRemovals(reason, m)
}

func (g *Group) remove(now time.Time, m *member) {
	g.unindex(m)
	g.members = slices.DeleteFunc(g.members, func(other *member) bool { return other == m })
	m.removed = true
	g.touch(m)
	g.release(m, m.held())
	m.assigned, m.revoking, m.target = nil, nil, nil
	if g.Empty() {
		g.emptySince = now
	}
}

func (g *Group) afterRemovals(reason string, last *member) {
	g.raiseEpoch(reason, last)
	if g.Empty() {
		g.targetEpoch = g.epoch
	}
}

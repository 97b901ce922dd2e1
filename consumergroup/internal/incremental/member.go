package incremental

import (
	"iter"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Client is the sender of a request. Host has Kafka's form: "/127.0.0.1".
type Client struct{ ID, Host, Principal string }

// profile is what a member has said of itself. It is journalled apart from the member's progress,
// which changes more often.
type profile struct {
	id                 string
	instanceID, rackID *string
	client             Client
	rebalanceTimeout   time.Duration
	assignor           string // "" for no preference
	subscription       *subscription
	classic            *classicProfile // nil for a member of the consumer protocol
}

type classicProfile struct {
	sessionTimeout time.Duration
	protocols      []string // best first, no name twice
	// version is that of its subscription, in which it is also sent its assignment.
	version int16
}

func (p profile) equal(other profile) bool {
	a, b := p.classic, other.classic
	return p.id == other.id && sameString(p.instanceID, other.instanceID) && sameString(p.rackID, other.rackID) &&
		p.client == other.client && p.rebalanceTimeout == other.rebalanceTimeout && p.assignor == other.assignor &&
		p.subscription == other.subscription && (a == nil) == (b == nil) &&
		(a == nil || a.sessionTimeout == b.sessionTimeout && a.version == b.version && slices.Equal(a.protocols, b.protocols))
}

func sameString(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }

// progress is how far a member has come towards the target. Its lists are sorted, and never changed in place.
type progress struct {
	// previousEpoch is what the member still has if it missed the reply that gave it epoch.
	epoch, previousEpoch int32
	// grantEpoch is the last epoch in which it was given a partition.
	grantEpoch int32
	// assigned is what it has been told to own. It holds revoking too, until it reports them given up.
	assigned, revoking []Partition
	// waiting is set while others still hold part of its target.
	waiting bool
	// paused marks a static member that has left and is expected back.
	paused bool
}

func (p *progress) held() []Partition { return sorted(slices.Concat(p.assigned, p.revoking)) }

type member struct {
	// serial names its records. It stays when another process takes over a static member.
	serial uint64
	profile
	progress

	// topics are those of its subscription that exist and that it may describe. topicsChanged is set
	// until its assignment has been checked against them.
	topics        []*Topic
	topicsChanged bool
	target        []Partition
	// confirmed is set once it has sent epoch, which proves any request with previousEpoch to be late.
	confirmed bool
	// connection is the newest that it has used with this coordinator.
	connection uint64
	// expires ends its session. due, unless zero, is when it must have revoked, rejoined or synced.
	expires, due time.Time
	// repeatAt is when its assignment is sent again. It is zero once the member has reported owning just that.
	repeatAt time.Time

	removed bool
	// seq and profileSeq are the entries that carry its last change, and the last change of its profile.
	seq, profileSeq Seq
}

// refusal is an error for a client.
type refusal struct {
	code    *kerr.Error
	message string
}

// identify returns the member that a request names. An instance id that another member id has taken
// over is fenced (KIP-345).
func (g *Group) identify(memberID string, instanceID *string) (*member, *refusal) {
	m := g.byID[memberID]
	if instanceID != nil {
		m = g.static[*instanceID]
	}
	switch {
	case m == nil:
		return nil, &refusal{kerr.UnknownMemberID, "the group has no such member"}
	case m.id != memberID:
		return nil, &refusal{kerr.FencedInstanceID, "another member has taken over this instance id"}
	}
	return m, nil
}

// admit returns the member that a join stands for, which may be new. One that takes over an instance
// id keeps that instance's partitions, and gets its own id from update.
func (g *Group) admit(env Env, memberID string, instanceID *string) (*member, *refusal) {
	same := g.byID[memberID]
	var m *member
	switch {
	case instanceID != nil:
		m = g.static[*instanceID]
	case same != nil:
		return same, nil
	}
	if m == nil && same == nil && g.full(env) {
		return nil, &refusal{kerr.GroupMaxSizeReached, "the group has as many members as group.consumer.max.size allows"}
	}
	if same != nil && same != m {
		g.evict(env.Now, same, "member changed its instance id")
	}
	if m == nil {
		return g.add(memberID, instanceID), nil
	}
	return m, nil
}

// update gives m a new profile. It raises the group epoch once if that, or a change of the topics or
// ACLs, calls for a new target, and then computes the target if it is time to.
func (g *Group) update(env Env, m *member, next profile) {
	reason, cause := "", m
	if g.resolveAll(env.Catalog) {
		reason, cause = reasonTopics, nil
	}
	if !m.equal(next) {
		before, assignor := m.subscription, g.assignor(env)
		g.unindex(m)
		m.profile = next
		g.index(m)
		g.touchProfile(m)
		changed := g.resolve(m)
		switch {
		case before != m.subscription && m.epoch == 0:
			reason, cause = "member joined", m
		case before != m.subscription || changed:
			reason, cause = "member changed its subscription", m
		case assignor != g.assignor(env):
			reason, cause = "member asked for another assignor", m
		}
	}
	if reason != "" {
		g.raiseEpoch(reason, cause)
	}
	g.updateTarget(env)
}

const reasonTopics = "subscribed topics changed"

// Committer is who an offset commit claims to come from.
type Committer struct {
	Epoch         int32
	MemberID      string
	InstanceID    *string
	Transactional bool
	// KnowsEpochs is false for a version of OffsetCommit from before KIP-848.
	KnowsEpochs bool
}

// ValidateCommit returns 0 if a commit for these partitions may be stored, or an error code. An older
// epoch will do for partitions that the member has held since then (KIP-1251), so that a rebalance
// does not fail the commits of partitions that stay.
func (g *Group) ValidateCommit(c Committer, partitions iter.Seq[Partition]) int16 {
	// Before TxnOffsetCommit v3 a producer cannot name its group member (KIP-447).
	if c.Epoch < 0 && (g.Empty() || c.Transactional && c.MemberID == "" && c.InstanceID == nil) {
		return 0
	}
	m := g.byID[c.MemberID]
	switch {
	case m == nil:
		return kerr.UnknownMemberID.Code
	case m.classic == nil && !c.Transactional && !c.KnowsEpochs:
		return kerr.UnsupportedVersion.Code
	case c.Epoch == m.epoch && !m.paused:
		return 0
	}
	stale := m.staleCode()
	if c.Transactional {
		stale = kerr.IllegalGeneration.Code
	}
	if c.Epoch > m.epoch || m.paused {
		return stale
	}
	for p := range partitions {
		if h := g.holds[p]; h.member != m || h.releasedBy != 0 || h.since > c.Epoch {
			return stale
		}
	}
	return 0
}

// Outdated returns a test of whether a member's offset for a partition may be that of a deleted topic, or
// nil if none can be. A commit names its topic, so the last one for a topic that has been made again would
// have the group skip the new topic's first records.
func (g *Group) Outdated(catalog *Catalog, memberID string) func(Partition) bool {
	m := g.byID[memberID]
	deleted := func(p Partition) bool { return catalog.byID[p.Topic] == nil }
	if m == nil || m.classic != nil || !slices.ContainsFunc(m.assigned, deleted) && !slices.ContainsFunc(m.revoking, deleted) {
		return nil
	}
	return func(p Partition) bool { return g.holds[p].member != m }
}

// ValidateFetch returns 0 if a member may read the group's offsets, or an error code.
func (g *Group) ValidateFetch(memberID *string, epoch int32) int16 {
	if memberID == nil && epoch < 0 {
		return 0
	}
	if memberID == nil || g.byID[*memberID] == nil {
		return kerr.UnknownMemberID.Code
	}
	if m := g.byID[*memberID]; m.epoch != epoch || m.paused {
		return m.staleCode()
	}
	return 0
}

func (m *member) staleCode() int16 {
	if m.classic != nil {
		return kerr.IllegalGeneration.Code
	}
	return kerr.StaleMemberEpoch.Code
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }

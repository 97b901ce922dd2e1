package rebalance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// story drives a group by hand. Sessions last 10 s and rebalances 30 s.
// Members are named by their ids, and stores succeed at once.
type story struct {
	*testing.T
	group   *Group
	now     time.Time
	names   []string // by ticket, less one
	heard   []string
	journal *kmsg.GroupMetadataValue
}

func newStory(t *testing.T, config Config) *story {
	if config.MaxSize == 0 {
		config.MaxSize = 100
	}
	now := time.Unix(1000, 0)
	return &story{T: t, group: New(config, now), now: now}
}

func (s *story) ticket(name string) Ticket {
	s.names = append(s.names, name)
	return Ticket(len(s.names))
}

func (s *story) hear(ticket Ticket, code int16, success string) {
	if code != 0 {
		success = kerr.TypedErrorForCode(code).Message
	}
	s.heard = append(s.heard, s.names[ticket-1]+" "+success)
}

func (s *story) applyEffects(effects Effects) {
	for _, r := range effects.Joins {
		line := ""
		if resp := r.Response; resp.ErrorCode == 0 {
			line = fmt.Sprintf("in %d by %s under %s", resp.Generation, *resp.Protocol, resp.LeaderID)
			if len(resp.Members) > 0 {
				line += fmt.Sprint(" of ", len(resp.Members))
			}
			if resp.SkipAssignment {
				line += " skipping"
			}
		}
		s.hear(r.Ticket, r.Response.ErrorCode, line)
	}
	for _, r := range effects.Syncs {
		s.hear(r.Ticket, r.Response.ErrorCode, "gets "+string(r.Response.MemberAssignment))
	}
	for _, store := range effects.Stores {
		s.journal = store.Value
		s.applyEffects(s.group.Stored(s.now, store.ID, 0))
	}
}

type option func(*kmsg.JoinGroupRequest)

func version(v int16) option { return func(r *kmsg.JoinGroupRequest) { r.Version = v } }

func instance(id string, v int16) option {
	return func(r *kmsg.JoinGroupRequest) { r.InstanceID, r.Version = &id, v }
}

func offering(names ...string) option {
	return func(r *kmsg.JoinGroupRequest) {
		r.Protocols = nil
		for _, name := range names {
			r.Protocols = append(r.Protocols, kmsg.JoinGroupRequestProtocol{Name: name})
		}
	}
}

// arrive joins without an id, and is given name for one.
func (s *story) arrive(name string, options ...option) {
	req := &kmsg.JoinGroupRequest{Version: 3, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 30_000, ProtocolType: "consumer"}
	for _, apply := range append([]option{offering("range")}, options...) {
		apply(req)
	}
	s.applyEffects(s.group.Join(s.now, Join{Ticket: s.ticket(name), Request: req, FreshID: name}))
}

func (s *story) rejoin(name string, options ...option) {
	s.arrive(name, append(options, func(r *kmsg.JoinGroupRequest) { r.MemberID = name })...)
}

// sync gives each member its own name as its share, if name leads.
func (s *story) sync(name string) {
	req := &kmsg.SyncGroupRequest{MemberID: name, Generation: s.group.generation}
	for _, m := range s.group.members {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: m.id, MemberAssignment: []byte(m.id)})
	}
	s.applyEffects(s.group.Sync(s.now, s.ticket(name), req))
}

// pass lets seconds go by, while the members named keep heartbeating.
func (s *story) pass(seconds int, beating ...string) {
	for range seconds {
		s.now = s.now.Add(time.Second)
		if deadline := s.group.Deadline(); !deadline.IsZero() && !deadline.After(s.now) {
			s.applyEffects(s.group.Tick(s.now))
		}
		for _, name := range beating {
			s.group.Heartbeat(s.now, &kmsg.HeartbeatRequest{MemberID: name, Generation: s.group.generation})
		}
	}
}

// expect checks the state, and the replies since the last check.
func (s *story) expect(state State, replies ...string) {
	s.Helper()
	if got, want := strings.Join(s.heard, "; "), strings.Join(replies, "; "); got != want || s.group.state != state {
		s.Fatalf("got %v after %q, want %v after %q", s.group.state, got, state, want)
	}
	s.heard = nil
}

// settle makes a Stable group of a, which leads, and b, in generation 2.
func (s *story) settle(optionsOfA ...option) {
	s.Helper()
	s.arrive("a", optionsOfA...)
	s.arrive("b")
	s.rejoin("a", optionsOfA...)
	s.sync("b")
	s.sync("a")
	s.expect(Stable, "a in 1 by range under a of 1", "a in 2 by range under a of 2", "b in 2 by range under a", "a gets a", "b gets b")
}

func TestTheInitialDelayGathersMembers(t *testing.T) {
	s := newStory(t, Config{InitialDelay: 3 * time.Second})
	s.arrive("a")
	s.pass(2)
	s.arrive("b")
	s.pass(3)
	s.expect(PreparingRebalance)
	s.pass(1)
	s.expect(CompletingRebalance, "a in 1 by range under a of 2", "b in 1 by range under a")
}

func TestTheInitialDelayEndsAtTheRebalanceTimeout(t *testing.T) {
	s := newStory(t, Config{InitialDelay: 3 * time.Second})
	for i := range 30 {
		s.expect(map[bool]State{true: Empty, false: PreparingRebalance}[i == 0])
		s.arrive(fmt.Sprint("m", i))
		s.pass(1)
	}
	if len(s.heard) != 30 {
		t.Fatalf("%d members were answered", len(s.heard))
	}
}

func TestAnIDThatIsNeverUsedHoldsARebalanceOnlyForASession(t *testing.T) {
	s := newStory(t, Config{})
	s.settle()
	s.arrive("ghost", version(4))
	s.expect(Stable, "ghost MEMBER_ID_REQUIRED")
	s.rejoin("a")
	s.rejoin("b")
	s.pass(9)
	s.expect(PreparingRebalance)
	s.pass(1)
	s.expect(CompletingRebalance, "a in 3 by range under a of 2", "b in 3 by range under a")
	s.rejoin("ghost", version(4))
	s.expect(CompletingRebalance, "ghost UNKNOWN_MEMBER_ID")
}

func TestNewcomersThatKeepComingCannotProlongARebalance(t *testing.T) {
	s := newStory(t, Config{})
	s.settle()
	s.rejoin("a")
	for i := range 30 {
		s.arrive(fmt.Sprint("ghost", i), version(4))
		s.heard = nil
		s.pass(1, "b")
	}
	s.expect(CompletingRebalance, "a in 3 by range under a of 1")
}

func TestAMemberThatNeverSyncsIsEvicted(t *testing.T) {
	for _, other := range []string{"a", "b"} {
		s := newStory(t, Config{})
		s.settle()
		s.rejoin("a")
		s.rejoin("b")
		s.sync(other)
		s.pass(29, "a", "b")
		if len(s.group.members) != 2 {
			t.Fatal("a member was evicted early")
		}
		s.pass(1, "a", "b")
		s.heard = nil
		s.rejoin(other)
		s.expect(CompletingRebalance, fmt.Sprintf("%s in 4 by range under %[1]s of 1", other))
	}
}

func TestOnlyTheLeaderOrAChangeStartsARebalance(t *testing.T) {
	s := newStory(t, Config{})
	s.settle()
	s.rejoin("b")
	s.expect(Stable, "b in 2 by range under a")
	// A cooperative member rejoins with the partitions it has given up.
	s.rejoin("b", func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Metadata = []byte("owns less") })
	s.expect(PreparingRebalance)
	if code := s.group.ValidateCommit(s.now, Committer{Generation: 2, MemberID: "a"}); code != 0 {
		t.Fatalf("a commit before rejoining got code %d", code)
	}
	s.rejoin("a")
	if code := s.group.ValidateCommit(s.now, Committer{Generation: 3, MemberID: "a"}); code != kerr.RebalanceInProgress.Code {
		t.Fatalf("a commit before the assignment got code %d", code)
	}
}

func TestMembersVoteAmongTheProtocolsAllShare(t *testing.T) {
	s := newStory(t, Config{InitialDelay: time.Second})
	s.arrive("a", offering("range", "range", "sticky"))
	s.arrive("b", offering("odd", "sticky", "range"))
	s.arrive("c", offering("sticky", "range"))
	s.arrive("d", offering("odd"))
	s.pass(2)
	s.expect(CompletingRebalance, "d INCONSISTENT_GROUP_PROTOCOL",
		"a in 1 by sticky under a of 3", "b in 1 by sticky under a", "c in 1 by sticky under a")
}

func TestAFailoverDoesNotNarrowTheProtocolsOnOffer(t *testing.T) {
	s := newStory(t, Config{})
	s.arrive("a", offering("sticky", "range"))
	s.sync("a")
	s.group, _ = Restore(s.group.config, s.now, s.journal)
	s.heard = nil
	s.arrive("b")
	s.rejoin("a", offering("sticky", "range"))
	s.arrive("c", offering("odd"))
	s.arrive("b")
	s.rejoin("a", offering("sticky", "range"))
	s.expect(CompletingRebalance, "b COORDINATOR_LOAD_IN_PROGRESS", "a in 2 by sticky under a of 1",
		"c INCONSISTENT_GROUP_PROTOCOL", "a in 3 by range under a of 2", "b in 3 by range under a")
}

func TestAStaticLeaderRestartsWithoutARebalance(t *testing.T) {
	s := newStory(t, Config{MaxSize: 2})
	s.settle(instance("i", 5))
	s.arrive("a2", instance("i", 9))
	s.sync("a2")
	s.expect(Stable, "a2 in 2 by range under a2 of 2 skipping", "a2 gets a")
	s.arrive("a3", instance("i", 5))
	s.rejoin("a2", instance("i", 9))
	s.expect(Stable, "a3 in 2 by range under a2", "a2 FENCED_INSTANCE_ID")

	s.group, _ = Restore(s.group.config, s.now, s.journal)
	for id, want := range map[string]int16{"a3": 0, "a": kerr.FencedInstanceID.Code} {
		beat := s.group.Heartbeat(s.now, &kmsg.HeartbeatRequest{MemberID: id, InstanceID: new("i"), Generation: 2})
		commit := s.group.ValidateCommit(s.now, Committer{MemberID: id, InstanceID: new("i"), Generation: 2})
		if beat != want || commit != want {
			t.Fatalf("after a failover %s got codes %d and %d, want %d", id, beat, commit, want)
		}
	}
}

func TestAStaticMemberKeepsItsPlaceUntilItsSessionEnds(t *testing.T) {
	s := newStory(t, Config{})
	s.settle(instance("i", 5))
	s.arrive("c")
	s.rejoin("b")
	s.pass(30, "a")
	s.expect(CompletingRebalance, "b in 3 by range under b of 3", "c in 3 by range under b")
	codes, effects := s.group.Leave(s.now, []kmsg.LeaveGroupRequestMember{{InstanceID: new("other")}, {InstanceID: new("i")}})
	if s.applyEffects(effects); codes[0] != kerr.UnknownMemberID.Code || codes[1] != 0 || len(s.group.members) != 2 {
		t.Fatalf("removal by instance id gave %v and left %d members", codes, len(s.group.members))
	}
}

func TestTheSizeLimit(t *testing.T) {
	s := newStory(t, Config{MaxSize: 2})
	s.settle()
	s.arrive("c")
	s.expect(Stable, "c GROUP_MAX_SIZE_REACHED")

	s.group, _ = Restore(Config{MaxSize: 1}, s.now, s.journal)
	s.rejoin("b")
	s.rejoin("a")
	s.expect(CompletingRebalance, "a GROUP_MAX_SIZE_REACHED", "b in 3 by range under b of 1")
}

func TestARepeatedRequestSendsTheFirstBack(t *testing.T) {
	s := newStory(t, Config{})
	s.settle()
	s.rejoin("a")
	s.rejoin("a")
	s.expect(PreparingRebalance, "a REBALANCE_IN_PROGRESS")
}

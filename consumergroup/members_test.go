package consumergroup_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup"
)

var tester = consumergroup.Client{ID: "tester", Host: "/127.0.0.1"}

// member is the only member of its group, and owns partitions 0 and 1 of "orders".
type member struct {
	at         *broker
	group, id  string
	generation int32
}

func joinRequest(group string) *kmsg.JoinGroupRequest {
	subscription := kmsg.ConsumerMemberMetadata{Version: 3, Topics: []string{"orders"}}
	return &kmsg.JoinGroupRequest{
		Version: 9, Group: group, SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
}

func (b *broker) join(group string, adjust func(*kmsg.JoinGroupRequest)) *member {
	b.t.Helper()
	req := joinRequest(group)
	if adjust != nil {
		adjust(req)
	}
	joined := b.JoinGroup(b.t.Context(), tester, req)
	if joined.ErrorCode == kerr.MemberIDRequired.Code {
		again := *req
		again.MemberID = joined.MemberID
		joined = b.JoinGroup(b.t.Context(), tester, &again)
	}
	must(b.t, kerr.ErrorForCode(joined.ErrorCode))
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{
		{Topic: "orders", Partitions: []int32{0, 1}}, {Topic: "made-up", Partitions: []int32{0}},
	}}
	synced := b.SyncGroup(b.t.Context(), &kmsg.SyncGroupRequest{
		Version: 3, Group: group, Generation: joined.Generation, MemberID: joined.MemberID, InstanceID: req.InstanceID,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: assignment.AppendTo(nil)}},
	})
	must(b.t, kerr.ErrorForCode(synced.ErrorCode))
	return &member{b, group, joined.MemberID, joined.Generation}
}

func (m *member) signed(req *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitRequest {
	req.MemberID, req.Generation = m.id, m.generation
	return req
}

func (m *member) commit(topic string, offsets ...int64) error {
	return m.at.send(m.signed(commitRequest(m.group, topic, offsets...)))
}

func (m *member) heartbeat() error {
	req := &kmsg.HeartbeatRequest{Group: m.group, MemberID: m.id, Generation: m.generation}
	return kerr.ErrorForCode(m.at.Heartbeat(m.at.t.Context(), req).ErrorCode)
}

func (m *member) leave() {
	must(m.at.t, kerr.ErrorForCode(m.at.LeaveGroup(m.at.t.Context(), &kmsg.LeaveGroupRequest{Group: m.group, MemberID: m.id}).ErrorCode))
}

const owner0 = "/consumers/g/owners/orders/0"

// holder returns the session that a znode is tied to, or 0.
func (r *rig) holder(path string) int64 {
	exists, stat, err := r.operator.Exists(r.chroot + path)
	if must(r.t, err); !exists {
		return 0
	}
	return stat.EphemeralOwner
}

func TestJoinsThatAreRefusedLeaveNoGroup(t *testing.T) {
	b := newRig(t, 1).leader(1)
	for want, spoil := range map[*kerr.Error]func(*kmsg.JoinGroupRequest){
		kerr.InvalidGroupID:            func(req *kmsg.JoinGroupRequest) { req.Group = "" },
		kerr.InvalidSessionTimeout:     func(req *kmsg.JoinGroupRequest) { req.SessionTimeoutMillis = 99 },
		kerr.UnknownMemberID:           func(req *kmsg.JoinGroupRequest) { req.MemberID = "stranger" },
		kerr.InconsistentGroupProtocol: func(req *kmsg.JoinGroupRequest) { req.Protocols = nil },
		kerr.InvalidRequest:            func(req *kmsg.JoinGroupRequest) { req.InstanceID = new(strings.Repeat("i", 40000)) },
	} {
		req := joinRequest("g")
		spoil(req)
		equal(t, want.Message, b.JoinGroup(t.Context(), tester, req).ErrorCode, want.Code)
	}
	equal(t, "groups", len(b.list()), 0)
}

func TestOnlyCurrentMembersCommit(t *testing.T) {
	b := newRig(t, 1).leader(1)
	refused(t, "a member of no group", (&member{b, "g", "x", 1}).commit("orders", 1), kerr.IllegalGeneration)
	m := b.join("g", nil)
	must(t, m.commit("orders", 5))
	refused(t, "an old generation", (&member{b, "g", m.id, m.generation - 1}).commit("orders", 1), kerr.IllegalGeneration)
	refused(t, "an outsider", b.send(commitRequest("g", "orders", 1)), kerr.UnknownMemberID)
	b.expect("g", 5)
	equal(t, "stable groups", fmt.Sprint(b.list("stable"), b.list("Empty")), "[g] []")
}

func TestAStableGroupOutlivesItsCoordinator(t *testing.T) {
	r := newRig(t, 1)
	m := r.leader(1).join("g", nil)
	r.await(owner0, m.id+"-0")
	first := r.holder(owner0)

	m.at = r.leader(2) // the first still runs, and still holds its entries
	must(t, m.heartbeat())
	must(t, m.commit("orders", 1))
	described := m.at.describe("g")
	equal(t, "group", fmt.Sprint(described.State, described.Protocol, described.Members[0].ClientHost), "Stablerange/127.0.0.1")
	eventually(t, "the successor holds the entries", func() bool { return r.holder(owner0) != first })
	r.expect(owner0, m.id+"-0")
	equal(t, "the holder of ids", r.holder("/consumers/g/ids/"+m.id), r.holder(owner0))
	equal(t, "rebalances", len(r.logs.lines("group rebalanced")), 1)
}

func TestTheRegistryFollowsTheMembers(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	static := func(req *kmsg.JoinGroupRequest) { req.InstanceID = new("pod/1") }
	m := b.join("g", static)
	name := strings.ReplaceAll(m.id, "/", "%2F")
	r.await(owner0, name+"-0")
	var record struct {
		Version      int
		Subscription map[string]int
		Pattern      string
	}
	must(t, json.Unmarshal([]byte(r.get("/consumers/g/ids/"+name)), &record))
	equal(t, "the member's znode", fmt.Sprint(record), "{1 map[orders:1] static}")
	equal(t, "topics with owners", fmt.Sprint(r.children("/consumers/g/owners")), "[orders]")

	restarted := b.join("g", static)
	equal(t, "generation after a static restart", restarted.generation, m.generation)
	r.await(owner0, strings.ReplaceAll(restarted.id, "/", "%2F")+"-0")
	r.expect("/consumers/g/ids/"+name, absent)
	restarted.leave()
	r.await("/consumers/g", absent)

	b.join("g", nil)
	eventually(t, "the new member is shown", func() bool { return r.holder(owner0) != 0 })
	b.OnResignation(0) // a Kafka broker would never clear up after it
	r.await("/consumers/g", absent)
}

func TestTheRegistryReturnsAfterTheSessionExpires(t *testing.T) {
	r := newRig(t, 1)
	r.session = 2 * time.Second
	b := r.leader(1)
	m := b.join("g", nil)
	r.await(owner0, m.id+"-0")
	b.link.cut()
	r.await(owner0, absent)
	b.link.heal()
	r.await(owner0, m.id+"-0")
}

func TestZooKeeperEraConsumersKeepTheirZnodes(t *testing.T) {
	r := newRig(t, 1)
	const id = "/consumers/g/ids/g_host-1-abc"
	r.create(id, `{"version":1,"subscription":{"orders":1},"pattern":"static","timestamp":"1"}`, zk.FlagEphemeral)
	r.create(owner0, "g_host-1-abc-0", zk.FlagEphemeral)
	r.set(orders0, "3")
	b := r.leader(1)
	m := b.join("g", nil)
	r.await("/consumers/g/owners/orders/1", m.id+"-0")
	m.leave()
	r.await("/consumers/g/owners/orders/1", absent)
	refused(t, "deleting the group", b.deleteGroup("g"), kerr.NonEmptyGroup)
	r.expect(owner0, "g_host-1-abc-0")
	equal(t, "the holder of its id", r.holder(id), r.operator.SessionID())
	r.expect(orders0, "3")
}

func TestOtherProtocolTypesAreOpaque(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	m := b.join("g", func(req *kmsg.JoinGroupRequest) { req.ProtocolType = "connect" })
	eventually(t, "the worker is shown", func() bool { return r.holder("/consumers/g/ids/"+m.id) != 0 })
	r.expect("/consumers/g/owners", absent)
	equal(t, "a consumer joining", b.JoinGroup(t.Context(), tester, joinRequest("g")).ErrorCode, kerr.InconsistentGroupProtocol.Code)
	equal(t, "OffsetDelete", b.OffsetDelete(t.Context(), &kmsg.OffsetDeleteRequest{Group: "g"}).ErrorCode, kerr.NonEmptyGroup.Code)
}

func TestEachRebalanceLogsOneLine(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	m := b.join("g", func(req *kmsg.JoinGroupRequest) { req.SessionTimeoutMillis, req.Reason = 2000, new("starting up") })
	eventually(t, "the silent member is evicted", func() bool { return b.describe("g").State == "Empty" })
	lines := r.logs.lines("group rebalanced")
	equal(t, "lines", len(lines), 2)
	for i, want := range []string{"member joined|starting up", "member's session timed out|"} {
		var line map[string]any
		must(t, json.Unmarshal([]byte(lines[i]), &line))
		clientReason, _ := line["client_reason"].(string)
		equal(t, "why", fmt.Sprint(line["reason"], "|", clientReason), want)
		equal(t, "who", fmt.Sprint(line["member"], line["host"]), m.id+tester.Host)
		_, err := time.ParseDuration(fmt.Sprint(line["took"]))
		must(t, err)
	}
}

func TestResigningAnswersThoseWhoWait(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	m := b.join("g", nil)
	r.journal.stopReplication()
	commit := b.OffsetCommit(m.signed(commitRequest("g", "orders", 1)))
	joined := make(chan int16)
	go func() {
		req := joinRequest("g")
		req.Version = 0
		joined <- b.JoinGroup(t.Context(), tester, req).ErrorCode
	}()
	eventually(t, "a heartbeat, which waits for no store, hears of the rebalance", func() bool { return m.heartbeat() != nil })
	b.OnResignation(0)
	equal(t, "join", <-joined, kerr.NotCoordinator.Code)
	refused(t, "commit", commitError(commit(t.Context())), kerr.NotCoordinator)
	refused(t, "heartbeat", m.heartbeat(), kerr.NotCoordinator)
}

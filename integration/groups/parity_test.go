package groups

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// newestVersions are those of Kafka 3.9.
var newestVersions = map[kmsg.Key]int16{
	kmsg.JoinGroup: 9, kmsg.SyncGroup: 5, kmsg.Heartbeat: 4, kmsg.LeaveGroup: 5, kmsg.DescribeGroups: 5,
	kmsg.ListGroups: 5, kmsg.DeleteGroups: 2, kmsg.OffsetCommit: 9, kmsg.OffsetFetch: 9, kmsg.OffsetDelete: 0,
}

var uuid = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// dialogue takes one group through its life, in one version of each request, and notes the replies.
type dialogue struct {
	t       *testing.T
	conn    *wire.Conn
	version int16
	group   string
	replies []string
}

func (d *dialogue) ask(what string, req kmsg.Request) kmsg.Response {
	req.SetVersion(min(d.version, newestVersions[kmsg.Key(req.Key())]))
	resp, err := d.conn.Do(req)
	harness.Check(d.t, err)
	text, err := json.Marshal(resp)
	harness.Check(d.t, err)
	d.replies = append(d.replies, fmt.Sprintf("%s, %s v%d: %s", what, kmsg.Key(req.Key()).Name(), req.GetVersion(), uuid.ReplaceAll(text, []byte("UUID"))))
	return resp
}

func (d *dialogue) join(what string, adjust func(*kmsg.JoinGroupRequest)) *kmsg.JoinGroupResponse {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{topic}}
	req := &kmsg.JoinGroupRequest{
		Group: d.group, SessionTimeoutMillis: 300_000, RebalanceTimeoutMillis: 300_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
	adjust(req)
	return d.ask(what, req).(*kmsg.JoinGroupResponse)
}

func (d *dialogue) sync(what, member string, generation int32, protocol string) {
	d.ask(what, &kmsg.SyncGroupRequest{
		Group: d.group, MemberID: member, Generation: generation, ProtocolType: new("consumer"), Protocol: &protocol,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: member, MemberAssignment: []byte("share")}},
	})
}

func (d *dialogue) commit(what, member string, generation int32, name string, partition int32, metadata string) {
	d.ask(what, &kmsg.OffsetCommitRequest{
		Group: d.group, MemberID: member, Generation: generation, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: partition, Offset: int64(len(d.replies)), Timestamp: -1, LeaderEpoch: 3, Metadata: &metadata},
		}}},
	})
}

func (d *dialogue) fetch(what string, partition int32) {
	d.ask(what, &kmsg.OffsetFetchRequest{
		Group: d.group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{partition}}},
		Groups: []kmsg.OffsetFetchRequestGroup{{
			Group: d.group, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, Partitions: []int32{partition}}},
		}},
	})
}

func (d *dialogue) leave(what, member string, instance *string) {
	d.ask(what, &kmsg.LeaveGroupRequest{Group: d.group, MemberID: member, Members: []kmsg.LeaveGroupRequestMember{{MemberID: member, InstanceID: instance}}})
}

func (d *dialogue) deleteOffset(what string) {
	d.ask(what, &kmsg.OffsetDeleteRequest{Group: d.group, Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}}},
	}})
}

func (d *dialogue) describe(what string) {
	d.ask(what, &kmsg.DescribeGroupsRequest{Groups: []string{d.group}})
}

func (d *dialogue) deleteGroup(what string) {
	d.ask(what, &kmsg.DeleteGroupsRequest{Groups: []string{d.group}})
}

func (d *dialogue) beforeTheGroup() {
	d.describe("no group")
	d.fetch("no group", 0)
	d.deleteGroup("no group")
	d.deleteOffset("no group")
	d.leave("no group", "stranger", nil)
	d.sync("no group", "stranger", 1, "range")
	d.ask("no group", &kmsg.HeartbeatRequest{Group: d.group, MemberID: "stranger"})
	d.join("no group", func(r *kmsg.JoinGroupRequest) { r.MemberID = "stranger" })
	d.join("no group id", func(r *kmsg.JoinGroupRequest) { r.Group = "" })
	d.join("a brief session", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1 })
	if d.version > 0 {
		d.commit("no group", "stranger", 1, topic, 0, "")
	}
}

func (d *dialogue) dynamicMember() {
	joined := d.join("first", func(*kmsg.JoinGroupRequest) {})
	id := joined.MemberID
	if joined.ErrorCode != 0 {
		d.describe("invited")
		joined = d.join("invited", func(r *kmsg.JoinGroupRequest) { r.MemberID = id })
	}
	generation := joined.Generation
	d.describe("joined")
	d.ask("joined", &kmsg.HeartbeatRequest{Group: d.group, MemberID: id, Generation: generation})
	d.commit("joined", id, generation, topic, 0, "")
	d.sync("an old generation", id, generation-1, "range")
	d.sync("another protocol", id, generation, "sticky")
	d.sync("the leader", id, generation, "range")
	d.describe("stable")
	d.ask("stable", &kmsg.ListGroupsRequest{StatesFilter: []string{"Stable"}, TypesFilter: []string{"Classic"}})
	d.ask("an old generation", &kmsg.HeartbeatRequest{Group: d.group, MemberID: id, Generation: generation - 1})
	d.join("another type", func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" })
	d.join("another protocol", func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "sticky" })

	d.commit("an old generation", id, generation-1, topic, 0, "")
	d.commit("an outsider", "", -1, topic, 0, "")
	d.commit("no topic", id, generation, "none", 0, "")
	d.commit("no partition", id, generation, topic, partitions, "")
	d.commit("long metadata", id, generation, topic, 0, strings.Repeat("x", 4097))
	d.commit("the member", id, generation, topic, 0, "note")
	d.fetch("committed", 0)
	d.fetch("not committed", 1)
	d.fetch("no partition", partitions)
	if d.version >= 2 {
		d.ask("all", &kmsg.OffsetFetchRequest{Group: d.group, Groups: []kmsg.OffsetFetchRequestGroup{{Group: d.group, MemberEpoch: -1}}})
	}
	d.deleteGroup("in use")
	d.deleteOffset("subscribed")
	d.leave("a stranger", "stranger", nil)
	d.leave("the member", id, nil)
	d.describe("empty")
}

func (d *dialogue) staticMember() {
	instance := new("pod")
	static := func(r *kmsg.JoinGroupRequest) { r.InstanceID = instance }
	old := d.join("static", static)
	d.sync("static", old.MemberID, old.Generation, "range")
	restarted := d.join("restarted", static)
	d.sync("restarted", restarted.MemberID, restarted.Generation, "range")
	d.describe("restarted")
	d.ask("replaced", &kmsg.HeartbeatRequest{Group: d.group, MemberID: old.MemberID, InstanceID: instance, Generation: old.Generation})
	d.join("replaced", func(r *kmsg.JoinGroupRequest) { r.InstanceID, r.MemberID = instance, old.MemberID })
	d.leave("replaced", old.MemberID, instance)
	d.leave("by instance id", "", instance)
}

func converse(t *testing.T, kind harness.Kind) (replies []string) {
	s := newScene(t, kind)
	s.coordinator()
	harness.Eventually(t, "the groups to load", func() error {
		for _, id := range []string{"a", "b", "c"} { // one for each journal partition
			if _, err := s.admin.FetchOffsets(harness.Context(t), id); err != nil {
				return err
			}
		}
		return nil
	})
	conn := wire.New(s.Broker(1).Addr(), harness.Patience)
	defer conn.Close()
	// Version 0 comes last, since Kafka never deletes what it commits.
	for version := int16(9); version >= 0; version-- {
		d := &dialogue{t: t, conn: conn, version: version, group: fmt.Sprint("v", version)}
		d.beforeTheGroup()
		d.dynamicMember()
		if version >= 5 {
			d.staticMember()
		}
		if version > 0 {
			d.deleteOffset("empty")
			d.fetch("deleted", 0)
			d.commit("an outsider, once empty", "", -1, topic, 1, "")
			d.deleteGroup("empty")
			d.describe("deleted")
		}
		replies = append(replies, d.replies...)
	}
	return replies
}

func TestEveryVersionIsAnsweredAsKafkaDoes(t *testing.T) {
	t.Parallel()
	ours, kafkas := converse(t, harness.Klamm), converse(t, harness.Java)
	if len(ours) != len(kafkas) {
		t.Errorf("klamm took %d requests, Kafka %d", len(ours), len(kafkas))
	}
	for i := range min(len(ours), len(kafkas)) {
		if ours[i] != kafkas[i] {
			t.Errorf("\nklamm: %s\nKafka: %s", ours[i], kafkas[i])
		}
	}
}

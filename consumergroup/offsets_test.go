package consumergroup_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/log"
)

const (
	orders0 = "/consumers/g/offsets/orders/0"
	orders1 = "/consumers/g/offsets/orders/1"
)

func TestEveryCommitVersionReachesTheZnodeAndEveryFetchVersionReadsIt(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	for version := range int16(10) {
		offset := 100 + int64(version)
		req := commitRequest("g", "orders", offset)
		req.Version, req.Topics[0].Partitions[0].Metadata, req.Topics[0].Partitions[0].LeaderEpoch = version, new("note"), 7
		must(t, b.send(req))
		r.expect(orders0, fmt.Sprint(offset))
		if version > 0 {
			equal(t, "the journal's offset", r.journal.offset(t, "g", 0), offset)
		}
	}
	for version := range int16(8) {
		got := b.fetch(version, "g", 0)
		equal(t, "offset", got.Offset, 109)
		if version > 0 {
			equal(t, "metadata and epoch", fmt.Sprint(*got.Metadata, got.LeaderEpoch), "note7")
		}
		missing := b.fetch(version, "g", 1)
		equal(t, "no offset", missing.Offset, -1)
		equal(t, "its error", missing.ErrorCode, map[int16]int16{0: kerr.UnknownTopicOrPartition.Code}[version])
	}
	all := b.OffsetFetch(t.Context(), &kmsg.OffsetFetchRequest{Version: 9, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g"}, {Group: "none"}}})
	equal(t, "every offset of g", all.Groups[0].Topics[0].Partitions[0].Offset, 109)
	equal(t, "topics of an unknown group", len(all.Groups[1].Topics), 0)
}

func TestVersionZeroIsServedByAnyBroker(t *testing.T) {
	r := newRig(t, 1)
	leader, other := r.leader(1), r.broker(2)
	req := commitRequest("g", "orders", 5)
	refused(t, "version 9", other.send(req), kerr.NotCoordinator)
	equal(t, "fetch version 1", other.fetch(1, "g", 0).ErrorCode, kerr.NotCoordinator.Code)
	req.Version = 0
	must(t, other.send(req))
	equal(t, "fetch version 0", other.fetch(0, "g", 0).Offset, 5)
	leader.expect("g", 5)
}

func TestBadPartitionsFailAlone(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commit("g", 1, 1, 1)
	_, err := r.operator.SetACL(r.chroot+"/consumers/g/offsets/orders/2", zk.WorldACL(zk.PermRead), -1)
	must(t, err)
	req := commitRequest("g", "orders", 2, 2, 2, 2, 2)
	req.Topics[0].Partitions[1].Metadata = new(strings.Repeat("x", 4097))
	var codes []int16
	for _, p := range b.OffsetCommit(req)(t.Context()).Topics[0].Partitions {
		codes = append(codes, p.ErrorCode)
	}
	want := []int16{0, kerr.OffsetMetadataTooLarge.Code, kerr.UnknownServerError.Code, 0, kerr.UnknownTopicOrPartition.Code}
	equal(t, "codes", fmt.Sprint(codes), fmt.Sprint(want))
	b.expect("g", 2, 1, 1, 2)
}

func TestPipelinedCommitsKeepTheirOrder(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	var last func()
	for offset := range int64(500) {
		wait := b.OffsetCommit(commitRequest("g", "orders", 500-offset))
		last = func() { must(t, commitError(wait(t.Context()))) }
	}
	last()
	r.expect(orders0, "1")
}

func TestACommitLargerThanOneMulti(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	group := strings.Repeat("g", 300)
	must(t, b.send(commitRequest(group, "wide", slices.Repeat([]int64{7}, 6000)...)))
	equal(t, "znodes", len(r.children("/consumers/"+group+"/offsets/wide")), 6000)
	must(t, b.deleteGroup(group))
	r.expect("/consumers/"+group, absent)
}

func TestAnOperatorMovesAGroup(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	req := commitRequest("g", "orders", 10, 20)
	req.Topics[0].Partitions[0].Metadata, req.Topics[0].Partitions[0].LeaderEpoch = new("stale"), 3
	must(t, b.send(req))

	r.set(orders0, "4")
	r.remove(orders1)
	r.set("/consumers/g/offsets/orders/2", "30\n")
	b.expect("g", 4, -1, 30)
	got := b.fetch(7, "g", 0)
	equal(t, "metadata and epoch of the old offset", fmt.Sprint(*got.Metadata, got.LeaderEpoch), "-1")
	for partition, want := range []int64{4, -1, 30} {
		equal(t, "what Kafka would take over", r.journal.offset(t, "g", int32(partition)), want)
	}

	r.set(orders0, "2") // unseen by this coordinator
	next := r.leader(2)
	next.expect("g", 2, -1, 30)
	r.remove(orders0)
	next.commit("g", 11, 21)
	r.expect(orders0, "11")
	r.expect(orders1, "21")
}

func TestOffsetsFromBeforeKlamm(t *testing.T) {
	r := newRig(t, 1)
	r.set(orders0, "42")
	b := r.leader(1)
	b.expect("g", 42, -1)
	equal(t, "groups", fmt.Sprint(b.list()), "[g]")
	equal(t, "state", b.describe("g").State, "Empty")
	equal(t, "records written by looking", len(r.journal.read(0)), 0)

	b.join("g", nil)
	b.expect("g", 42)
	equal(t, "the journal's offset once a member has asked", r.journal.offset(t, "g", 0), 42)
}

func TestAZnodeThatIsNotANumberIsAnError(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commit("g", 10, 20)
	for _, content := range []string{"ten", "", `{"offset":10}`, "99999999999999999999"} {
		r.set(orders0, content)
		for _, version := range []int16{0, 1, 7} {
			equal(t, "error for "+content, b.fetch(version, "g", 0).ErrorCode, kerr.UnknownServerError.Code)
		}
		r.expect(orders0, content)
	}
	equal(t, "log lines naming the znode", len(r.logs.lines("znode "+orders0+" holds")), 12)
	equal(t, "the other partition", b.fetch(7, "g", 1).Offset, 20)
	b.commit("g", 11)
	b.expect("g", 11)
}

func TestAnyGroupIDHasZnodesOfItsOwn(t *testing.T) {
	r := newRig(t, 3)
	b := r.leader(1)
	names := map[string]string{
		"g": "g", "a.b-c_d": "a.b-c_d", "é 漢": "é 漢", "...": "...", "": "%", "%": "%25", ".": "%2E", "..": "%2E%2E", "%2E": "%252E",
		"g/offsets": "g%2Foffsets", "../brokers": "..%2Fbrokers", "\x00\n": "%00%0A", "😀": "%F0%9F%98%80", "\xff": "%FF",
		"\u0085\ue000\uffff": "%C2%85%EE%80%80%EF%BF%BF", "\ufffd": "%EF%BF%BD",
	}
	ids := []string{strings.Repeat("/", 30000) + "a", strings.Repeat("/", 30000) + "b", "x" + strings.Repeat("漢", 400)}
	for id := range names {
		ids = append(ids, id)
	}
	for i, id := range ids {
		b.commit(id, int64(i))
	}
	equal(t, "znodes under /consumers", len(r.children("/consumers")), len(ids))
	next := r.leader(2)
	for i, id := range ids {
		next.expect(id, int64(i))
		if name, ok := names[id]; ok {
			r.expect("/consumers/"+name+"/offsets/orders/0", fmt.Sprint(i))
		}
	}
	refused(t, "an id the journal cannot hold", next.send(commitRequest(strings.Repeat("x", 40000), "orders", 1)), kerr.InvalidGroupID)

	r.journal = newJournal() // the names alone must give the ids back
	equal(t, "groups found in ZooKeeper", len(r.leader(3).list()), len(names))
}

func TestAnOffsetCommittedAfterItsDeletionKeepsItsMetadata(t *testing.T) {
	b := newRig(t, 1).leader(1)
	b.commit("g", 1, 2)
	resp := b.OffsetDelete(t.Context(), &kmsg.OffsetDeleteRequest{Group: "g", Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: "orders", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}}},
	}})
	equal(t, "the deletion", resp.Topics[0].Partitions[0].ErrorCode, 0)
	again := commitRequest("g", "orders", 3)
	again.Topics[0].Partitions[0].Metadata = new("again")
	must(t, b.send(again))
	equal(t, "metadata", *b.fetch(7, "g", 0).Metadata, "again")
	b.expect("g", 3, 2)
}

func TestDeletionsReachBothStoresAndLast(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	m := b.join("g", nil)
	must(t, m.commit("orders", 1, 2))
	must(t, m.commit("audit", 3, 4))
	refused(t, "deleting a group with a member", b.deleteGroup("g"), kerr.NonEmptyGroup)
	refused(t, "deleting an unknown group", b.deleteGroup("none"), kerr.GroupIDNotFound)

	first := []kmsg.OffsetDeleteRequestTopicPartition{{Partition: 0}}
	resp := b.OffsetDelete(t.Context(), &kmsg.OffsetDeleteRequest{Group: "g", Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: "orders", Partitions: first}, {Topic: "audit", Partitions: first},
	}})
	equal(t, "a subscribed topic", resp.Topics[0].Partitions[0].ErrorCode, kerr.GroupSubscribedToTopic.Code)
	equal(t, "another topic", resp.Topics[1].Partitions[0].ErrorCode, 0)
	r.expect(orders0, "1")
	equal(t, "audit's znodes", fmt.Sprint(r.children("/consumers/g/offsets/audit")), "[1]")

	b.PartitionsDeleted([]log.TopicPartition{{Topic: "audit", Partition: 0}, {Topic: "audit", Partition: 1}})
	r.await("/consumers/g/offsets/audit", absent)

	m.leave()
	r.set("/consumers/g/offsets/orders/3", "not even a number")
	must(t, b.deleteGroup("g"))
	r.expect("/consumers/g/offsets", absent)
	r.await("/consumers/g", absent)
	equal(t, "the journal's offset", r.journal.offset(t, "g", 0), -1)
	equal(t, "state after a failover", r.leader(2).describe("g").State, "Dead")
}

func TestExpiry(t *testing.T) {
	r := newRig(t, 1)
	r.config.RetentionCheckInterval = 20 * time.Millisecond
	b := r.leader(1)
	longAgo := func(req *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitRequest {
		req.Version, req.Topics[0].Partitions[0].Timestamp = 1, time.Now().Add(-2*time.Hour).UnixMilli()
		return req
	}
	m := b.join("g", nil)
	must(t, b.send(longAgo(m.signed(commitRequest("g", "orders", 1)))))
	must(t, b.send(longAgo(m.signed(commitRequest("g", "audit", 1)))))
	r.await("/consumers/g/offsets/audit", absent)
	r.expect(orders0, "1") // subscribed
	m.leave()

	r.create("/consumers/classic/ids/classic_host-1-abc", `{"version":1}`, zk.FlagEphemeral)
	must(t, b.send(longAgo(commitRequest("classic", "orders", 1))))
	b.commit("recent", 1)
	brief := commitRequest("brief", "orders", 1)
	brief.Version, brief.RetentionTimeMillis = 2, 1
	for range 2 { // so that one whole check has seen all the others
		must(t, b.send(brief))
		r.await("/consumers/brief", absent)
	}
	equal(t, "groups", fmt.Sprint(b.list()), "[classic g recent]")
	b.expect("g", 1) // its clock started when it emptied
	b.expect("classic", 1)
}

func TestExpirySparesAnOffsetThatAnOperatorSet(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	req := commitRequest("g", "orders", 1, 1)
	req.Version = 1
	req.Topics[0].Partitions[0].Timestamp, req.Topics[0].Partitions[1].Timestamp = 1, 1
	must(t, b.send(req))
	b.join("emptied", nil).leave()
	r.set(orders0, "9")

	r.config.RetentionCheckInterval = 20 * time.Millisecond
	next := r.leader(2)
	r.await(orders1, absent)
	next.expect("g", 9)
	eventually(t, "the group with neither members nor offsets is gone", func() bool { return next.describe("emptied").State == "Dead" })
}

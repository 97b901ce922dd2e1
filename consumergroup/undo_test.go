package consumergroup_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/klamm/klamm/consumergroup"
	"github.com/klamm/klamm/log"
)

// commitAs commits from outside the group, to one partition of "orders".
func (b *broker) commitAs(client string, partition int32, offset int64) {
	b.t.Helper()
	req := commitRequest("g", "orders", offset)
	req.Topics[0].Partitions[0].Partition = partition
	must(b.t, commitError(b.OffsetCommitFrom(consumergroup.Client{ID: client, Host: "/host"}, req)(b.t.Context())))
}

func (b *broker) expectReset(want string) {
	b.t.Helper()
	reset, code := b.LastReset(b.t.Context(), "g")
	equal(b.t, "error code", code, 0)
	got := reset.By
	for _, m := range reset.Moves {
		got += fmt.Sprintf(" %d:%d>%d", m.Partition, m.From, m.To)
	}
	equal(b.t, "the last reset", strings.TrimSpace(got), want)
}

func TestWhatCountsAsOneReset(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commitAs("tool", 0, 10)
	b.expectReset("")
	b.commitAs("tool", 1, 10)
	b.expectReset("tool at host 1:-1>10")
	b.commitAs("tool", 0, 5)
	b.expectReset("tool at host 0:10>5")
	b.commitAs("tool", 1, 6)
	b.commitAs("tool", 2, 7)
	b.expectReset("tool at host 0:10>5 1:10>6 2:-1>7")
	b.commitAs("tool", 2, 1)
	b.expectReset("tool at host 2:7>1")
	b.commitAs("other", 1, 1)
	b.expectReset("other at host 1:6>1")

	m := b.join("g", nil)
	must(t, b.send(m.signed(commitRequest("g", "orders", 8))))
	m.leave()
	b.expectReset("other at host 1:6>1")
	b.commitAs("other", 0, 0)
	b.expectReset("other at host 0:8>0")

	r.set(orders0, "4")
	r.remove(orders1)
	b = r.leader(2)
	b.expectReset("0:0>4 1:1>-1")
	must(t, b.deleteGroup("g"))
	b.commit("g", 1, 1)
	reset, _ := b.LastReset(t.Context(), "g")
	equal(t, "moves of a deleted group", fmt.Sprint(reset.Moves), "[]")
}

func TestAConsumerWithoutMembershipDoesNotHideAReset(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commit("g", 100)
	b.commitAs("tool", 0, 0)
	for offset := range int64(30) {
		b.commitAs("consumer", 0, offset+1)
	}
	b.expectReset("tool at host 0:100>0")
	for offset := range int64(30) {
		b.commitAs("klamm", 0, offset+31)
	}
	b.expectReset("klamm at host 0:59>60")
}

func TestADeletedTopicsOffsetsComeBack(t *testing.T) {
	r := newRig(t, 2)
	b := r.leader(1)
	id, groups := [16]byte{1}, []string{"", "not UTF-8 \xff"}
	for i := range 100 {
		groups = append(groups, fmt.Sprint("group-", i))
	}
	metadata := strings.Repeat("m", 4000) // so that the notes are several
	for i, group := range groups {
		req := commitRequest(group, "orders", int64(i), 5)
		req.Topics[0].Partitions[0].Metadata = &metadata
		must(t, b.send(req))
	}
	b.NoteOffsets(map[string][16]byte{"orders": id})
	b.PartitionsDeleted([]log.TopicPartition{{Topic: "orders", Partition: 0}, {Topic: "orders", Partition: 1}})
	for _, group := range groups {
		b.expect(group, -1, -1)
	}
	use := func(id [16]byte, action consumergroup.NoteAction, want int) {
		partitions, found := b.UseNotedOffsets(t.Context(), id, "orders", action)
		equal(t, "partitions searched", len(partitions), 2)
		equal(t, "groups", found, want)
	}
	use(id, consumergroup.CountNoted, len(groups))

	b = r.leader(2)
	use([16]byte{2}, consumergroup.RestoreNoted, 0)
	b.expect("group-0", -1, -1)
	use(id, consumergroup.RestoreNoted, len(groups))
	for i, group := range groups {
		b.expect(group, int64(i), 5)
	}
	equal(t, "metadata", *b.fetch(7, "group-0", 0).Metadata, metadata)
	b.commit("group-0", 77)
	use(id, consumergroup.WithdrawNoted, len(groups))
	b.expect("group-0", 77, -1)
}

package consumergroup_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup"
)

func (b *broker) txnCommit(producer int64, as *member, partition int32, offset int64) error {
	req := &kmsg.TxnOffsetCommitRequest{Version: 3, Group: "g", ProducerID: producer, Generation: -1}
	if as != nil {
		req.MemberID, req.Generation = as.id, as.generation
	}
	req.Topics = []kmsg.TxnOffsetCommitRequestTopic{
		{Topic: "orders", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset}}},
	}
	return kerr.ErrorForCode(b.TxnOffsetCommit(b.t.Context(), req).Topics[0].Partitions[0].ErrorCode)
}

func (b *broker) endTxn(producer int64, commit bool) {
	b.t.Helper()
	if err := b.WriteMarker(b.t.Context(), 0, consumergroup.Marker{ProducerID: producer, Commit: commit}); err != nil {
		b.t.Fatal(err)
	}
}

func TestTransactionalOffsetsReachZnodesOnlyOnCommit(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commit("g", 1, 1)
	must(t, b.txnCommit(7, nil, 0, 10))
	must(t, b.txnCommit(8, nil, 1, 20))
	equal(t, "a stable fetch", b.fetch(7, "g", 0).ErrorCode, kerr.UnstableOffsetCommit.Code)
	equal(t, "a plain fetch", b.fetch(6, "g", 0).Offset, 1)
	b.commit("other", 1) // moves the progress past both
	r.expect(orders0, "1")

	b = r.leader(2)
	equal(t, "a stable fetch after a failover", b.fetch(7, "g", 0).ErrorCode, kerr.UnstableOffsetCommit.Code)
	b.endTxn(7, true)
	b.endTxn(8, false)
	b.expect("g", 10, 1)
	r.expect(orders0, "10")
	r.expect(orders1, "1")
}

func TestAPlainCommitInsideATransactionStays(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	must(t, b.txnCommit(7, nil, 0, 10))
	b.commit("g", 5)
	b.endTxn(7, true)
	b.expect("g", 5)
	r.leader(2).expect("g", 5)
}

func TestAMarkerDoesNotWaitForZooKeeperAndIsNotLost(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commit("g", 1)
	must(t, b.txnCommit(7, nil, 0, 10))
	b.commit("other", 1)
	b.link.cut()
	b.endTxn(7, true)
	b.OnResignation(0)
	equal(t, "a marker for a former leader", b.WriteMarker(t.Context(), 0, consumergroup.Marker{}), kerr.NotLeaderForPartition)
	r.expect(orders0, "1")
	r.leader(2)
	r.await(orders0, "10")
}

func TestAZombieMembersTransactionalCommitIsRefused(t *testing.T) {
	b := newRig(t, 1).leader(1)
	m := b.join("g", nil)
	must(t, b.txnCommit(7, m, 0, 1))
	must(t, b.txnCommit(7, nil, 0, 1))
	refused(t, "an old generation", b.txnCommit(8, &member{id: m.id}, 0, 1), kerr.IllegalGeneration)
	refused(t, "a stranger", b.txnCommit(8, &member{id: "x", generation: m.generation}, 0, 1), kerr.UnknownMemberID)
}

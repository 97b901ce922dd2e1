package consumergroup_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kerr"
)

func (r *rig) permit(path string, permissions int32) {
	r.t.Helper()
	_, err := r.operator.SetACL(r.chroot+path, zk.WorldACL(permissions), -1)
	must(r.t, err)
}

const readOnly = zk.PermRead | zk.PermAdmin

func TestACommitThatMultipliesALongGroupIDIsRefused(t *testing.T) {
	r := newRig(t, 1)
	req := commitRequest(strings.Repeat("g", 32000), "wide", slices.Repeat([]int64{1}, 6000)...)
	refused(t, "commit", r.leader(1).send(req), kerr.InvalidCommitOffsetSize)
}

func TestAnAcknowledgedOffsetThatZooKeeperRefusesIsNotTakenForDeleted(t *testing.T) {
	r := newRig(t, 1)
	r.create("/consumers/g/offsets", "", 0)
	r.permit("/consumers/g/offsets", readOnly)
	r.epoch++
	r.journal.appendOffset(r.epoch, "g", 0, 42)
	b := r.leader(1)
	must(t, b.txnCommit(7, nil, 1, 43))
	b.endTxn(7, true)
	b.commit("other", 1) // by now both were refused
	b.expect("g", 42, 43)
	equal(t, "what Kafka would take over", r.journal.offset(t, "g", 0), 42)

	r.permit("/consumers/g/offsets", zk.PermAll)
	b.expect("g", 42, 43)
	r.expect(orders0, "42")
	r.expect(orders1, "43")
	r.set(orders0, "5")
	b.expect("g", 5)
}

func TestAFolderThatRefusesCreatesIsAskedOnce(t *testing.T) {
	const partitions, folder = 500, "/consumers/g/offsets/wide"
	r := newRig(t, 1)
	b := r.leader(1)
	r.create(folder+"/9", "0", 0)
	r.permit(folder, readOnly)
	before := r.zxid()
	refused(t, "commit", b.send(commitRequest("g", "wide", slices.Repeat([]int64{1}, partitions)...)), kerr.UnknownServerError)
	if writes := r.zxid() - before; writes > partitions/5 {
		t.Errorf("%d refusals took %d writes", partitions, writes)
	}
	r.expect(folder+"/9", "1")
}

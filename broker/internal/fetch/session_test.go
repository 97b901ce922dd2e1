package fetch

import (
	"strings"
	"testing"

	"github.com/klamm/klamm/broker/internal/partition"
	pt "github.com/klamm/klamm/broker/internal/partition/partitiontest"
)

func TestAFollowerThatCaughtUpDuringItsRemovalIsProposedAgain(t *testing.T) {
	r := newRig(t, 10)
	p := r.partitions[0]
	pt.Elect(t, 1, 1, []int32{1, 2}, p)
	pt.Append(t, p, "x")
	r.service.options.Replicas.(*pt.Broker).Advance(2 * pt.MaxLag)
	p.MaybeShrinkISR()
	fetch := func(session, epoch int32, partitionsAndOffsets ...int) {
		q := request(session, epoch, partitionsAndOffsets...)
		q.ReplicaState.ID = 2
		r.fetch(q)
	}
	fetch(0, 0, 0, 1)
	fetch(r.last.SessionID, 1)
	p.CompleteProposal(p.Proposal(), partition.AlterPartitionResult{LeaderEpoch: 1, PartitionEpoch: 2, ISR: []int32{1}})
	if fetch(r.last.SessionID, 2); p.Proposal() == nil {
		t.Fatal("the idle session never asked for the follower's return")
	}
}

func TestAFollowerLearnsItsSessionIDWithoutWaiting(t *testing.T) {
	r, q := newRig(t, 10), request(0, 0, 0, 0)
	q.ReplicaState.ID, q.MaxWaitMillis = 2, forever
	if r.want(q, "0"); r.last.SessionID == 0 {
		t.Fatal("no session")
	}
}

func TestASessionWithAnImpossibleNameIsNotKept(t *testing.T) {
	r, q := newRig(t, 10), request(0, 0, 0, 0)
	q.Version, q.Topics[0].Topic = 7, strings.Repeat("x", 250)
	if r.want(q, "0!3"); r.last.SessionID != 0 {
		t.Fatal("it got a session")
	}
}

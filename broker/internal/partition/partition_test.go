package partition_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/partition"
	pt "github.com/klamm/klamm/broker/internal/partition/partitiontest"
)

var consumer = partition.FetchParams{Replica: partition.Consumer}

// pair returns the replicas of brokers 1 and 2, with 1 leading epoch 0.
func pair(t *testing.T) (a, b *partition.Partition, clockOfA *pt.Broker) {
	clockOfA = pt.NewBroker(t, 1)
	a, b = clockOfA.Replica(0), pt.NewBroker(t, 2).Replica(0)
	pt.Elect(t, 1, 0, []int32{1, 2}, a, b)
	return a, b, clockOfA
}

// ask makes one fetch for the follower with the given broker id.
func ask(leader, follower *partition.Partition, id int32) (partition.FetchPosition, partition.LeaderResponse, error) {
	at := follower.FetchPosition()
	fetched, err := leader.Fetch(partition.FetchParams{Replica: id, BrokerEpoch: 1}, at, 1<<20, true)
	defer fetched.Span.Release()
	answer := partition.LeaderResponse{HighWatermark: fetched.HighWatermark, LogStartOffset: fetched.StartOffset, DivergingEpoch: fetched.DivergingEpoch, EpochStart: fetched.EpochStart}
	if n := fetched.Span.Len(); n > 0 {
		answer.Records = make([]byte, n)
		err = fetched.Span.ReadInto(answer.Records)
	}
	return at, answer, err
}

func replicate(t *testing.T, leader, follower *partition.Partition, id int32, rounds int) {
	t.Helper()
	for range rounds {
		at, answer, err := ask(leader, follower, id)
		pt.Must(t, err)
		// As after an unclean election.
		if err = follower.ApplyFetchResponse(at, answer); errors.Is(err, partition.ErrTruncationRefused) {
			err = follower.ForceTruncation(follower.RefusedTruncation())
		}
		pt.Must(t, err)
	}
}

func want[T comparable](t *testing.T, what string, got, expected T) {
	t.Helper()
	if got != expected {
		t.Fatalf("%s: got %v, want %v", what, got, expected)
	}
}

func wantCode(t *testing.T, err error, code *kerr.Error) {
	t.Helper()
	if errcode.Of(err) != code.Code {
		t.Fatalf("got %v, want %s", err, code.Message)
	}
}

func TestAWriteIsCommittedOnceTheFollowerAsksForMore(t *testing.T) {
	a, b, _ := pair(t)
	written := pt.Append(t, a, "x")
	done := make(chan error)
	go func() { done <- a.AwaitReplicated(t.Context(), nil, written.LeaderEpoch, written.LastOffset) }()
	replicate(t, a, b, 2, 1)
	want(t, "high watermark after the copy", a.Log().HighWatermark(), 0)
	replicate(t, a, b, 2, 1)
	pt.Must(t, <-done)
	want(t, "the follower's high watermark", b.Log().HighWatermark(), 1)
}

func TestAnAcknowledgedRecordSurvivesAFollowerThatNeverHeardOfTheCommit(t *testing.T) {
	a, b, _ := pair(t)
	pt.Append(t, a, "x")
	replicate(t, a, b, 2, 1)
	_, _, err := ask(a, b, 2) // commits it, and the answer is lost
	pt.Must(t, err)
	pt.Elect(t, 1, 1, []int32{1, 2}, b)
	pt.Must(t, b.TruncateIfNoEpochs())
	pt.Elect(t, 2, 2, []int32{2}, b)
	want(t, "log", pt.Values(t, b), "x")
}

func TestLogsConvergeAfterLeadershipGoesBackAndForth(t *testing.T) {
	a, b, _ := pair(t)
	pt.Append(t, a, "0")
	replicate(t, a, b, 2, 2)
	pt.Append(t, a, "a")
	pt.Elect(t, 2, 1, []int32{2}, a, b)
	pt.Append(t, b, "b", "b")
	pt.Elect(t, 1, 2, []int32{1}, a, b)
	pt.Append(t, a, "c", "c")
	pt.Elect(t, 2, 3, []int32{2}, a, b)
	pt.Append(t, b, "d")
	replicate(t, b, a, 1, 5)
	want(t, "log", pt.Values(t, a), "0bbd")
}

func TestAFormerLeaderThatWroteNothingFollowsAgain(t *testing.T) {
	a, b, _ := pair(t)
	pt.Append(t, a, "x")
	replicate(t, a, b, 2, 2)
	pt.Elect(t, 2, 1, []int32{1, 2}, b)
	pt.Elect(t, 1, 2, []int32{1, 2}, a, b)
	pt.Append(t, a, "y")
	replicate(t, a, b, 2, 2)
	want(t, "log", pt.Values(t, b), "xy")
}

func TestADivergedFetchIsNoProgressAndRaisesNoHighWatermark(t *testing.T) {
	a, b, _ := pair(t)
	pt.Append(t, a, "a", "a", "a")
	pt.Elect(t, 2, 1, []int32{2, 1}, a, b)
	pt.Append(t, b, "b", "b")
	at, answer, err := ask(b, a, 1)
	pt.Must(t, err)
	want(t, "the leader's high watermark", b.Log().HighWatermark(), 0)

	answer.HighWatermark = 2
	pt.Must(t, a.ApplyFetchResponse(at, answer))
	want(t, "log end", a.Log().EndOffset(), 0)
	want(t, "the follower's high watermark", a.Log().HighWatermark(), 0)
}

func TestALateAnswerChangesNothing(t *testing.T) {
	a, b, _ := pair(t)
	pt.Append(t, a, "x")
	at, answer, err := ask(a, b, 2)
	pt.Must(t, err)
	pt.Elect(t, 3, 1, []int32{2, 3}, b)
	wantCode(t, b.ApplyFetchResponse(at, answer), kerr.FencedLeaderEpoch)
	wantCode(t, b.HandleOutOfRange(at, partition.LeaderBounds{DeletedBefore: 50, Start: 50, End: 60}), kerr.FencedLeaderEpoch)
	want(t, "log end", b.Log().EndOffset(), 0)
}

func TestAFollowerBehindTheLogStartBeginsAgainThere(t *testing.T) {
	a, b, _ := pair(t)
	pt.Elect(t, 1, 1, []int32{1}, a, b)
	pt.Append(t, a, "a", "b", "c")
	_, err := a.DeleteRecords(2)
	pt.Must(t, err)
	at, _, err := ask(a, b, 2)
	wantCode(t, err, kerr.OffsetOutOfRange)
	pt.Must(t, b.HandleOutOfRange(at, partition.LeaderBounds{DeletedBefore: 2, Start: 2, End: 3}))
	want(t, "high watermark", b.Log().HighWatermark(), 2)
	replicate(t, a, b, 2, 1)
	want(t, "log", pt.Values(t, b), "c")
}

func TestADeposedLeaderNeverAcknowledges(t *testing.T) {
	a, b, _ := pair(t)
	written := pt.Append(t, a, "lost")
	pt.Elect(t, 1, 1, []int32{1, 2}, a) // a new epoch alone keeps the write waiting
	if done, err := a.Replicated(written.LeaderEpoch, written.LastOffset); done || err != nil {
		t.Fatalf("got %v, %v", done, err)
	}
	pt.Elect(t, 2, 2, []int32{2}, a, b)
	pt.Append(t, b, "other")
	replicate(t, b, a, 1, 3)
	pt.Elect(t, 1, 3, []int32{1}, a)
	want(t, "high watermark", a.Log().HighWatermark(), 1)
	wantCode(t, a.AwaitReplicated(t.Context(), nil, written.LeaderEpoch, written.LastOffset), kerr.NotLeaderForPartition)
}

func TestAConfirmedShrinkReleasesProducersWithoutMoreTraffic(t *testing.T) {
	a, _, clock := pair(t)
	written := pt.Append(t, a, "x")
	clock.Advance(pt.MaxLag + 1)
	a.MaybeShrinkISR()
	proposal := a.Proposal()
	want(t, "retry", a.CompleteProposal(proposal, partition.AlterPartitionResult{ErrorCode: kerr.NotController.Code}), true)
	want(t, "high watermark while unconfirmed", a.Log().HighWatermark(), 0)
	a.CompleteProposal(proposal, partition.AlterPartitionResult{PartitionEpoch: 1, ISR: []int32{1}})
	pt.Must(t, a.AwaitReplicated(t.Context(), nil, written.LeaderEpoch, written.LastOffset))

	a.SetMinISR(2)
	_, err := a.Append(pt.Write("y"))
	wantCode(t, err, kerr.NotEnoughReplicas)
	want(t, "log end after a refusal", a.Log().EndOffset(), 1)
}

func TestOnlyADefiniteRefusalWithdrawsAProposal(t *testing.T) {
	a, b, _ := pair(t)
	pt.Elect(t, 1, 1, []int32{1}, a, b)
	replicate(t, a, b, 2, 1)
	proposal := a.Proposal()
	a.CompleteProposal(proposal, partition.AlterPartitionResult{ErrorCode: kerr.InvalidUpdateVersion.Code})
	want(t, "proposal", a.Proposal(), proposal)
	a.CompleteProposal(proposal, partition.AlterPartitionResult{ErrorCode: kerr.IneligibleReplica.Code})
	want(t, "proposal", a.Proposal(), nil)

	replicate(t, a, b, 2, 1)
	err := a.BecomeLeaderOrFollower(partition.State{Leader: 1, LeaderEpoch: 1, PartitionEpoch: 2, Replicas: []int32{1, 2, 3}, ISR: []int32{1, 2}})
	if !errors.Is(err, kerr.StaleControllerEpoch) || a.Proposal() != nil || !slices.Equal(a.ISR(), []int32{1, 2}) {
		t.Fatalf("a new controller's word did not settle it: %v, ISR %v", err, a.ISR())
	}
}

func TestEpochFences(t *testing.T) {
	a, b, _ := pair(t)
	pt.Elect(t, 1, 5, []int32{1, 2}, a, b)
	fetch := func(p *partition.Partition, epoch int32, offset int64) error {
		_, err := p.Fetch(consumer, partition.FetchPosition{LeaderEpoch: epoch, LastFetchedEpoch: partition.NoEpoch, Offset: offset}, 100, true)
		return err
	}
	wantCode(t, fetch(a, 4, 0), kerr.FencedLeaderEpoch)
	wantCode(t, fetch(a, 6, 0), kerr.UnknownLeaderEpoch)
	wantCode(t, fetch(b, 5, 0), kerr.NotLeaderForPartition)
	wantCode(t, fetch(a, 5, 1), kerr.OffsetOutOfRange)
	pt.Must(t, fetch(a, partition.NoEpoch, 0))
	wantCode(t, a.BecomeLeaderOrFollower(partition.State{Leader: 2, LeaderEpoch: 5}), kerr.StaleControllerEpoch)
	want(t, "leading", a.Leading(), true)
}

func TestANewLeaderShowsNoEndBelowWhatItsPredecessorShowed(t *testing.T) {
	a, b, _ := pair(t)
	pt.Append(t, a, "x")
	replicate(t, a, b, 2, 1)
	pt.Elect(t, 2, 1, []int32{1, 2}, a, b)
	_, err := b.ListOffset(consumer, partition.NoEpoch, partition.Latest)
	wantCode(t, err, kerr.OffsetNotAvailable)
	replicate(t, b, a, 1, 1)
	want(t, "the high watermark before the follower has noted the epoch", b.Log().HighWatermark(), 0)
	replicate(t, b, a, 1, 1)
	found, err := b.ListOffset(consumer, partition.NoEpoch, partition.Latest)
	pt.Must(t, err)
	want(t, "latest", found.Offset, 1)
}

func TestAFollowerKeepsCommittedRecordsThatItsLeaderLacks(t *testing.T) {
	a, b, _ := pair(t)
	pt.Append(t, a, "x", "y")
	replicate(t, a, b, 2, 2)
	emptied := pt.NewBroker(t, 1).Replica(0)
	pt.Elect(t, 1, 1, []int32{1}, emptied, b)
	for _, tooLate := range []bool{false, true} {
		at, answer, err := ask(emptied, b, 2)
		pt.Must(t, err)
		want(t, "refused", errors.Is(b.ApplyFetchResponse(at, answer), partition.ErrTruncationRefused), true)
		want(t, "log", pt.Values(t, b), "xy")
		want(t, "refusal", *b.RefusedTruncation(), partition.RefusedTruncation{Position: at, LeaderHasOtherCommittedRecords: tooLate})
		pt.Append(t, emptied, "z")
	}
}

func TestAFollowerDeletesOnlyWhatItsLeaderKnowsToBeDeleted(t *testing.T) {
	a, b, _ := pair(t)
	pt.Append(t, a, "x", "y", "z")
	replicate(t, a, b, 2, 2)
	// A log that starts where its first file does, for no reason that it knows.
	late := pt.NewBroker(t, 1).Replica(0)
	pt.Must(t, late.Log().TruncateFullyAndStartAt(3))
	pt.Elect(t, 1, 1, []int32{1, 2}, late, b)
	at := b.FetchPosition()
	at.LastFetchedEpoch = partition.NoEpoch
	fetched, err := late.Fetch(partition.FetchParams{Replica: 2}, at, 1, true)
	pt.Must(t, err)
	want(t, "the start that it is told", fetched.StartOffset, 0)

	want(t, "refused", errors.Is(b.HandleOutOfRange(b.FetchPosition(), partition.LeaderBounds{DeletedBefore: 1, Start: 9, End: 9}), partition.ErrTruncationRefused), true)
	want(t, "the first offset to set aside", b.RefusedTruncation().From, 1)
	pt.Must(t, b.HandleOutOfRange(b.FetchPosition(), partition.LeaderBounds{DeletedBefore: 3, Start: 9, End: 9}))
	want(t, "start", b.Log().StartOffset(), 9)
}

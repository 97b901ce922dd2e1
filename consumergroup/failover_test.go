package consumergroup_test

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/log"
)

func TestNoZnodeIsWrittenBeforeTheJournalIsReplicated(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commit("g", 1)
	resume := r.journal.stopReplication()
	wait := b.OffsetCommit(commitRequest("g", "orders", 2))
	eventually(t, "the commit is appended", func() bool { return r.journal.offset(t, "g", 0) == 2 })
	equal(t, "a plain fetch", b.fetch(6, "g", 0).Offset, 1)
	equal(t, "a stable fetch", b.fetch(7, "g", 0).ErrorCode, kerr.UnstableOffsetCommit.Code)
	r.expect(orders0, "1")
	resume()
	must(t, commitError(wait(t.Context())))
	r.expect(orders0, "2")
}

func TestJournalErrorsBecomeCoordinatorErrors(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	for cause, want := range map[*kerr.Error]*kerr.Error{
		kerr.NotEnoughReplicas: kerr.CoordinatorNotAvailable, kerr.NotLeaderForPartition: kerr.NotCoordinator,
		kerr.KafkaStorageError: kerr.NotCoordinator, kerr.MessageTooLarge: kerr.InvalidCommitOffsetSize,
	} {
		r.journal.locked(func() { r.journal.appendErr = cause })
		refused(t, cause.Message, b.send(commitRequest("g", "orders", 1)), want)
	}
	b.expect("g", -1)
	equal(t, "groups", len(b.list()), 0)
}

func TestCommitsThatShareABatchAreJudgedAlone(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	r.journal.locked(func() { r.journal.maxRecords = 3 })
	resume := r.journal.stopReplication()
	b.OffsetCommit(commitRequest("first", "orders", 1))
	eventually(t, "the first commit holds the others up", func() bool { return len(r.journal.read(0)) == 1 })
	small := b.OffsetCommit(commitRequest("g", "orders", 1, 2))
	large := b.OffsetCommit(commitRequest("large", "orders", 1, 2, 3, 4))
	resume()
	must(t, commitError(small(t.Context())))
	refused(t, "the large commit", commitError(large(t.Context())), kerr.InvalidCommitOffsetSize)
	b.expect("g", 1, 2)
	b.expect("large", -1)
}

func TestTheBacklogIsBounded(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	resume := r.journal.stopReplication()
	first := b.OffsetCommit(commitRequest("g", "orders", 0))
	for range 20_000 {
		b.OffsetCommit(commitRequest("g", "orders", 1))
	}
	refused(t, "a commit behind a full backlog", b.send(commitRequest("g", "orders", 2)), kerr.CoordinatorNotAvailable)
	resume()
	must(t, commitError(first(t.Context())))
	eventually(t, "a commit succeeds", func() bool { return b.send(commitRequest("g", "orders", 3)) == nil })
	if records := len(r.journal.read(0)); records >= 20_000 {
		t.Fatalf("all %d commits were queued", records)
	}
}

func TestADeposedCoordinatorCannotOverwriteANewerOffset(t *testing.T) {
	r := newRig(t, 1)
	zombie := r.leader(1)
	zombie.commit("g", 1)
	resume := r.journal.stopReplication()
	wait := zombie.OffsetCommit(commitRequest("g", "orders", 2))
	eventually(t, "the commit is appended", func() bool { return r.journal.offset(t, "g", 0) == 2 })
	r.journal.locked(func() { r.journal.stuck = nil })

	r.leader(2).commit("g", 3)
	resume()
	refused(t, "the commit that was under way", commitError(wait(t.Context())), kerr.NotCoordinator)
	refused(t, "a later commit", zombie.send(commitRequest("g", "orders", 2)), kerr.NotCoordinator)
	equal(t, "a fetch", zombie.fetch(7, "g", 0).ErrorCode, kerr.NotCoordinator.Code)
	r.expect(orders0, "3")
}

func TestAKafkaSuccessorFencesToo(t *testing.T) {
	r := newRig(t, 1)
	zombie := r.leader(1)
	zombie.commit("g", 1)
	r.epoch++
	r.appoint(0, 2) // and nothing under /klamm is touched
	refused(t, "commit", zombie.send(commitRequest("g", "orders", 2)), kerr.NotCoordinator)
	r.expect(orders0, "1")
}

func TestAnISRChangeOrANewEpochDisturbsNobody(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	m := b.join("g", nil)
	r.appoint(0, b.id)
	must(t, m.commit("orders", 1))
	r.epoch++
	b.OnElection(0, r.epoch, r.appoint(0, b.id))
	must(t, m.commit("orders", 2)) // at once, with no load
	r.expect(orders0, "2")
}

func TestALostReplyNeverUndoesALaterCommit(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commit("g", 1)
	b.link.mute.Store(true)
	wait := b.OffsetCommit(commitRequest("g", "orders", 2, 2))
	r.await(orders1, "2")
	b.link.cut()
	must(t, commitError(wait(t.Context())))
	b.link.heal()
	eventually(t, "a commit succeeds", func() bool { return b.send(commitRequest("g", "orders", 3)) == nil })
	b.expect("g", 3, 2)
	r.leader(2).expect("g", 3, 2)
}

func TestRecordsPastTheProgressOverruleTheZnodes(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commit("g", 1, 1, 1)
	b.OnResignation(0)
	r.epoch++
	r.journal.appendOffset(r.epoch, "g", 0, 50)
	r.journal.appendOffset(r.epoch, "g", 1, -1)
	_, _ = r.journal.Append(0, r.epoch, []log.Record{{Key: []byte{0, 9, 1}, Value: []byte{1}}}) // from a newer Kafka
	r.set("/consumers/g/offsets/orders/2", "8")

	r.elect(b)
	b.expect("g", 50, -1, 8)
	equal(t, "metadata", *b.fetch(7, "g", 0).Metadata, "from Kafka")
	r.expect(orders0, "50")
	r.expect(orders1, absent)
}

func TestAnEditThatWasBeingJournalledDoesNotUndoTheNext(t *testing.T) {
	edit := func(r *rig, offset int64) {
		if offset < 0 {
			r.remove(orders0)
		} else {
			r.set(orders0, fmt.Sprint(offset))
		}
	}
	for _, edits := range [][2]int64{{10, 15}, {10, 5}, {10, -1}, {-1, 15}} {
		t.Run(fmt.Sprint(edits), func(t *testing.T) {
			r := newRig(t, 1)
			b := r.leader(1)
			b.commit("g", 5, 5)
			edit(r, edits[0])
			resume := r.journal.stopReplication()
			var reader sync.WaitGroup
			reader.Go(func() { b.fetch(6, "g", 0) })
			eventually(t, "the edit is appended", func() bool { return r.journal.offset(t, "g", 0) == edits[0] })
			b.OnResignation(0)
			reader.Wait()
			resume()
			edit(r, edits[1])

			r.leader(2).expect("g", edits[1], 5)
			equal(t, "in the journal", r.journal.offset(t, "g", 0), edits[1])
		})
	}
}

const position = "/klamm/offsets/0"

// restorePosition makes the position of group g's partition anew, as a restore does.
func (r *rig) restorePosition(saved string) {
	r.remove(position + "/g")
	r.remove(position)
	r.create(position, saved, 0)
	r.create(position+"/g", "", 0)
}

func TestARestoreCountsForOneTermOnly(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commit("g", 5)
	b.OnResignation(0)
	r.restorePosition(r.get(position))
	r.elect(b)
	eventually(t, "the position is written again", func() bool {
		_, stat, err := r.operator.Get(r.chroot + position)
		return err == nil && stat.Version > 0
	})
}

func TestJournalledEditsReturnAfterARestore(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commit("g", 5, 5)
	saved := r.get(position)
	r.set(orders0, "10")
	r.remove(orders1)
	b.expect("g", 10, -1)
	b.OnResignation(0)

	r.restorePosition(saved)
	r.set(orders0, "5")
	r.set(orders1, "5")
	r.leader(2).expect("g", 10, -1)
}

func TestARestoreCountsUntilTheZnodesHaveCaughtUp(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commit("g", 5, 5)
	saved := r.get(position)
	must(t, b.send(commitRequest("g", "wide", make([]int64, 6000)...))) // several multis' worth, ahead of the edits
	r.set(orders0, "10")
	r.remove(orders1)
	b.expect("g", 10, -1)
	b.OnResignation(0)

	r.restorePosition(saved)
	r.set(orders0, "5")
	r.set(orders1, "5")
	_, _, firstMulti, err := r.operator.GetW(r.chroot + position)
	must(t, err)
	r.epoch++
	b.OnElection(0, r.epoch, r.appoint(0, b.id))
	eventually(t, "the catching up begins", func() bool { return len(firstMulti) > 0 })
	b.OnResignation(0)
	r.leader(2).expect("g", 10, -1)
}

// ZooKeeper goes back to a snapshot of its own, from before a commit that an edit has since displaced.
func TestAnEditThatHidesACommitIsReplayed(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commit("g", 5)
	saved := r.get(position)
	b.commit("g", 100)
	r.set(orders0, "90")
	b.expect("g", 90)
	b.OnResignation(0)
	r.journal.locked(func() { r.journal.records[0] = slices.Clone(r.journal.records[0][2:]) })

	r.set(position, saved)
	r.set(orders0, "5")
	r.leader(2).expect("g", 90)
}

func TestAJournalThatLostItsTail(t *testing.T) {
	r := newRig(t, 1)
	b := r.leader(1)
	b.commit("g", 1, 1)
	b.commit("g", 2, 2, 2)
	b.OnResignation(0)
	r.journal.cut(2)
	r.epoch++
	r.journal.appendOffset(r.epoch, "g", 1, 9) // below the progress by offset, above it by epoch
	r.leader(2).expect("g", 2, 9, 2)
}

func TestADeletionHiddenByCompactionIsNotUndone(t *testing.T) {
	r := newRig(t, 1)
	r.set("/consumers/classic/offsets/orders/0", "5")
	b := r.leader(1)
	b.commit("g", 1, 1)
	b.OnResignation(0)
	r.epoch++
	r.journal.appendOffset(r.epoch, "g", 0, -1)
	r.journal.appendOffset(r.epoch, "g", 1, -1)
	r.journal.appendOffset(r.epoch, "other", 0, 3)
	r.journal.locked(func() { r.journal.records[0] = slices.Clone(r.journal.records[0][4:]) })
	r.set(orders1, "6")

	r.elect(b)
	b.expect("g", -1, 6)
	b.expect("classic", 5)
	r.expect(orders0, absent)
}

func TestAStormOfCommitsSharesMultisAndKeepsTheSession(t *testing.T) {
	const groups, rounds = 200, 40
	r := newRig(t, 50)
	r.session = 6 * time.Second
	b := r.leader(1)
	var storm sync.WaitGroup
	for g := range groups {
		storm.Go(func() {
			for round := range int64(rounds) {
				if err := b.send(commitRequest(fmt.Sprint("g", g), "wide", slices.Repeat([]int64{round}, 10)...)); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	storm.Wait()
	multis := map[int64]bool{}
	for g := range groups {
		data, stat, err := r.operator.Get(fmt.Sprintf("%s/consumers/g%d/offsets/wide/9", r.chroot, g))
		must(t, err)
		equal(t, "last offset", string(data), fmt.Sprint(rounds-1))
		multis[stat.Mzxid] = true
	}
	if len(multis) == groups {
		t.Error("no two groups shared a multi")
	}
	equal(t, "connections to ZooKeeper", len(r.logs.lines("connected to ZooKeeper")), 1)
}

func TestIdlePartitionsRunNoGoroutineAndWriteNothing(t *testing.T) {
	r := newRig(t, 50)
	b := r.broker(1)
	r.get("/consumers") // the operator's connection is up
	before := runtime.NumGoroutine()
	r.elect(b)
	r.expect("/klamm/offsets", absent)
	b.commit("g", 1)
	eventually(t, "the goroutines have ended", func() bool { return runtime.NumGoroutine() <= before })
	equal(t, "heartbeat", b.Heartbeat(t.Context(), &kmsg.HeartbeatRequest{Group: "g"}).ErrorCode, kerr.UnknownMemberID.Code)
}

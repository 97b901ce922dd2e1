package failover

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

const uncleanElection = "unclean.leader.election.enable=true"

// A follower that cut its log at its own high watermark would lose the record here.
func TestRestartedFollowerKeepsWhatItNeverLearnedWasCommitted(t *testing.T) {
	s := newStage(t, 3, "replica.high.watermark.checkpoint.interval.ms=600000")
	s.place(on(s.a, s.b))
	s.write("acknowledged")
	s.a.Freeze()
	s.b.Kill()
	s.b.Start()
	s.a.Kill()
	s.a.WaitUnregistered()
	s.WaitForBrokers()
	if end := s.logEnd(s.b); end != 1 {
		t.Errorf("the follower's log ends at %d", end)
	}
	s.a.Start()
	s.wantValues("acknowledged")
}

func TestLogsConvergeAfterLeadersAlternateUnseen(t *testing.T) {
	s := newStage(t, 3)
	s.place(on(s.a, s.b), uncleanElection)
	s.write("shared")
	s.Network.Cut(s.a.ID, s.b.ID)
	s.writeLocally(s.a, "a1", "a2", "a3")
	kill(s.a)
	s.writeLocally(s.b, "b1")
	kill(s.b)
	s.a.Start()
	s.writeLocally(s.a, "a4")
	kill(s.a)
	s.b.Start()
	s.writeLocally(s.b, "b2", "b3", "b4", "b5")
	s.Network.HealAll()
	s.a.Start()
	s.wantValues("shared", "b1", "b2", "b3", "b4", "b5")
}

// The sleeper also meets a diverging epoch and a high watermark beyond it in one reply.
func TestFollowerThatSleptThroughElectionsReconciles(t *testing.T) {
	s := newStage(t, 4)
	sleeper := s.c
	s.place(on(s.a, s.b, sleeper))
	s.write("shared")
	s.Network.Cut(s.a.ID, s.b.ID)
	s.writeLocally(s.a, "doomed")
	s.waitForLogEnd(sleeper, 2)
	sleeper.Freeze()
	harness.Check(t, s.Network.ExpireSession(sleeper.ID))
	kill(s.a)
	s.Network.HealAll()
	s.write("kept 1", "kept 2")
	s.a.Start()
	s.WaitForISR(topic, 0, s.a, s.b)
	s.elect(preferred)
	sleeper.Thaw()
	s.wantValues("shared", "kept 1", "kept 2")
}

func TestFetchFromADivergedLogIsNotProgress(t *testing.T) {
	s := newStage(t, 3)
	s.place(on(s.a, s.b))
	s.write("old epoch")
	oldEpoch := s.state().LeaderEpoch
	s.a.Restart()
	s.WaitHealthy(topic)
	s.elect(preferred)
	s.WaitHealthy(topic)
	s.write("replicated")
	s.Network.Cut(s.a.ID, s.b.ID)
	s.writeLocally(s.a, "not replicated")

	// As the follower, claim three records, the last of them from the old epoch.
	fetch := wire.Fetch(topic, 0, s.state().LeaderEpoch, 3, 0)
	fetch.ReplicaID, fetch.Topics[0].Partitions[0].LastFetchedEpoch = s.b.ID, oldEpoch
	reply := wire.Fetched(s.ask(s.a, fetch))
	if reply.ErrorCode != 0 || reply.DivergingEpoch.Epoch != oldEpoch || reply.DivergingEpoch.EndOffset != 1 {
		t.Errorf("want epoch %d to end at offset 1, got %+v", oldEpoch, reply)
	}
	if end := s.EndOffsets(topic)[0]; end != 2 {
		t.Errorf("the high watermark is %d", end)
	}
	s.Network.HealAll()
	s.wantValues("old epoch", "replicated", "not replicated")
}

func TestFollowerResetToTheLogStartCanLeadAtOnce(t *testing.T) {
	s := newStage(t, 3, "log.retention.check.interval.ms=100", "log.initial.task.delay.ms=0")
	s.b.Settings["log.retention.check.interval.ms"] = "600000"
	s.b.Settings["log.initial.task.delay.ms"] = "600000"
	s.b.Restart()
	s.WaitForBrokers()
	s.place(on(s.a, s.b), "retention.ms=1")
	s.b.Stop()
	s.write("1", "2", "3")
	harness.Eventually(t, "retention has emptied the leader's log", func() error {
		if start := s.StartOffsets(topic)[0]; start != 3 {
			return fmt.Errorf("it starts at %d", start)
		}
		return nil
	})
	s.b.Start()
	s.WaitForISR(topic, 0, s.a, s.b)
	kill(s.a)
	s.waitForLeader(s.b.ID)
	if start, end := s.StartOffsets(topic)[0], s.EndOffsets(topic)[0]; start != 3 || end != 3 {
		t.Errorf("the new leader's log runs from %d to %d", start, end)
	}
	if offset := s.Produce(topic, 0, "next")[0].Offset; offset != 3 {
		t.Errorf("the next record is at offset %d", offset)
	}
}

// staleReplica leaves the partition without a leader: the only replica in sync is
// dead, and the one that runs lacks the last two records.
func (s *stage) staleReplica(meanwhile func()) {
	s.t.Helper()
	s.place(on(s.a, s.b))
	s.write("shared 1", "shared 2")
	s.b.Stop()
	s.write("lost 1", "lost 2")
	meanwhile()
	kill(s.a)
	s.b.Start()
	s.waitForLeader(-1)
}

func TestStaleReplicaIsNotElectedUnasked(t *testing.T) {
	s := newStage(t, 3)
	s.staleReplica(func() {})
	s.CreateTopic("later", 1, 2) // by now the controller has seen the stale replica return
	if state := s.state(); state.Leader != -1 {
		t.Errorf("the state is %+v", state)
	}
	s.a.Start()
	s.wantValues("shared 1", "shared 2", "lost 1", "lost 2")
}

func TestConsumerDetectsTruncationAfterUncleanElection(t *testing.T) {
	s := newStage(t, 3)
	var consumer *kgo.Client
	var read []string
	var loss *kgo.ErrDataLoss
	readUpTo := func(count int) {
		for ctx := harness.Context(t); len(read) < count; {
			fetches := consumer.PollFetches(ctx)
			if err := fetches.Err(); err != nil && !errors.As(err, &loss) {
				t.Fatalf("after reading %q: %v", read, err)
			}
			read = append(read, harness.Values(fetches.Records())...)
		}
	}
	s.staleReplica(func() {
		consumer = s.Client(kgo.ConsumeTopics(topic))
		readUpTo(4)
	})
	s.elect(unclean)
	s.write("new 1", "new 2", "new 3")
	readUpTo(7)
	if got := strings.Join(read[4:], ", "); got != "new 1, new 2, new 3" || loss == nil || loss.ResetTo != 2 {
		t.Errorf("the consumer went on with %s, and was told %v", got, loss)
	}
	s.a.Start()
	s.wantValues("shared 1", "shared 2", "new 1", "new 2", "new 3")
}

func TestUncleanLeaderCrashesWhileRecovering(t *testing.T) {
	s := newStage(t, 3)
	s.staleReplica(func() {})
	recovering := func() bool {
		text, err := s.ZooKeeper.Get("/brokers/topics/" + topic + "/partitions/0/state")
		harness.Check(t, err)
		return strings.Contains(text, `"leader_recovery_state":1`)
	}
	s.b.Freeze()
	s.elect(unclean)
	s.a.Start()
	if state := s.state(); !recovering() || len(state.ISR) != 1 || state.ISR[0] != s.b.ID {
		t.Errorf("want broker %d alone and recovering, got %+v, recovering: %v", s.b.ID, state, recovering())
	}
	kill(s.b)
	s.waitForLeader(-1)
	s.b.Start()
	s.wantValues("shared 1", "shared 2")
	if recovering() {
		t.Error("the partition is still marked as recovering")
	}
}

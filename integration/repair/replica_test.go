package repair

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
	"github.com/klamm/klamm/integration/internal/logfile"
)

// transact writes transactions of ten records, aborts every other one, and returns the committed values.
func (s *stage) transact(topic string, count int) (committed []string) {
	client := s.Client(kgo.TransactionalID(topic), kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	for n := range count {
		values := harness.Numbered(fmt.Sprint("transaction-", n), 10)
		var records []*kgo.Record
		for _, value := range values {
			records = append(records, kgo.StringRecord(value))
		}
		harness.Check(s.t, client.BeginTransaction())
		harness.Check(s.t, client.ProduceSync(harness.Context(s.t), records...).FirstErr())
		if harness.Check(s.t, client.EndTransaction(harness.Context(s.t), n%2 == 0)); n%2 == 0 {
			committed = append(committed, values...)
		}
	}
	return committed
}

func TestADamagedLeaderCostsNothing(t *testing.T) {
	s := newStage(t, klamms(3))
	want := map[string][]string{}
	for _, topic := range []string{"oldest-removed", "start-raised", "middle-removed", "bit-flipped"} {
		s.place(topic)
		want[topic] = s.fill(topic, 100)
	}
	for _, topic := range []string{"aborts-removed", "aborts-emptied"} {
		s.place(topic)
		want[topic] = s.transact(topic, 20)
	}
	var trim kadm.Offsets
	trim.AddOffset("start-raised", 0, 105, -1)
	trimmed, err := s.Admin().DeleteRecords(harness.Context(t), trim)
	harness.Check(t, err)
	harness.Check(t, trimmed.Error())
	want["start-raised"] = want["start-raised"][105:]

	s.victim.Stop()
	harness.Check(t, os.Remove(s.files(s.victim, "oldest-removed", ".log")[0]))
	checkpoint := filepath.Join(s.victim.DataDir, "log-start-offset-checkpoint")
	content, err := os.ReadFile(checkpoint)
	if harness.Check(t, err); !bytes.Contains(content, []byte(" 105")) {
		t.Fatalf("the checkpoint holds %q", content)
	}
	harness.Check(t, os.WriteFile(checkpoint, bytes.Replace(content, []byte(" 105"), []byte(" 905"), 1), 0o644))
	middle, err := filepath.Glob(strings.TrimSuffix(s.files(s.victim, "middle-removed", ".log")[3], "log") + "*")
	harness.Check(t, err)
	for _, path := range middle {
		harness.Check(t, os.Remove(path))
	}
	s.flipInBatch(s.files(s.victim, "bit-flipped", ".log")[2], 3)
	harness.Check(t, os.Remove(s.files(s.victim, "aborts-removed", ".txnindex")[0]))
	harness.Check(t, os.Truncate(s.files(s.victim, "aborts-emptied", ".txnindex")[1], 0))
	s.victim.Start()
	s.electPreferred()

	for topic, values := range want {
		t.Run(topic, func(t *testing.T) {
			s.in(t).wantEverywhere(topic, map[string]int64{"start-raised": 105}[topic], values)
			ledger.CompareReplicas(t, s.Cluster, topic)
		})
	}
	s.waitForIncidents("repaired oldest-removed 1", "repaired middle-removed 1", "repaired bit-flipped 1", "repaired aborts-removed 1", "repaired aborts-emptied 1")
	for _, i := range s.damage().Incidents {
		if i.FetchedBytes > 2500 || strings.HasPrefix(i.Topic, "aborts") != (i.FetchedBytes == 0) {
			t.Errorf("the repair of %s copied %d bytes", i.Topic, i.FetchedBytes)
		}
	}
	s.wantOutput("status", 0, "bit-flipped-0", "repaired", "Healthy.")
	s.wantOutput("doctor", 0, "Note: records repaired in 5 places")
	s.wantOutput("verify", 0, "Nothing wrong")
}

func TestCoordinatorsHeal(t *testing.T) {
	s := newStage(t, klamms(3), "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1", "log.cleaner.enable=false")
	s.place("t")
	want := s.transact("t", 6)
	admin := s.Admin()
	for at := range int64(20) {
		var offsets kadm.Offsets
		offsets.AddOffset("t", 0, at, -1)
		harness.Check(t, admin.CommitAllOffsets(harness.Context(t), "g", offsets))
	}
	for _, journal := range []string{"__consumer_offsets", "__transaction_state"} {
		b := s.Leader(journal, 0)
		b.Stop()
		s.flipInBatch(s.files(b, journal, ".log")[0], 2)
		b.Start()
		s.electPreferred()
	}
	fetched, err := s.Admin().FetchOffsets(harness.Context(t), "g")
	harness.Check(t, err)
	if offset, _ := fetched.Lookup("t", 0); offset.At != 19 {
		t.Errorf("the group is at %+v", offset)
	}
	s.wantEverywhere("t", 0, append(want, s.transact("t", 2)...))
	s.wantOutput("damage", 0, "__consumer_offsets-0", "__transaction_state-0")
}

func TestDamageInDifferentPlacesOnEveryReplicaLosesNothing(t *testing.T) {
	for name, halt := range map[string]func(*harness.Broker){"stopped": (*harness.Broker).Stop, "killed": (*harness.Broker).Kill} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, klamms(3))
			s.CreateTopicOn("t", [][]int32{{1, 2, 3}})
			want := s.transact("t", 12)
			s.wantEverywhere("t", 0, want)
			for _, b := range s.Brokers {
				halt(b)
			}
			batches, err := logfile.Read(s.victim.PartitionDir("t", 0))
			harness.Check(t, err)
			markers := 0
			for n, batch := range batches {
				// The markers of the first three aborted transactions.
				if batch.Records() == 1 && batch.NextOffset()%22 == 0 && markers < 3 {
					s.flipInBatch(s.files(s.Brokers[markers], "t", ".log")[0], n)
					markers++
				}
			}
			for _, b := range s.Brokers {
				b.Start()
			}
			s.WaitHealthy()
			s.wantEverywhere("t", 0, want)
			s.waitForIncidents("repaired t 1", "repaired t 2", "repaired t 3")
			s.wantEverywhere("t", 0, append(want, s.transact("t", 2)...))
			ledger.CompareReplicas(t, s.Cluster, "t")
		})
	}
}

func TestAnOlderCopyOfTheLastReplicaCostsNothing(t *testing.T) {
	for name, clean := range map[string]bool{"cleanly stopped": true, "a snapshot that nothing tells from the newest": false} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, klamms(3))
			s.place("t")
			want := s.fill("t", 10)
			if clean {
				s.victim.Stop()
			}
			older := s.victim.CopyDisk()
			if clean {
				s.victim.Start()
			}
			s.electPreferred()
			want = append(want, s.fill("t", 10)...)
			s.wantEverywhere("t", 0, want)
			for _, b := range s.Others(s.victim) {
				b.Stop()
			}
			if s.WaitForISR("t", 0, s.victim); clean {
				s.victim.Stop()
			} else {
				s.victim.Kill()
			}
			s.victim.RestoreDisk(older)
			for _, b := range s.Brokers {
				b.Start()
			}
			s.WaitHealthy()
			s.wantEverywhere("t", 0, want)
			ledger.CompareReplicas(t, s.Cluster, "t")
			s.wantOutput("status", 0, "Healthy.")
			if phrase := map[bool]string{true: "are an older copy", false: "lacks committed records"}[clean]; !slices.ContainsFunc(s.Brokers, func(b *harness.Broker) bool { return strings.Contains(b.Log(), phrase) }) {
				t.Errorf("no broker has logged %q", phrase)
			}
		})
	}
}

func TestTheScrubFindsWhatNobodyReads(t *testing.T) {
	s := newStage(t, klamms(3), "klamm.scrub.interval.ms=500")
	s.place("t")
	s.fill("t", 40)
	ledger.CompareReplicas(t, s.Cluster, "t")
	follower := s.Broker(2)
	// Neither a batch's offset nor its leader epoch has a checksum in Kafka's format.
	segments := s.files(follower, "t", ".log")
	s.flipInBatch(segments[0], 4)
	harness.FlipBit(t, segments[1], 7)
	harness.FlipBit(t, segments[2], 15)
	harness.Eventually(t, "three segments are repaired", func() error {
		if d := s.damage(); len(d.Incidents) != 3 || d.Incidents[0].Kind != "repaired" {
			return fmt.Errorf("the incidents are %+v", d.Incidents)
		}
		return nil
	})
	ledger.CompareReplicas(t, s.Cluster, "t")
}

func TestALeaderThatCannotRepairHandsOver(t *testing.T) {
	s := newStage(t, klamms(3))
	s.place("t")
	want := s.fill("t", 30)
	s.victim.Stop()
	segment := s.files(s.victim, "t", ".log")[0]
	s.flipInBatch(segment, 1)
	s.victim.Start()
	s.electPreferred()
	// The repair waits for the first replica that it asks, which is frozen.
	s.Broker(2).Freeze()
	if got := harness.Values(s.served(s.victim, "t", 0, 0, 300)); !slices.Equal(got, want) {
		t.Errorf("the victim serves %q", got)
	}
	s.Broker(2).Thaw()
	if leader := s.Leader("t", 0); leader.ID != 3 {
		t.Errorf("%s leads", leader)
	}
}

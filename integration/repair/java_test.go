package repair

import (
	"os"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
)

func TestAJavaFollowerSuppliesTheRepair(t *testing.T) {
	s := newStage(t, []harness.Kind{harness.Klamm, harness.Java}, "min.insync.replicas=1")
	s.place("t")
	want := s.fill("t", 40)
	s.victim.Stop()
	segments := s.files(s.victim, "t", ".log")
	s.flipInBatch(segments[2], 5)
	s.victim.Start()
	s.electPreferred()
	s.wantEverywhere("t", 0, want)
	s.waitForIncidents("repaired t 1")
	ledger.CompareReplicas(t, s.Cluster, "t")
	s.wantOutput("verify", 0, "Brokers 2 cannot check")

	s.victim.Stop()
	harness.Check(t, os.Remove(segments[0]))
	s.victim.Start()
	s.wantEverywhere("t", 0, want)
}

// The other broker deletes, compacts and appends, and knows nothing of what klamm had noted.
func TestAnotherBrokerInBetweenRaisesNoAlarm(t *testing.T) {
	for _, kind := range []harness.Kind{harness.Java, harness.Released} {
		t.Run(string(kind), func(t *testing.T) {
			s := newStage(t, klamms(1), "min.insync.replicas=1", "transaction.state.log.replication.factor=1", "transaction.state.log.min.isr=1", "log.initial.task.delay.ms=0")
			s.place("trimmed")
			s.place("aborts")
			s.place("keys", "cleanup.policy=compact", "min.cleanable.dirty.ratio=0.01")
			trimmed, aborts := s.fill("trimmed", 40), s.transact("aborts", 12)
			s.writeRounds("keys", 1, 0, 30)
			s.victim.Swap(kind)
			s.WaitHealthy()
			trimmed, aborts = slices.Concat(trimmed, s.fill("trimmed", 15)), slices.Concat(aborts, s.transact("aborts", 8))
			s.writeRounds("keys", 1, 30, 60)
			var trim kadm.Offsets
			trim.AddOffset("trimmed", 0, 215, -1)
			_, err := s.Admin().DeleteRecords(harness.Context(t), trim)
			harness.Check(t, err)
			s.waitForCompaction(s.victim, "keys", 1, 60)
			s.victim.Swap(harness.Klamm)
			s.WaitHealthy()
			s.wantEverywhere("trimmed", 215, trimmed[215:])
			s.wantEverywhere("aborts", 0, aborts)
			s.wantOutput("verify", 0, "Nothing wrong")
			s.waitForIncidents()
		})
	}
}

package groups

import (
	"syscall"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

// patient members outlast any failover on a busy machine.
var patient = java(harness.Kafka39, "session.timeout.ms=120000")

func TestAStableGroupSurvivesItsCoordinatorsDeath(t *testing.T) {
	t.Parallel()
	s := newSceneWith(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Race: true})
	s.produce()
	a, b := s.start("a", patient), s.start("b", patient)
	s.settle(a, b)
	generation := s.generation()

	s.coordinator().Kill()
	s.settle(a, b)
	s.verify()
	if now := s.generation(); now != generation {
		t.Errorf("the failover moved the group from generation %d to %d", generation, now)
	}
}

func TestAGroupPassesToKafkaAndBack(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.Klamm)
	s.produce()
	m := s.start("m", patient)
	s.settle(m)
	generation := s.generation()
	for _, kind := range []harness.Kind{harness.Java, harness.Klamm} {
		// The group stands still at each handover, so an offset that the
		// successor misses shows in what it reports.
		s.verify()
		ends := s.EndOffsets(topic)
		harness.Check(t, m.Signal(syscall.SIGSTOP))
		s.Broker(1).Swap(kind)
		s.awaitCommitted(ends)
		harness.Check(t, m.Signal(syscall.SIGCONT))
		s.keepProducing()
		s.settle(m)
		if now := s.generation(); now != generation {
			t.Errorf("under %s the group moved from generation %d to %d", kind, generation, now)
		}
	}
	s.verify()
}

package groups

import (
	"strings"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestMembersJoinLeaveAndAreKilled(t *testing.T) {
	const cooperative = "partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor"
	for name, kinds := range map[string][3]client{
		"Java, cooperative":       {java(harness.Kafka39, cooperative), java(harness.Kafka4, cooperative), java(harness.Kafka39, cooperative)},
		"librdkafka, cooperative": {librdkafka("cooperative-sticky"), librdkafka("cooperative-sticky"), librdkafka("cooperative-sticky")},
		"Java with librdkafka":    {java(harness.Kafka4), librdkafka("range"), librdkafka("roundrobin,range")},
		"franz-go":                {franzGo, franzGo, franzGo},
		"sarama":                  {sarama, sarama, sarama},
		"kafka-python":            {kafkaPython, kafkaPython, kafkaPython},
		"KafkaJS":                 {kafkaJS, kafkaJS, kafkaJS},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, harness.Klamm)
			s.produce()
			first := s.start("first", kinds[0])
			s.settle(first)
			second, third := s.start("second", kinds[1]), s.start("third", kinds[2])
			s.settle(first, second, third)
			s.kill(first) // the leader
			s.settle(second, third)
			s.leave(second)
			s.settle(third)
			s.verify()
			s.leave(third)
			s.awaitEmptyRegistry()
		})
	}
}

func TestStaticMembersRestartInPlaceAndFenceEachOther(t *testing.T) {
	t.Parallel()
	s := newScene(t, harness.Klamm)
	s.produce()
	static := java(harness.Kafka39, "group.instance.id=pod-1", "session.timeout.ms=120000")
	old := s.start("old", static)
	s.settle(old)
	generation := s.generation()

	replacement := s.start("replacement", static)
	if err := old.Exit(); err == nil || !strings.Contains(old.Stderr(), "FencedInstanceIdException") {
		t.Fatalf("the replaced member ended with %v", err)
	}
	s.settle(replacement)
	if now := s.generation(); now != generation {
		t.Errorf("the restart moved the group from generation %d to %d", generation, now)
	}
	s.verify()
}

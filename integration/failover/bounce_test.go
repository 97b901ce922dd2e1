package failover

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

func TestWritesResumeAfterKillingALeaderThenTheController(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Stock: true, Race: true, Settings: map[string]string{"min.insync.replicas": "1"}})
	s := &stage{Cluster: c, t: t}
	load := s.load()
	leader := c.Others(c.Controller())[0]
	leader.Kill()
	load.WaitForProgress()
	controller := c.Controller()
	controller.Kill()
	load.WaitForProgress()

	leader.Start()
	controller.Start()
	load.Verify()
}

func TestBouncesThatChaseARole(t *testing.T) {
	roles := map[string]func(*stage) *harness.Broker{
		"leader":     func(s *stage) *harness.Broker { return s.Leader(topic, 0) },
		"controller": func(s *stage) *harness.Broker { return s.Controller() },
	}
	ends := map[string]func(*harness.Broker){"SIGTERM": (*harness.Broker).Stop, "SIGKILL": (*harness.Broker).Kill}
	t.Parallel()
	for role, holder := range roles {
		for signal, end := range ends {
			t.Run(role+" "+signal, func(t *testing.T) {
				s := newStage(t, 3, minISR2)
				load := s.load()
				for range 5 {
					victim := holder(s)
					end(victim)
					load.WaitForProgress()
					victim.Start()
					s.WaitHealthy(topic)
				}
				load.Verify()
			})
		}
	}
}

func TestRollingRestartFailsNoSendOfAJavaProducer(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Stock: true})
	c.CreateTopic(topic, 6, 3, minISR2)
	source := harness.Root(t) + "/testdata/SteadyProducer.java"
	command := harness.Kafka39.JavaCommand(t, source, c.Bootstrap(), topic)
	input, err := command.StdinPipe()
	harness.Check(t, err)
	producer := harness.Spawn(t, command)
	waitForSends := func() {
		before := strings.Count(producer.Stdout(), "\n")
		harness.Eventually(t, "the producer gets answers", func() error {
			if strings.Count(producer.Stdout(), "\n") < before+500 {
				return errors.New("it has too few")
			}
			return nil
		})
	}
	for _, b := range c.Brokers {
		waitForSends()
		b.Stop()
		waitForSends()
		b.Start()
		c.WaitHealthy(topic)
	}
	waitForSends()
	harness.Check(t, input.Close())

	answers := strings.Split(strings.TrimSpace(producer.Output()), "\n")
	stored, total := c.ReadAll(topic), 0
	for _, records := range stored {
		total += len(records)
	}
	for _, line := range answers {
		var ack struct {
			Value     json.Number
			Partition int32
			Offset    int
		}
		if json.Unmarshal([]byte(line), &ack) != nil {
			t.Fatalf("a send failed: %s", line)
		}
		if records := stored[ack.Partition]; ack.Offset >= len(records) || string(records[ack.Offset].Value) != ack.Value.String() {
			t.Fatalf("the log does not hold %s", line)
		}
	}
	if total != len(answers) {
		t.Errorf("%d sends left %d records", len(answers), total)
	}
}

func TestResentBatchesKeepTheirOffsetsAfterFailover(t *testing.T) {
	s := newStage(t, 3)
	s.place(on(s.a, s.b))
	conn := wire.New(s.a.Addr(), harness.Patience)
	defer conn.Close()
	var producer wire.Producer
	harness.Eventually(t, "a producer id is given", func() (err error) {
		producer, err = conn.NewProducer()
		return err
	})
	values := harness.Numbered("once", 5)
	send := func(b *harness.Broker) {
		for i, value := range values {
			request := wire.Produce(topic, 0, -1, harness.Patience, wire.Batch(producer, int32(i), []byte(value)))
			harness.Eventually(t, b.String()+" leads", func() error {
				reply := wire.Produced(s.ask(b, request))
				if reply.ErrorCode == kerr.NotLeaderForPartition.Code {
					return kerr.NotLeaderForPartition
				}
				if reply.ErrorCode != 0 || reply.BaseOffset != int64(i) {
					t.Fatalf("batch %d at %s: offset %d, %v", i, b, reply.BaseOffset, kerr.ErrorForCode(reply.ErrorCode))
				}
				return nil
			})
		}
	}
	send(s.a)
	s.a.Kill()
	send(s.b)
	s.a.Start()
	s.wantValues(values...)
}

func TestLeadershipReturnsToThePreferredReplica(t *testing.T) {
	s := newStage(t, 3, "auto.leader.rebalance.enable=true", "leader.imbalance.check.interval.seconds=1")
	s.place(on(s.a, s.b))
	s.a.Stop()
	s.waitForLeader(s.b.ID)
	s.write("meanwhile")
	s.a.Start()
	s.waitForLeader(s.a.ID)
	s.wantValues("meanwhile")
}

func TestKilledBrokerReclaimsItsZnodeAtOnce(t *testing.T) {
	for _, brokers := range []int{1, 3} {
		t.Run(fmt.Sprintf("among %d", brokers), func(t *testing.T) {
			s := newStage(t, brokers, "klamm.fast.failover.enable=false") // so nobody else removes it
			s.CreateTopic(topic, 1, int16(brokers))
			s.write("before")
			for _, b := range s.Brokers {
				epoch, killed := b.Epoch(), time.Now()
				b.Kill()
				b.Start()
				b.WaitRegisteredAfter(epoch)
				wantWithinTheSession(t, killed)
				s.WaitHealthy(topic)
			}
			s.wantValues("before")
		})
	}
}

// wantWithinTheSession fails if a stage's ZooKeeper session could have expired since.
func wantWithinTheSession(t *testing.T, since time.Time) {
	t.Helper()
	// A session's clock starts at its last ping, up to a third of its 120 s earlier.
	if waited := time.Since(since); waited > 80*time.Second {
		t.Errorf("it took %s, so the session may simply have expired", waited)
	}
}

// The frozen controller finds /brokers/ids as it last saw it, but for one epoch.
func TestRestartTooQuickForTheControllerToSee(t *testing.T) {
	s := newStage(t, 3)
	s.place(on(s.a, s.b))
	s.write("before")
	epoch := s.a.Epoch()
	s.controller.Freeze()
	s.a.Kill()
	s.a.Launch()
	s.a.WaitRegisteredAfter(epoch)
	s.controller.Thaw()
	s.a.WaitStarted()
	s.wantValues("before")
}

func TestSecondLiveBrokerWithTheSameIDIsRefused(t *testing.T) {
	s := newStage(t, 2)
	s.place(on(s.a, s.controller))
	epoch := s.a.Epoch()
	twin := s.Add(harness.Klamm)
	twin.Settings["broker.id"] = fmt.Sprint(s.a.ID)
	twin.Launch()
	if twin.WaitExit() == nil {
		t.Error("the second broker ended with status 0")
	}
	if log := twin.Log(); !strings.Contains(log, s.a.Addr()) {
		t.Errorf("the refusal does not name the holder, %s:\n%s", s.a.Addr(), log)
	}
	if now := s.a.Epoch(); now != epoch {
		t.Errorf("the first broker's epoch went from %d to %d", epoch, now)
	}
	s.wantValues()
}

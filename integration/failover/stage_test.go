package failover

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
	"github.com/klamm/klamm/integration/internal/logfile"
	"github.com/klamm/klamm/integration/internal/wire"
)

const topic = "story"

// Settings that several tests share. Without them, sessions and ISR membership
// outlast the test, so that only the staged events change anything.
const (
	shortSession = "zookeeper.session.timeout.ms=2000"
	shortLag     = "replica.lag.time.max.ms=1000"
	shortSilence = "klamm.silence.timeout.ms=1200"
	shortStall   = "klamm.disk.stall.timeout.ms=2000"
	minISR2      = "min.insync.replicas=2"
)

// stage is a proxied cluster with its brokers named by role.
type stage struct {
	*harness.Cluster
	t          *testing.T
	controller *harness.Broker // at the start
	a, b, c    *harness.Broker // the others; c only with four brokers
}

func newStage(t *testing.T, brokers int, settings ...string) *stage {
	t.Helper()
	t.Parallel()
	options := harness.Options{Brokers: harness.Brokers(brokers, harness.Klamm), Proxied: true, Settings: map[string]string{
		"zookeeper.session.timeout.ms": "120000",
		"replica.lag.time.max.ms":      "600000",
		"klamm.silence.timeout.ms":     "600000",
		"replica.fetch.wait.max.ms":    "200",
		"replica.fetch.backoff.ms":     "100",
		"auto.leader.rebalance.enable": "false",
	}}
	if os.Getenv("HARNESS_BROKER") == "java" {
		options.Settings["zookeeper.session.timeout.ms"] = "4000" // it has no other way to see a crash
	}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		options.Settings[key] = value
	}
	s := &stage{Cluster: harness.Start(t, options), t: t}
	s.controller = s.Controller()
	others := append(s.Others(s.controller), nil, nil, nil)
	s.a, s.b, s.c = others[0], others[1], others[2]
	return s
}

// place creates the topic with one partition on these brokers; the first leads.
func (s *stage) place(replicas []*harness.Broker, settings ...string) {
	s.t.Helper()
	var ids []int32
	for _, b := range replicas {
		ids = append(ids, b.ID)
	}
	s.CreateTopicOn(topic, [][]int32{ids}, settings...)
}

func on(brokers ...*harness.Broker) []*harness.Broker { return brokers }

// load creates the topic with a partition led by each of three brokers, and loads it.
func (s *stage) load() *ledger.Load {
	s.t.Helper()
	s.CreateTopicOn(topic, [][]int32{{1, 2, 3}, {2, 3, 1}, {3, 1, 2}})
	return ledger.Start(s.t, s.Cluster, topic)
}

// ask sends one request to one broker.
func (s *stage) ask(b *harness.Broker, request kmsg.Request) kmsg.Response {
	s.t.Helper()
	conn := wire.New(b.Addr(), harness.Patience)
	defer conn.Close()
	response, err := conn.Do(request)
	harness.Check(s.t, err)
	return response
}

// offer sends one batch to one broker, once, and returns its verdict.
func (s *stage) offer(b *harness.Broker, acks int16, timeout time.Duration, value string) error {
	s.t.Helper()
	request := wire.Produce(topic, 0, acks, timeout, wire.Batch(wire.NoProducer, -1, []byte(value)))
	return kerr.ErrorForCode(wire.Produced(s.ask(b, request)).ErrorCode)
}

// writeLocally appends values to the broker's log with acks=1, as soon as it leads.
func (s *stage) writeLocally(b *harness.Broker, values ...string) {
	s.t.Helper()
	for _, value := range values {
		harness.Eventually(s.t, fmt.Sprintf("%s takes a write", b), func() error { return s.offer(b, 1, time.Second, value) })
	}
}

// write sends each value in a batch of its own with acks=all.
func (s *stage) write(values ...string) {
	s.t.Helper()
	for _, value := range values {
		s.Produce(topic, 0, value)
	}
}

// wantValues wants the partition to hold exactly these values, on every replica.
func (s *stage) wantValues(want ...string) {
	s.t.Helper()
	s.WaitHealthy(topic)
	s.write("end")
	if got := harness.Values(s.ReadAll(topic)[0]); !slices.Equal(got, append(slices.Clone(want), "end")) {
		s.t.Errorf("the partition holds %q, want %q and the closing write", got, want)
	}
	ledger.CompareReplicas(s.t, s.Cluster, topic)
}

func (s *stage) state() harness.PartitionState {
	s.t.Helper()
	state, err := s.ZooKeeper.PartitionState(topic, 0)
	harness.Check(s.t, err)
	return state
}

// waitForLeader waits until ZooKeeper names that leader; -1 is none.
func (s *stage) waitForLeader(id int32) {
	s.t.Helper()
	harness.Eventually(s.t, fmt.Sprintf("the leader is %d", id), func() error {
		if state := s.state(); state.Leader != id {
			return fmt.Errorf("the state is %+v", state)
		}
		return nil
	})
}

// logEnd is where the replica's files end.
func (s *stage) logEnd(b *harness.Broker) int64 {
	batches, _ := logfile.Read(b.PartitionDir(topic, 0)) // no folder, no records
	return logfile.End(batches)
}

func (s *stage) waitForLogEnd(b *harness.Broker, want int64) {
	s.t.Helper()
	harness.Eventually(s.t, fmt.Sprintf("the log of %s ends at %d", b, want), func() error {
		if end := s.logEnd(b); end != want {
			return fmt.Errorf("it ends at %d", end)
		}
		return nil
	})
}

// The kinds of election in ElectLeaders.
const (
	preferred int8 = 0
	unclean   int8 = 1
)

// elect asks the controller for an election until it holds one.
func (s *stage) elect(kind int8) {
	s.t.Helper()
	request := &kmsg.ElectLeadersRequest{Version: 2, ElectionType: kind, TimeoutMillis: 1000,
		Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
	before := s.state().LeaderEpoch
	harness.Eventually(s.t, "the election is held", func() error {
		response := s.ask(s.Controller(), request)
		if s.state().LeaderEpoch == before {
			return fmt.Errorf("the controller answers %+v", response)
		}
		return nil
	})
}

// kill sends SIGKILL and waits until the broker has lost its registration.
func kill(b *harness.Broker) {
	b.Kill()
	b.WaitUnregistered()
}

package failover

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
	"github.com/klamm/klamm/integration/internal/netfault"
	"github.com/klamm/klamm/integration/internal/wire"
)

// In these tests sessions and ISR membership outlast the test, so that nothing else can end a fault's effect.

// commit needs a coordinator for each partition of __consumer_offsets. It asks none of the victim.
func (s *stage) commit(victim *harness.Broker) {
	s.t.Helper()
	for _, group := range []string{"a", "b", "c"} {
		harness.Eventually(s.t, "group "+group+" commits", func() error {
			client := s.Client(kgo.SeedBrokers(s.Others(victim)[0].Addr()), kgo.RequestTimeoutOverhead(time.Second), kgo.RetryTimeout(time.Second))
			defer client.Close()
			var offsets kadm.Offsets
			offsets.AddOffset(topic, 0, time.Now().UnixMilli(), -1)
			return kadm.NewClient(client).CommitAllOffsets(harness.Context(s.t), group, offsets)
		})
	}
}

func TestASilentBrokerIsReplacedInEveryRole(t *testing.T) {
	s := newStage(t, 3, minISR2, shortSilence)
	load := s.load()
	s.commit(s.a)
	for name, strike := range map[string]func(*harness.Broker) (heal func()){
		"frozen": func(b *harness.Broker) func() { b.Freeze(); return b.Thaw },
		"without a network": func(b *harness.Broker) func() {
			s.Network.Cut(b.ID, append(harness.IDs(s.Others(b)), netfault.ZooKeeper, netfault.Clients)...)
			return s.Network.HealAll
		},
		"cut off from its peers": func(b *harness.Broker) func() {
			s.Network.Cut(b.ID, harness.IDs(s.Others(b))...)
			return s.Network.HealAll
		},
	} {
		for _, asController := range []bool{false, true} {
			victim := s.Controller()
			if !asController {
				victim = s.Others(victim)[0]
			}
			t.Logf("%s is %s", victim, name)
			epochs, struck := []int64{s.Others(victim)[0].Epoch(), s.Others(victim)[1].Epoch()}, time.Now()
			heal := strike(victim)
			victim.WaitUnregistered()
			load.WaitForProgress()
			s.commit(victim)
			wantWithinTheSession(t, struck)
			heal()
			s.WaitForBrokers()
			s.WaitHealthy()
			if now := []int64{s.Others(victim)[0].Epoch(), s.Others(victim)[1].Epoch()}; !slices.Equal(now, epochs) {
				t.Errorf("the healthy brokers' epochs went from %v to %v", epochs, now)
			}
		}
	}
	load.Verify()
}

func TestAnIsolatedLeaderDisconnectsItsClients(t *testing.T) {
	s := newStage(t, 3, minISR2, shortSilence)
	s.place(on(s.a, s.b, s.controller))
	s.write("before")
	s.Network.Cut(s.a.ID, s.b.ID, s.controller.ID)
	conn := wire.New(s.a.Addr(), harness.Patience)
	defer conn.Close()
	if answer, err := conn.Do(wire.Produce(topic, 0, -1, time.Hour, wire.Batch(wire.NoProducer, -1, []byte("waiting")))); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the waiting write gets %+v, %v", answer, err)
	}
	s.waitForLeader(s.b.ID)
	s.writeLocally(s.b, "after")
	s.Network.HealAll()
	s.WaitForBrokers()
	s.WaitHealthy(topic)
	s.write("end")
	if got := harness.Values(s.ReadAll(topic)[0]); !slices.Equal(got, []string{"before", "after", "end"}) {
		t.Errorf("the partition holds %q", got)
	}
}

func TestFollowersGoOnWithoutALeaderThatOnlyTheyCannotReach(t *testing.T) {
	s := newStage(t, 4, minISR2, shortSilence)
	s.place(on(s.a, s.b, s.c))
	s.write("before")
	epoch := s.a.Epoch()
	s.Network.Cut(s.a.ID, s.b.ID, s.c.ID)
	if err := s.offer(s.a, -1, time.Hour, "waiting"); !errors.Is(err, kerr.NotLeaderForPartition) {
		t.Errorf("the waiting write gets %v", err)
	}
	s.write("after")
	if s.a.Epoch() != epoch {
		t.Error("the old leader has lost its registration")
	}
	s.Network.HealAll()
	s.wantValues("before", "after")
}

func TestAControllerThatCannotReachABrokerStandsDown(t *testing.T) {
	s := newStage(t, 3, minISR2, shortSilence, shortLag)
	load := s.load()
	s.Network.Cut(s.a.ID, s.controller.ID)
	s.b.WaitForLog("elected controller")
	load.WaitForProgress()
	s.Network.HealAll()
	load.Verify()
}

func (s *stage) wantReadiness(b *harness.Broker, status int) {
	s.t.Helper()
	harness.Eventually(s.t, fmt.Sprint("/readyz answers ", status), func() error {
		request, err := http.NewRequestWithContext(harness.Context(s.t), http.MethodGet, "http://"+b.Settings["klamm.http.address"]+"/readyz", nil)
		harness.Check(s.t, err)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		if err := response.Body.Close(); err != nil || response.StatusCode == status {
			return err
		}
		return errors.New(response.Status)
	})
}

func TestABrokerWithAStalledDiskStepsAsideAndComesBack(t *testing.T) {
	// The stall outlasts the lag that followers are allowed.
	s := newStage(t, 3, minISR2, "klamm.disk.stall.timeout.ms=4000", "replica.lag.time.max.ms=2000")
	s.a.Settings["klamm.http.address"] = fmt.Sprint("127.0.0.1:", harness.FreePort(t))
	s.a.Restart()
	s.WaitForBrokers()
	load := s.load()
	s.commit(s.a)
	for _, victim := range on(s.a, s.controller) {
		epoch, release := victim.Epoch(), victim.StallDisk()
		for partition := range int32(3) {
			s.WaitForISR(topic, partition, s.Others(victim)...)
		}
		victim.WaitForLog("stopped answering")
		load.WaitForProgress()
		s.commit(victim)
		for command, phrase := range map[string]string{"status": "does not answer", "doctor": "stalled-log-dir"} {
			if output, status := s.Klamm(append([]string{command}, map[string][]string{"doctor": {"--grace", "0s"}}[command]...)...); status != 3 || !strings.Contains(output, phrase) {
				t.Errorf("klamm %s exits with %d:\n%s", command, status, output)
			}
		}
		if victim == s.a {
			s.wantReadiness(victim, http.StatusServiceUnavailable)
		}
		release()
		s.WaitHealthy()
		s.wantReadiness(s.a, http.StatusOK)
		if strings.Contains(victim.Log(), "ISR shrank") && victim == s.a || victim.Epoch() != epoch {
			t.Errorf("%s has blamed its followers, or registered anew", victim)
		}
	}
	load.Verify()
}

func TestAStalledDirLeavesTheOthersAlone(t *testing.T) {
	s := newStage(t, 3, minISR2, shortStall)
	other := filepath.Join(filepath.Dir(s.a.DataDir), "other")
	s.a.Settings["log.dirs"] = s.a.DataDir + "," + other
	s.a.Restart()
	s.WaitForBrokers()
	// New replicas go to the two dirs in turn.
	s.place(on(s.a, s.b, s.controller))
	s.CreateTopicOn("sound", [][]int32{{s.a.ID, s.b.ID}})
	s.CreateTopicOn("stalled-follower", [][]int32{{s.b.ID, s.a.ID, s.controller.ID}})
	s.CreateTopicOn("sound-follower", [][]int32{{s.b.ID, s.a.ID}})
	load := ledger.Start(t, s.Cluster, topic)
	segment := func(topic string) string {
		return filepath.Join(s.a.PartitionDir(topic, 0), "00000000000000000000.log")
	}
	release := s.a.StallDisk(segment(topic), segment("stalled-follower"))
	s.Produce("stalled-follower", 0, "v")
	load.WaitForProgress()
	s.CreateTopicOn("newer", [][]int32{{s.a.ID, s.b.ID}})
	for _, name := range []string{"sound", "sound-follower", "newer"} {
		s.Produce(name, 0, "needs both replicas")
	}
	if leader := s.Leader("sound", 0); leader != s.a {
		t.Errorf("%s leads the partition of the sound dir", leader)
	}
	release()
	s.WaitHealthy()
	load.Verify()
}

func TestAStalledReplicaComesBackUnderAJavaController(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Java), Settings: map[string]string{"klamm.disk.stall.timeout.ms": "2000"}})
	victim := c.Add(harness.Klamm)
	victim.Start()
	c.WaitForBrokers()
	c.CreateTopicOn(topic, [][]int32{{victim.ID, 1}})
	load := ledger.Start(t, c, topic)
	release := victim.StallDisk()
	c.WaitForISR(topic, 0, c.Broker(1))
	load.WaitForProgress()
	release()
	load.Verify()
}

func TestAThawedLeaderDoesNotBlameItsFollowers(t *testing.T) {
	s := newStage(t, 3, minISR2, shortLag)
	s.place(on(s.a, s.b, s.controller))
	s.CreateTopicOn("clock", [][]int32{{s.b.ID, s.a.ID, s.controller.ID}})
	load := ledger.Start(t, s.Cluster, topic)
	s.Network.Delay(100*time.Millisecond, s.a.ID, s.b.ID, s.controller.ID) // so that they are behind when it freezes
	load.WaitForProgress()
	s.a.Freeze()
	s.Produce("clock", 0, "this waits until the frozen broker has lagged too long")
	s.a.Thaw()
	load.Verify()
	if strings.Contains(s.a.Log(), "ISR shrank") {
		t.Error("it has dropped a follower")
	}
}

func TestATransactionOnTheStalledDiskDoesNotHoldUpTheHandover(t *testing.T) {
	s := newStage(t, 3, minISR2, shortStall, "transaction.state.log.num.partitions=3")
	s.place(on(s.a, s.b, s.controller))
	begin := func(id int) error {
		_, _, err := s.Client(kgo.TransactionalID(fmt.Sprint("t", id))).ProducerID(harness.Context(t))
		return err
	}
	for id := range 3 { // one for each coordinator
		harness.Check(t, begin(id))
	}
	s.WaitHealthy()
	release := s.a.StallDisk()
	var producers sync.WaitGroup
	for id := range 3 {
		producers.Go(func() { _ = begin(id) }) // they may give up first
	}
	s.waitForLeader(s.b.ID)
	release()
	producers.Wait()
	s.WaitHealthy()
}

func TestADeletionWaitsOutAStalledDisk(t *testing.T) {
	s := newStage(t, 3, minISR2, shortStall)
	s.place(on(s.a, s.b, s.controller))
	release := s.a.StallDisk()
	s.write("old")
	s.a.WaitForLog("stopped answering")
	s.deleteTopic(release)
	s.place(on(s.a, s.b, s.controller))
	s.wantValues()
}

func TestALeaderGoesOnWhenBothFollowersStall(t *testing.T) {
	s := newStage(t, 3, shortStall)
	s.place(on(s.controller, s.a, s.b))
	releases := []func(){s.a.StallDisk(), s.b.StallDisk()}
	s.writeLocally(s.controller, "during")
	s.WaitForISR(topic, 0, s.controller)
	for _, release := range releases {
		release()
	}
	s.WaitHealthy()
	s.wantValues("during")
}

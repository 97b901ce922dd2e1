package failover

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/netfault"
	"github.com/klamm/klamm/integration/internal/wire"
)

func TestLeadersServeWhileZooKeeperIsAway(t *testing.T) {
	s := newStage(t, 3, minISR2, shortSession)
	load := s.load()
	s.ZooKeeper.KillAll()
	// Keep it away for two sessions' length, so that every broker gives its own up.
	for away := time.Now(); time.Since(away) < 4*time.Second; {
		load.WaitForProgress()
	}
	end := s.EndOffsets(topic)[0]
	if read := s.ReadAll(topic)[0]; int64(len(read)) < end {
		t.Errorf("a new consumer read %d of %d records", len(read), end)
	}

	s.ZooKeeper.StartAll()
	s.Controller()
	s.WaitForBrokers()
	s.WaitHealthy(topic)
	s.a.Restart()
	load.Verify()
}

func TestRepeatedSessionExpiry(t *testing.T) {
	s := newStage(t, 3, minISR2, shortSession)
	load := s.load()
	for round := range 6 {
		victim := []*harness.Broker{s.a, s.Controller()}[round%2]
		epoch := victim.Epoch()
		s.Network.Cut(victim.ID, netfault.ZooKeeper)
		harness.Check(t, s.Network.ExpireSession(victim.ID))
		victim.WaitUnregistered()
		load.WaitForProgress()
		s.Network.HealAll()
		victim.WaitRegisteredAfter(epoch)
		s.WaitHealthy(topic)
	}
	load.Verify()
}

func TestShutdownEndsWithoutZooKeeper(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*stage){
		"session expired":   func(s *stage) { harness.Check(s.t, s.Network.ExpireSession(s.a.ID)) },
		"ZooKeeper stopped": func(s *stage) { s.ZooKeeper.KillAll() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, 3, "controlled.shutdown.retry.backoff.ms=200", "controller.socket.timeout.ms=1000", "zookeeper.session.timeout.ms=4000")
			s.place(on(s.a, s.b))
			s.write("before")
			// Holding its request back keeps the broker in the middle of the handover.
			s.Network.Cut(s.a.ID, s.controller.ID)
			s.a.Signal(syscall.SIGTERM)
			remove(s)
			s.Network.HealAll()
			s.a.WaitStopped()
			if _, err := os.Stat(filepath.Join(s.a.DataDir, ".kafka_cleanshutdown")); err != nil {
				t.Errorf("the logs were not closed cleanly: %v", err)
			}
			s.ZooKeeper.StartAll()
			s.a.Start()
			s.wantValues("before")
		})
	}
}

// The frozen controller has news of a dead leader waiting in its socket. By the time
// it reads that, another controller has dealt with it and the world has moved on.
func TestThawedControllerChangesNothing(t *testing.T) {
	s := newStage(t, 3)
	zombie := s.controller
	s.place(on(s.a, s.b))
	s.write("before")
	zombieEpoch := zombie.Epoch()
	zombie.Freeze()
	s.a.Kill()
	harness.Check(t, s.ZooKeeper.Do(func(conn *zk.Conn) error {
		if err := conn.Delete(fmt.Sprintf("/brokers/ids/%d", s.a.ID), -1); !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		return nil
	}))
	// Its session lives on, so ZooKeeper would still take its writes: only the epoch fences them.
	harness.Check(t, s.ZooKeeper.Do(func(conn *zk.Conn) error { return conn.Delete("/controller", -1) }))
	s.waitForLeader(s.b.ID)
	s.a.Start()
	s.WaitForISR(topic, 0, s.a, s.b)
	s.elect(preferred)
	before, successor := s.state(), s.Controller()

	zombie.Thaw()
	s.waitUntilItDenies(zombie)
	s.WaitForBrokers()
	s.wantValues("before")
	if after := s.state(); fmt.Sprint(after) != fmt.Sprint(before) || s.Controller() != successor {
		t.Errorf("the state went from %+v under %s to %+v under %s", before, successor, after, s.Controller())
	}
	if zombie.Epoch() != zombieEpoch {
		t.Error("its session ended, so the fence was not tested")
	}
}

func TestControllerFrozenPastItsSession(t *testing.T) {
	s := newStage(t, 3, minISR2, shortSession)
	load := s.load()
	epoch := s.controller.Epoch()
	s.controller.Freeze()
	s.controller.WaitUnregistered()
	load.WaitForProgress()
	s.controller.Thaw()
	s.controller.WaitRegisteredAfter(epoch)
	s.WaitForBrokers()
	load.Verify()
}

// ZooKeeper cannot tell it that its session expired, so it must work that out itself.
func TestSilentlyCutOffControllerStepsDown(t *testing.T) {
	s := newStage(t, 3, shortSession)
	s.place(on(s.a, s.b))
	epoch := s.controller.Epoch()
	s.Network.Cut(s.controller.ID, netfault.ZooKeeper)
	s.controller.WaitUnregistered()
	s.waitUntilItDenies(s.controller)
	s.Network.HealAll()
	s.controller.WaitRegisteredAfter(epoch)
	s.WaitForBrokers()
	s.wantValues()
}

// An old tool drops a topic's id from its znode. Under a new one every replica would be set aside.
func TestTopicKeepsAnIDThatWasDroppedWhileNoControllerWatched(t *testing.T) {
	s := newStage(t, 3)
	s.place(on(s.controller))
	s.write("before")
	dropID := func() {
		harness.Check(t, s.ZooKeeper.Do(func(conn *zk.Conn) error {
			_, err := conn.Set("/brokers/topics/"+topic, fmt.Appendf(nil, `{"version":1,"partitions":{"0":[%d]}}`, s.controller.ID), -1)
			return err
		}))
	}

	// The successor has no replica, but has heard of the topic.
	s.WaitHealthy(topic)
	s.controller.Freeze()
	dropID()
	kill(s.controller)
	s.waitForLeader(-1)
	s.controller.Start()
	s.wantValues("before")

	// This one has heard nothing, but has a replica.
	for _, b := range s.Brokers {
		b.Stop()
	}
	dropID()
	s.controller.Start()
	s.wantValues("before", "end")
}

// waitUntilItDenies sends a former controller a valid ISR change from the leader,
// until the answer is NOT_CONTROLLER. The change must never be made.
func (s *stage) waitUntilItDenies(former *harness.Broker) {
	s.t.Helper()
	state := s.state()
	partition := kmsg.NewAlterPartitionRequestTopicPartition()
	partition.LeaderEpoch, partition.NewISR = state.LeaderEpoch, []int32{state.Leader}
	harness.Check(s.t, s.ZooKeeper.Do(func(conn *zk.Conn) error {
		_, stat, err := conn.Get("/brokers/topics/" + topic + "/partitions/0/state")
		if err == nil {
			partition.PartitionEpoch = stat.Version
		}
		return err
	}))
	request := &kmsg.AlterPartitionRequest{Version: 1, BrokerID: state.Leader, BrokerEpoch: s.Broker(state.Leader).Epoch(),
		Topics: []kmsg.AlterPartitionRequestTopic{{Topic: topic, Partitions: []kmsg.AlterPartitionRequestTopicPartition{partition}}}}

	conn := wire.New(former.Addr(), 2*time.Second)
	defer conn.Close()
	harness.Eventually(s.t, former.String()+" answers NOT_CONTROLLER", func() error {
		response, err := conn.Do(request)
		if err == nil && response.(*kmsg.AlterPartitionResponse).ErrorCode != kerr.NotController.Code {
			return fmt.Errorf("it answers %+v", response)
		}
		return err
	})
	if after := s.state(); len(after.ISR) != len(state.ISR) {
		s.t.Errorf("the state went from %+v to %+v", state, after)
	}
}

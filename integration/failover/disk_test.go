package failover

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestLateISRExpansionDoesNotAdmitAnEmptiedFollower(t *testing.T) {
	s := newStage(t, 3)
	leader, follower := s.a, s.b
	s.place(on(leader, follower))
	follower.Stop()
	s.write("committed")
	s.Network.Cut(leader.ID, follower.ID)
	follower.Start()
	s.WaitForBrokers()

	// The follower catches up, and the leader's request to admit it is held back.
	s.Network.CutOneWay(leader.ID, s.controller.ID)
	s.Network.Heal(leader.ID, follower.ID)
	want := []string{"committed"}
	harness.Eventually(t, "the leader waits for the follower it has proposed", func() error {
		s.Network.Heal(leader.ID, follower.ID)
		s.waitForLogEnd(follower, int64(len(want)))
		s.writeLocally(leader, "probe")
		s.waitForLogEnd(follower, int64(len(want)+1))
		s.Network.Cut(leader.ID, follower.ID)
		want = append(want, "probe", "probe")
		if err := s.offer(leader, -1, 300*time.Millisecond, "probe"); !errors.Is(err, kerr.RequestTimedOut) {
			return errors.Join(errors.New("it does not"), err)
		}
		return nil
	})

	follower.Kill()
	follower.LoseDisk()
	follower.Start()
	s.Network.Heal(leader.ID, s.controller.ID)
	// This is acknowledged only once the proposal is settled, and only if it was refused.
	if err := s.offer(leader, -1, harness.Patience/4, "settled"); err != nil {
		t.Errorf("the write was answered with %v", err)
	}
	if state := s.state(); slices.Contains(state.ISR, follower.ID) {
		t.Errorf("the empty broker %d is in sync: %+v", follower.ID, state)
	}
	s.Network.HealAll()
	s.wantValues(append(want, "settled")...)
}

func TestLastReplicaStandingReturnsWithLess(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(*harness.Broker){
		"its unsynced tail lost": func(b *harness.Broker) { b.LosePower(topic, 0.3) },
		"its whole disk lost":    (*harness.Broker).LoseDisk,
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, 4, minISR2)
			last, second, first := s.a, s.b, s.c
			s.place(on(last, second, first))
			s.write("on three 1", "on three 2")
			first.Stop()
			s.write("on two 1", "on two 2")
			second.Stop()
			s.WaitForISR(topic, 0, last)
			kill(last)
			damage(last)

			// The only complete log is the last to return.
			last.Start()
			first.Start()
			s.CreateTopic("later", 1, 3) // by now the controller has seen both
			second.Start()
			s.wantValues("on three 1", "on three 2", "on two 1", "on two 2")
		})
	}
}

// It restarts before anyone notices, so it is still named as leader.
func TestLeaderLosesPowerUnderLoad(t *testing.T) {
	s := newStage(t, 3, minISR2, "klamm.fast.failover.enable=false")
	load := s.load()
	for _, victim := range on(s.a, s.controller) {
		victim.Kill()
		victim.LosePower(topic, 0.5)
		victim.Start()
		s.WaitHealthy(topic)
		load.WaitForProgress()
	}
	load.Verify()
}

// Nothing can bring back what no disk holds, but the longest log must win.
func TestAllBrokersLosePowerAtOnce(t *testing.T) {
	s := newStage(t, 3, minISR2)
	s.place(on(s.a, s.controller, s.b))
	values := harness.Numbered("v", 10)
	s.write(values...)
	for _, b := range s.Brokers {
		b.Freeze()
	}
	keep := map[*harness.Broker]float64{s.a: 0.25, s.controller: 0.55, s.b: 0.85}
	for _, b := range s.Brokers {
		b.Kill()
		b.LosePower(topic, keep[b])
	}
	for _, b := range on(s.a, s.controller, s.b) {
		b.Start()
	}
	s.wantValues(values[:8]...)
}

func TestDeletionFinishesWhenADeadReplicaReturns(t *testing.T) {
	s := newStage(t, 3)
	s.place(on(s.a, s.b))
	s.write("old")
	kill(s.b)
	s.deleteTopic(s.b.Start)
	s.place(on(s.b, s.a))
	s.wantValues()
}

func TestReplicaOfAnEarlierTopicOfTheSameNameIsDiscarded(t *testing.T) {
	s := newStage(t, 3)
	s.place(on(s.a, s.b))
	s.write("old 1", "old 2")
	replica, saved := s.b.PartitionDir(topic, 0), filepath.Join(s.Dir, "saved")
	s.b.Stop()
	harness.Check(t, os.CopyFS(saved, os.DirFS(replica)))
	s.deleteTopic(s.b.Start)
	s.place(on(s.a, s.b))
	s.write("new 1", "new 2", "new 3")

	// To the broker this is as if it had been down through all of that.
	s.b.Stop()
	harness.Check(t, errors.Join(os.RemoveAll(replica), os.Rename(saved, replica)))
	s.b.Start()
	s.wantValues("new 1", "new 2", "new 3")
}

// deleteTopic asks for the deletion, calls meanwhile, and waits until it is complete.
func (s *stage) deleteTopic(meanwhile func()) {
	s.t.Helper()
	admin := s.Admin()
	admin.SetTimeoutMillis(200)
	if _, err := admin.DeleteTopic(harness.Context(s.t), topic); err != nil && !errors.Is(err, kerr.RequestTimedOut) {
		s.t.Fatal(err)
	}
	meanwhile()
	harness.Eventually(s.t, "the topic is gone", func() error {
		if _, err := s.ZooKeeper.Get("/admin/delete_topics/" + topic); !errors.Is(err, harness.ErrNoNode) {
			return errors.Join(errors.New("its deletion is pending"), err)
		}
		for _, b := range s.Brokers {
			if _, err := os.Stat(b.PartitionDir(topic, 0)); err == nil {
				return errors.New(b.String() + " has its folder")
			}
			if metadata, err := b.Metadata(); err != nil || len(metadata.Topics) > 0 {
				return errors.Join(errors.New(b.String()+" lists it"), err)
			}
		}
		return nil
	})
}

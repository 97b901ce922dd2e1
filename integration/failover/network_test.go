package failover

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
	"github.com/klamm/klamm/integration/internal/netfault"
	"github.com/klamm/klamm/integration/internal/wire"
)

func TestCutOffFollowerLeavesTheISRAndWritesGoOn(t *testing.T) {
	s := newStage(t, 3, minISR2, shortLag)
	s.place(on(s.a, s.b, s.controller))
	load := ledger.Start(t, s.Cluster, topic)
	s.Network.Cut(s.b.ID, s.a.ID)
	s.WaitForISR(topic, 0, s.a, s.controller)
	load.WaitForProgress()
	s.Network.HealAll()
	load.Verify()
}

func TestIsolationFreezingAndLatency(t *testing.T) {
	s := newStage(t, 3, minISR2, shortLag, shortSession)
	load := s.load()
	peers := harness.IDs(s.Others(s.a))
	heal := func() {
		s.Network.HealAll()
		s.WaitForBrokers()
		s.WaitHealthy(topic)
	}

	s.Network.Cut(s.a.ID, append(peers, netfault.ZooKeeper, netfault.Clients)...)
	s.a.WaitUnregistered()
	load.WaitForProgress()
	heal()

	frozen := s.Leader(topic, 0)
	frozen.Freeze()
	frozen.WaitUnregistered()
	load.WaitForProgress()
	frozen.Thaw()
	heal()

	// The clients' requests arrive and their replies are lost, so all is sent twice.
	for _, b := range s.Brokers {
		s.Network.CutOneWay(b.ID, netfault.Clients)
	}
	if _, err := wire.New(s.a.Addr(), 500*time.Millisecond).Do(wire.Metadata(topic)); err == nil {
		t.Error("a reply crossed the cut")
	}
	s.Network.Reset(netfault.Clients, harness.IDs(s.Brokers)...)
	heal()
	load.WaitForProgress()

	s.Network.Delay(50*time.Millisecond, s.a.ID, append(peers, netfault.ZooKeeper, netfault.Clients)...)
	load.WaitForProgress()
	heal()
	load.Verify()
}

// With min.insync.replicas=1, only the fence on ISR changes keeps it from going on alone.
func TestIsolatedLeaderAcknowledgesNothing(t *testing.T) {
	s := newStage(t, 3, shortLag, shortSession)
	s.place(on(s.a, s.b, s.controller))
	s.write("before")
	s.Network.Cut(s.a.ID, s.b.ID, s.controller.ID)
	if err := s.offer(s.a, -1, 2500*time.Millisecond, "cut from its followers"); !errors.Is(err, kerr.RequestTimedOut) {
		t.Errorf("cut from its followers, it answers %v", err)
	}
	s.Network.Cut(s.a.ID, netfault.ZooKeeper)
	s.waitForLeader(s.b.ID)
	s.writeLocally(s.b, "after")
	if err := s.offer(s.a, -1, time.Second, "deposed"); err == nil {
		t.Error("the deposed leader acknowledged a write")
	}
	s.Network.HealAll()
	s.wantValues("before", "after")
}

func TestShrinkingTheISRAnswersAWaitingProducer(t *testing.T) {
	s := newStage(t, 3, shortLag)
	s.place(on(s.a, s.b))
	s.b.Freeze()
	if err := s.offer(s.a, -1, harness.Patience/2, "the only traffic"); err != nil {
		t.Errorf("the write was answered with %v", err)
	}
	s.WaitForISR(topic, 0, s.a)
	s.b.Thaw()
	s.wantValues("the only traffic")
}

// Once the ISR is under its minimum no write arrives that could wake anything up.
func TestFollowerThatCatchesUpDuringItsRemovalRejoins(t *testing.T) {
	s := newStage(t, 3, minISR2, shortLag)
	s.place(on(s.a, s.b))
	s.CreateTopicOn("other", [][]int32{{s.a.ID, s.b.ID}})
	s.write("before")
	s.Network.Cut(s.a.ID, s.b.ID)
	s.Network.CutOneWay(s.a.ID, s.controller.ID)
	if err := s.offer(s.a, -1, 2500*time.Millisecond, "late"); !errors.Is(err, kerr.RequestTimedOut) {
		t.Fatalf("the write was answered with %v", err)
	}
	s.Network.Heal(s.a.ID, s.b.ID)
	harness.Eventually(t, "the leader has seen the follower catch up", func() error {
		if end := wire.Listed(s.ask(s.a, wire.LatestOffset(topic, 0, wire.AnyEpoch))).Offset; end != 2 {
			return fmt.Errorf("the high watermark is %d", end)
		}
		return nil
	})
	// A few more fetches, until the leader has nothing left to tell it about the partition.
	for range 3 {
		request := wire.Produce("other", 0, -1, harness.Patience/2, wire.Batch(wire.NoProducer, -1, nil))
		harness.Check(t, kerr.ErrorForCode(wire.Produced(s.ask(s.a, request)).ErrorCode))
	}
	s.Network.HealAll()
	s.a.WaitForLog("ISR shrank")
	s.wantValues("before", "late")
}

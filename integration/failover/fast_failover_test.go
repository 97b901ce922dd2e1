package failover

import (
	"testing"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestFailoverDoesNotWaitForTheSession(t *testing.T) {
	s := newStage(t, 3, minISR2)
	load := s.load()
	for _, victim := range on(s.a, s.controller) {
		killed := time.Now()
		victim.Kill()
		load.WaitForProgress()
		wantWithinTheSession(t, killed)
		victim.Start()
		s.WaitHealthy(topic)
	}
	load.Verify()
}

// Each of these brokers must keep its registration for as long as it takes the ISR
// to drop it, which is many times what fast failover needs.
func TestFastFailoverLeavesAlone(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, enabled string
		kind          harness.Kind
		strike        func(*harness.Broker)
	}{
		{"a frozen Java broker", "true", harness.Java, (*harness.Broker).Freeze},
		{"a broker that one peer cannot reach", "true", harness.Klamm, func(*harness.Broker) {}},
		{"a live broker that refuses connections", "true", harness.Klamm, func(b *harness.Broker) { b.Proxy().Refuse() }},
		{"a dead Java broker", "true", harness.Java, (*harness.Broker).Kill},
		{"a dead broker when switched off", "false", harness.Klamm, (*harness.Broker).Kill},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newStage(t, 2, shortSilence, "replica.lag.time.max.ms=3000", "klamm.fast.failover.enable="+test.enabled)
			victim := s.Add(test.kind)
			victim.Start()
			s.WaitForBrokers()
			s.place(on(s.a, victim))
			epoch := victim.Epoch()
			s.Network.Cut(s.a.ID, victim.ID)
			test.strike(victim)
			s.write("without it")
			s.WaitForISR(topic, 0, s.a)
			if now, err := s.ZooKeeper.BrokerEpoch(victim.ID); now != epoch {
				t.Errorf("its registration of epoch %d is now %d (%v)", epoch, now, err)
			}
		})
	}
}

func TestLiveBrokerMistakenForDeadComesBack(t *testing.T) {
	s := newStage(t, 3, minISR2, shortLag)
	load := s.load()
	for _, victim := range on(s.a, s.controller) {
		epoch := victim.Epoch()
		victim.Freeze()
		victim.Proxy().Refuse()
		victim.WaitUnregistered()
		load.WaitForProgress()
		harness.Check(t, victim.Proxy().Listen())
		victim.Thaw()
		victim.WaitRegisteredAfter(epoch)
		s.WaitForBrokers()
		s.WaitHealthy(topic)
		load.WaitForProgress()
	}
	load.Verify()
}

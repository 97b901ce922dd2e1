package mixed

import (
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
)

const topic = "mixed"

// Brokers 1 and 2 are of the kind under test, and 1 is the controller; 3 is of the
// other kind. Each leads one partition and follows the other two.
func TestReplicationAndFailoverUnderEitherController(t *testing.T) {
	for controller, other := range map[harness.Kind]harness.Kind{harness.Klamm: harness.Java, harness.Java: harness.Klamm} {
		t.Run(string(controller), func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Options{Settings: map[string]string{
				"min.insync.replicas": "2", "zookeeper.session.timeout.ms": "6000", "replica.fetch.backoff.ms": "100"}})
			first, same, different := c.Add(controller), c.Add(controller), c.Add(other)
			first.Start()
			c.Controller()
			same.Launch()
			different.Start()
			same.WaitStarted()
			c.WaitForBrokers()
			c.CreateTopicOn(topic, [][]int32{{1, 3, 2}, {2, 3, 1}, {3, 2, 1}})
			load := ledger.Start(t, c, topic)
			wantRole := func(role string, got, want *harness.Broker) {
				t.Helper()
				if got != want {
					t.Fatalf("the %s is %s, want %s", role, got, want)
				}
			}
			returns := func(b *harness.Broker) {
				t.Helper()
				load.WaitForProgress()
				b.Start()
				c.WaitHealthy(topic)
			}

			// Leadership crosses to the other kind after a crash, and back after a clean stop.
			same.Kill()
			wantRole("new leader", c.Leader(topic, 1), different)
			returns(same)
			different.Stop()
			wantRole("new leader", c.Leader(topic, 1), same)
			returns(different)
			wantRole("controller", c.Controller(), first)

			// Then the other kind takes over as controller, being the only broker awake.
			same.Stop()
			first.Kill()
			wantRole("new controller", c.Controller(), different)
			same.Launch()
			first.Start()
			same.WaitStarted()
			load.Verify()
		})
	}
}

func TestEachKindTakesOverTheOthersFilesUnderLoad(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Settings: map[string]string{
		"min.insync.replicas": "2", "replica.fetch.backoff.ms": "100"}})
	c.CreateTopic(topic, 3, 3, "segment.bytes=16384")
	load := ledger.Start(t, c, topic)
	swapped := c.Controller()
	for _, kind := range []harness.Kind{harness.Java, harness.Klamm} {
		swapped.Swap(kind)
		c.WaitHealthy(topic)
		// Restarting the others makes it the controller and the leader of everything.
		for _, b := range c.Others(swapped) {
			b.Restart()
			c.WaitHealthy(topic)
			load.WaitForProgress()
		}
	}
	load.Verify()
}

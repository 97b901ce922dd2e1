package failover

import (
	"flag"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
)

var busyFor = flag.Duration("busy", 0, "how long to keep the cores oversubscribed; without it there is only one election")

func TestABusyMachineAndZooKeeperElectionsEvictNobody(t *testing.T) {
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), ZooKeepers: 3, Stock: *busyFor > 0})
	load := (&stage{Cluster: c, t: t}).load()
	epochs := map[*harness.Broker]int64{}
	for _, b := range c.Brokers {
		epochs[b] = b.Epoch()
	}
	if *busyFor > 0 {
		for range 4 * runtime.NumCPU() {
			harness.Spawn(t, exec.Command("sh", "-c", "while :; do :; done"))
		}
	}
	elections := 0
	for end := time.Now().Add(*busyFor); elections == 0 || time.Now().Before(end); elections++ {
		c.ZooKeeper.Kill(c.ZooKeeper.Leader())
		c.ZooKeeper.Leader()
		c.ZooKeeper.StartAll()
		load.WaitForProgress()
		<-time.After(min(time.Until(end), 2*time.Minute)) // the load is the test
	}
	for b, epoch := range epochs {
		if b.Epoch() != epoch {
			t.Errorf("%s has lost its registration", b)
		}
		t.Logf("%s was asked %d times whether it is alive, through %d elections", b, strings.Count(b.Log(), "asked whether it is alive"), elections)
	}
	load.Verify()
}

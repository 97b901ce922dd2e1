package observe

import (
	"net"
	"net/http"
	"syscall"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestHealthWhileZooKeeperIsAway(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Settings: map[string]string{"zookeeper.connection.timeout.ms": "120000", "zookeeper.session.timeout.ms": "4000"}})
	b := addBroker(t, c)

	taken, err := net.Listen("tcp", b.Settings[addressKey])
	harness.Check(t, err)
	b.Launch()
	if b.WaitExit() == nil {
		t.Error("the broker started without its HTTP port")
	}
	harness.Check(t, holds(b.Log(), "klamm.http.address", "address already in use"))
	taken.Close()

	c.ZooKeeper.Signal(0, syscall.SIGSTOP)
	b.Launch()
	awaitAnswer(t, b, "/healthz", http.StatusOK)
	for _, path := range []string{"/readyz", "/safe-to-stop", "/metrics", "/"} {
		harness.Check(t, answers(http.DefaultClient, urlOf(b)+path, http.StatusServiceUnavailable, "starting"))
	}
	c.ZooKeeper.Signal(0, syscall.SIGCONT)
	awaitAnswer(t, b, "/readyz", http.StatusOK)
	awaitAnswer(t, b, "/safe-to-stop", http.StatusOK)

	const sessions = "kafka_server_sessionexpirelistener_zookeeper"
	awaitAbove(t, c, 0, "klamm_zookeeper_request_duration_seconds_count", "klamm_zookeeper_request_duration_seconds_sum", "klamm_controller_elections_total")
	before := sums(t, c)

	c.ZooKeeper.KillAll()
	awaitAnswer(t, b, "/safe-to-stop", http.StatusServiceUnavailable, "ZooKeeper is out of reach")
	harness.Check(t, answers(http.DefaultClient, urlOf(b)+"/readyz", http.StatusOK))
	harness.Check(t, holds(scrape(t, b), "\nklamm_zookeeper_connected 0\n"))
	for _, counter := range []string{sessions + "disconnects_total", sessions + "expires_total"} {
		awaitAbove(t, c, before[counter], counter)
	}
}

func TestAFrozenPeerDoesNotMakeAStopSafe(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Settings: map[string]string{"zookeeper.session.timeout.ms": "30000"}})
	startBrokers(t, c, 2)
	c.CreateTopicOn("orders", [][]int32{{1, 2}})
	awaitAnswer(t, c.Broker(1), "/safe-to-stop", http.StatusOK)
	c.Broker(2).Freeze()
	harness.Check(t, answers(http.DefaultClient, urlOf(c.Broker(1))+"/safe-to-stop?allow=unavoidable", http.StatusServiceUnavailable, "orders-0", "[2] are registered but do not answer"))
	c.Broker(2).Thaw()
	awaitAnswer(t, c.Broker(1), "/safe-to-stop", http.StatusOK)
}

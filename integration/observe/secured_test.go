package observe

import (
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

// The scenes share one cluster, and each builds on those before it.
func TestWatchingASecuredCluster(t *testing.T) {
	t.Parallel()
	c := startSecured(t, 2)
	play := func(name string, scene func(*testing.T, *harness.Cluster)) {
		t.Run(name, func(t *testing.T) { scene(t, c) })
	}
	prometheus := startPrometheus(t, c) // early, since it takes five seconds to begin scraping
	play("who is doing what", whoIsDoingWhat)
	play("every change is logged", everyChangeIsLogged)
	play("lag in seconds", lagInSeconds)
	play("rebalances of both protocols", rebalancesOfBothProtocols)
	play("requests have Kafka's names", requestsHaveKafkasNames)
	play("the cleaner", cleanerIsCounted)
	play("a certificate with two days left", certificateRunsOut)
	play("Prometheus serves the dashboard", prometheus.servesTheDashboard)
	play("brokers without figures", brokersWithoutFigures)
}

package main

import (
	"strings"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestReleasedBrokersUpgradeAndGoBackUnderLoad(t *testing.T) {
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Released), Settings: withGroupSettings(map[string]string{
		"min.insync.replicas": "2", "replica.fetch.backoff.ms": "100",
	})})
	var running []workload
	for _, start := range workloads {
		running = append(running, start(t, c))
	}
	// The first controller goes last, so that it leads upgraded brokers.
	first := c.Controller()
	for _, journey := range []struct {
		to    harness.Kind
		order []*harness.Broker
	}{
		{harness.Klamm, append(c.Others(first), first)},
		{harness.Released, c.Brokers},
		{harness.Klamm, c.Brokers},
	} {
		for _, b := range journey.order {
			b.Swap(journey.to)
			c.WaitHealthy()
			c.WaitFeatures(allKlamm(c))
			for _, w := range running {
				w.WaitForProgress()
			}
		}
	}
	for _, w := range running {
		w.Verify()
	}
	for _, b := range c.Brokers {
		if strings.Contains(b.Log(), "back in time") {
			t.Errorf("%s took the changes of release for a rewind", b)
		}
	}
}

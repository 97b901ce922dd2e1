package observe

import (
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

// The scenes share one cluster, and each builds on those before it.
func TestWatchingASecuredCluster(t *testing.T) {
	t.Parallel()
	c := startSecured(t, 2)
	for _, scene := range []struct {
		name string
		play func(*testing.T, *harness.Cluster)
	}{
		{"who is doing what", whoIsDoingWhat},
		{"brokers without figures", brokersWithoutFigures},
	} {
		t.Run(scene.name, func(t *testing.T) { scene.play(t, c) })
	}
}

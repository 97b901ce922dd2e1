package liveconfig

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/klamm/klamm/coordinator"
)

// Groups holds the configs of consumer groups. ZooKeeper's limit on one list of children bounds them.
// It is safe for concurrent use.
type Groups struct {
	// CatchUp returns once every change that was acknowledged before the call is in force here.
	CatchUp coordinator.CatchUp

	mu      sync.RWMutex
	configs map[string]map[string]string
}

// OpenGroups reads every group's config and follows changes until ZooKeeper's client is closed.
func OpenGroups(ctx context.Context, zooKeeper *coordinator.Client) (g *Groups, err error) {
	g = &Groups{configs: map[string]map[string]string{}}
	g.CatchUp, err = zooKeeper.WatchGroupConfigs(ctx, func(group string, config map[string]string) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.configs[group] = config
		if len(config) == 0 {
			delete(g.configs, group)
		}
	})
	return g, err
}

// Overrides returns what is set on a group, which the caller must not change.
func (g *Groups) Overrides(group string) map[string]string {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.configs[group]
}

// Names lists the groups that have a config, in order.
func (g *Groups) Names() []string {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Sorted(maps.Keys(g.configs))
}

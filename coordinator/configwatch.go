package coordinator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// EntityConfig is the dynamic config of an entity, named as for Client.Config. A removed entity has an
// empty one.
type EntityConfig struct {
	Kind, Name string
	Config     map[string]string
	// Malformed is set, and Config nil, if the znode cannot be decoded.
	Malformed bool
}

// WatchConfigs calls apply for every existing entity of those kinds before it
// returns. From then until Close it calls it from one goroutine for each entity
// that is created, changed or removed, the last with an empty config. Changes
// in quick succession may be merged. ctx bounds the first load only.
func (c *Client) WatchConfigs(ctx context.Context, kinds []string, apply func(kind, name string, config map[string]string)) error {
	return c.WatchEntities(ctx, kinds, func(e EntityConfig) {
		if !e.Malformed {
			apply(e.Kind, e.Name, e.Config)
		}
	})
}

// WatchEntities is like WatchConfigs, but also reports malformed znodes.
func (c *Client) WatchEntities(ctx context.Context, kinds []string, apply func(EntityConfig)) error {
	roots := map[string]int{}
	for _, kind := range kinds {
		if !slices.Contains(configKinds, kind) {
			return fmt.Errorf("%q is not a kind of config entity", kind)
		}
		roots[znode.ConfigsPath+"/"+kind] = 1
	}
	_, err := c.watchTrees(ctx, roots, func(changes map[string]session.Node) {
		for _, e := range c.decodeConfigs(changes) {
			apply(e)
		}
	})
	return err
}

// WatchQuotas watches the configs of users, users' clients, clients and addresses. It reports all that
// changed together in one call, and skips malformed znodes.
func (c *Client) WatchQuotas(ctx context.Context, apply func([]EntityConfig)) (CatchUp, error) {
	roots := map[string]int{znode.ConfigsPath + "/users": 3, znode.ConfigsPath + "/clients": 1, znode.ConfigsPath + "/ips": 1}
	return c.watchTrees(ctx, roots, func(changes map[string]session.Node) {
		apply(slices.DeleteFunc(c.decodeConfigs(changes), func(e EntityConfig) bool { return e.Malformed }))
	})
}

func (c *Client) decodeConfigs(nodes map[string]session.Node) (configs []EntityConfig) {
	for _, path := range slices.Sorted(maps.Keys(nodes)) {
		kind, name, _ := strings.Cut(strings.TrimPrefix(path, znode.ConfigsPath+"/"), "/")
		if !isValidEntity(kind, name) {
			continue
		}
		config, malformed := znode.DecodeConfig(nodes[path].Data)
		if malformed != nil {
			c.logger.Error().Str("path", path).Err(malformed).Msg("ignoring a malformed znode")
		}
		configs = append(configs, EntityConfig{kind, name, config, malformed != nil})
	}
	return configs
}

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

// EntityConfig is the dynamic config of an entity, named as for Client.Config. That of a removed one is empty.
type EntityConfig struct {
	Kind, Name string
	Config     map[string]string
}

// WatchConfigs calls apply for every existing entity of those kinds before it
// returns. From then until Close it calls it from one goroutine for each entity
// that is created, changed or removed, the last with an empty config. Changes
// in quick succession may be merged. ctx bounds the first load only.
func (c *Client) WatchConfigs(ctx context.Context, kinds []string, apply func(kind, name string, config map[string]string)) error {
	roots := map[string]int{}
	for _, kind := range kinds {
		if !slices.Contains(configKinds, kind) {
			return fmt.Errorf("%q is not a kind of config entity", kind)
		}
		roots[znode.ConfigsPath+"/"+kind] = 1
	}
	_, err := c.watchTrees(ctx, roots, func(changes map[string]session.Node) {
		for _, e := range c.decodeConfigs(changes) {
			apply(e.Kind, e.Name, e.Config)
		}
	})
	return err
}

// WatchQuotas is WatchConfigs for users, their clients, clients and addresses, with all that changed together in one call.
func (c *Client) WatchQuotas(ctx context.Context, apply func([]EntityConfig)) (CatchUp, error) {
	roots := map[string]int{znode.ConfigsPath + "/users": 3, znode.ConfigsPath + "/clients": 1, znode.ConfigsPath + "/ips": 1}
	return c.watchTrees(ctx, roots, func(changes map[string]session.Node) { apply(c.decodeConfigs(changes)) })
}

func (c *Client) decodeConfigs(nodes map[string]session.Node) (configs []EntityConfig) {
	for _, path := range slices.Sorted(maps.Keys(nodes)) {
		kind, name, _ := strings.Cut(strings.TrimPrefix(path, znode.ConfigsPath+"/"), "/")
		if !namesEntity(kind, name) {
			continue
		}
		if config, malformed := znode.DecodeConfig(nodes[path].Data); malformed != nil {
			c.logger.Error().Str("path", path).Err(malformed).Msg("ignoring a malformed znode")
		} else {
			configs = append(configs, EntityConfig{kind, name, config})
		}
	}
	return configs
}

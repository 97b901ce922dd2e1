package coordinator

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// groupConfigPath escapes the ids "." and ".." too, which ZooKeeper refuses.
func groupConfigPath(group string) string {
	name := EscapeEntity(group)
	if name == "." || name == ".." {
		name = strings.Repeat("%2E", len(name))
	}
	return znode.GroupConfigsPath + "/" + name
}

// UpdateGroupConfig replaces a group's config (KIP-848) with the result of edit. It calls edit again
// after a version conflict, and returns edit's error unchanged. The znode is deleted with its last key.
// One that cannot be decoded counts as empty, as it does for the watch.
func (c *Client) UpdateGroupConfig(ctx context.Context, group string, edit func(current map[string]string) (map[string]string, error)) error {
	if group == "" {
		return fmt.Errorf("a group's config needs a group id: %w", ErrInvalidPath)
	}
	at := groupConfigPath(group)
	return c.retry(ctx, func(s *session.Session) error {
		return readAndEdit(ctx, s, []string{at}, func(nodes []session.Node) error {
			node := nodes[0]
			current, _ := znode.DecodeConfig(node.Data)
			next, err := edit(current)
			write := session.Put(at, znode.EncodeConfig(next), node)
			switch {
			case err != nil, len(next) == 0 && !node.Exists:
				return err
			case len(next) == 0:
				write = session.Delete(at, node.Stat.Version)
			case !node.Exists:
				release, err := s.Reserve(ctx, znode.GroupConfigsPath, path.Base(at))
				if err != nil {
					return err
				}
				defer release()
			}
			_, err = s.Multi(ctx, write)
			return err
		})
	})
}

// WatchGroupConfigs calls apply for every group that has a config before it returns, and from then
// until Close for each that changes. A config that is removed or cannot be decoded is empty.
func (c *Client) WatchGroupConfigs(ctx context.Context, apply func(group string, config map[string]string)) (CatchUp, error) {
	return c.watchTrees(ctx, map[string]int{znode.GroupConfigsPath: 1}, func(changes map[string]session.Node) {
		for at, node := range changes {
			config, malformed := znode.DecodeConfig(node.Data)
			group, err := UnescapeEntity(path.Base(at))
			if err != nil || groupConfigPath(group) != at {
				c.logger.Error().Str("path", at).Msg("ignoring a znode whose name is not an escaped group id")
				continue
			}
			if malformed != nil {
				c.logger.Error().Str("path", at).Err(malformed).Msg("ignoring a malformed znode")
			}
			apply(group, config)
		}
	})
}

package coordinator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

const (
	// noticeLifetime is how long Java brokers are given to read the notice of a config change.
	noticeLifetime = 15 * time.Minute
	// noticesPerPurge is more than one, so that purging keeps up with writing.
	noticesPerPurge = 16
)

var configKinds = []string{"topics", "brokers", "users", "clients", "ips"}

// Config reads an entity's dynamic config, which is empty if it has none. The
// kind is "topics", "brokers", "users", "clients" or "ips". The name is the
// znode's, and "<default>" for the default entity.
func (c *Client) Config(ctx context.Context, kind, name string) (config map[string]string, err error) {
	err = c.editConfig(ctx, kind, name, func(_ *session.Session, _ session.Node, current map[string]string) error {
		config = current
		return nil
	})
	return config, err
}

// UpdateConfig replaces an entity's config with what edit makes of it, and
// notifies Java brokers in the same step. It calls edit again if another
// writer came first, and returns edit's error as it is. For a topic that does
// not exist it fails with ErrNoTopic.
func (c *Client) UpdateConfig(ctx context.Context, kind, name string, edit func(current map[string]string) (map[string]string, error)) error {
	return c.editConfig(ctx, kind, name, func(s *session.Session, node session.Node, current map[string]string) error {
		next, err := edit(current)
		if err != nil {
			return err
		}
		ops := []session.Op{
			session.Put(znode.ConfigPath(kind, name), znode.EncodeConfig(next), node),
			session.CreateSequential(znode.ConfigChangePrefix, znode.EncodeConfigChange(kind, name)),
		}
		if kind == "topics" {
			ops = append(ops, session.Check(znode.TopicPath(name), session.AnyVersion))
		}
		_, err = s.Multi(ctx, ops...)
		if failed, ok := errors.AsType[*session.OpError](err); ok && failed.Path == znode.TopicPath(name) {
			return fmt.Errorf("topic %s: %w", name, ErrNoTopic)
		}
		if err == nil {
			c.purgeNotices(ctx, s, time.Now().Add(-noticeLifetime))
		}
		return err
	})
}

func (c *Client) editConfig(ctx context.Context, kind, name string, edit func(*session.Session, session.Node, map[string]string) error) error {
	if !slices.Contains(configKinds, kind) || strings.Contains(name, "/") {
		return fmt.Errorf("%s/%s does not name a config entity", kind, name)
	}
	path := znode.ConfigPath(kind, name)
	return c.retry(ctx, func(s *session.Session) error {
		return readAndEdit(ctx, s, []string{path}, func(nodes []session.Node) error {
			current, err := znode.DecodeConfig(nodes[0].Data)
			if err != nil {
				return fmt.Errorf("%s is malformed: %w", path, err)
			}
			return edit(s, nodes[0], current)
		})
	})
}

// purgeNotices removes the oldest notices if they were made before that time. Failing at it harms nobody.
func (c *Client) purgeNotices(ctx context.Context, s *session.Session, before time.Time) {
	names, err := s.Children(ctx, znode.ConfigChangesPath)
	var expired []session.Op
	for _, name := range names[:min(len(names), noticesPerPurge)] {
		path := znode.ConfigChangesPath + "/" + name
		stat, err := s.Stat(ctx, path)
		if err != nil || stat.Ctime >= before.UnixMilli() {
			break
		}
		expired = append(expired, session.Delete(path, session.AnyVersion))
	}
	if err == nil {
		_, err = s.Multi(ctx, expired...)
	}
	if err != nil {
		c.logger.Debug().Err(err).Msg("cannot purge old config notices")
	}
}

package coordinator

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

const (
	// noticeLifetime is how long a change notification is kept for Java brokers to read.
	noticeLifetime = 15 * time.Minute
	// noticesPerPurge is more than one, so that purging keeps up with writing.
	noticesPerPurge = 16
	maxPurge        = 1000
)

// A write fails with one of these if ZooKeeper cannot hold the name or that much data.
var (
	ErrInvalidPath = session.ErrInvalidPath
	ErrTooLarge    = session.ErrTooLarge
	ErrListFull    = session.ErrListFull
)

// ErrMalformedConfig means that a config's znode was read but cannot be decoded, so trying again is no use.
var ErrMalformedConfig = errors.New("malformed")

var (
	quotaKinds  = []string{"users", "clients", "ips"}
	configKinds = append([]string{"topics", "brokers"}, quotaKinds...)
)

// EscapeEntity returns the znode name of a user, a client id or an address.
func EscapeEntity(name string) string { return znode.Escape(name) }

// UnescapeEntity is the reverse of EscapeEntity.
func UnescapeEntity(name string) (string, error) { return url.QueryUnescape(name) }

// Config reads an entity's dynamic config, which is empty if it has none. The
// kind is "topics", "brokers", "users", "clients" or "ips". The name is the
// znode's, and "<default>" for the default entity. A user's client is named
// "<user>/clients/<client>".
func (c *Client) Config(ctx context.Context, kind, name string) (config map[string]string, err error) {
	err = c.editConfig(ctx, kind, name, func(_ *session.Session, _ session.Node, current map[string]string) error {
		config = current
		return nil
	})
	return config, err
}

// UpdateConfig replaces an entity's config with the result of edit, and writes the change notification
// for Java brokers in the same multi. It calls edit again after a version conflict, and returns edit's
// error unchanged. It fails with ErrNoTopic for a topic that does not exist. The znode of a user,
// client or address is deleted with its last key.
func (c *Client) UpdateConfig(ctx context.Context, kind, name string, edit func(current map[string]string) (map[string]string, error)) error {
	return c.editConfig(ctx, kind, name, func(s *session.Session, node session.Node, current map[string]string) error {
		next, err := edit(current)
		if err != nil {
			return err
		}
		at, nested := znode.ConfigPath(kind, name), strings.Contains(name, "/")
		write := session.Put(at, znode.EncodeConfig(next), node)
		emptied := len(next) == 0 && slices.Contains(quotaKinds, kind) && node.Stat.NumChildren == 0
		switch {
		case emptied && !node.Exists:
			return nil
		case emptied:
			write = session.Delete(at, node.Stat.Version)
		case !node.Exists:
			if nested {
				if err := createClientsFolder(ctx, s, path.Dir(at)); err != nil {
					return err
				}
			}
			release, err := s.Reserve(ctx, path.Dir(at), path.Base(at))
			if err != nil {
				return err
			}
			defer release()
		}
		release, err := c.reserveNotice(ctx, s, znode.ConfigChangePrefix)
		if err != nil {
			return err
		}
		defer release()
		ops := []session.Op{write, session.CreateSequential(znode.ConfigChangePrefix, znode.EncodeConfigChange(kind, name))}
		if kind == "topics" {
			ops = append(ops, session.Check(znode.TopicPath(name), session.AnyVersion))
		}
		_, err = s.Multi(ctx, ops...)
		if failed, ok := errors.AsType[*session.OpError](err); ok && failed.Path == znode.TopicPath(name) {
			return fmt.Errorf("topic %s: %w", name, ErrNoTopic)
		}
		if err != nil {
			return err
		}
		if emptied && nested {
			pruneUser(ctx, s, path.Dir(at))
		}
		c.purgeNotices(ctx, s, znode.ConfigChangesPath, noticesPerPurge, time.Now().Add(-noticeLifetime))
		return nil
	})
}

// createClientsFolder creates /config/users/<user>/clients, and the user's znode if it is missing.
func createClientsFolder(ctx context.Context, s *session.Session, clients string) error {
	user := path.Dir(clients)
	if _, err := s.Stat(ctx, user); errors.Is(err, session.ErrNoNode) {
		release, err := s.Reserve(ctx, path.Dir(user), path.Base(user))
		if err != nil {
			return err
		}
		defer release()
	}
	return s.EnsurePaths(ctx, clients)
}

// reserveNotice reserves room for one change notification. It fails if the list is full of
// notifications that Java brokers may still need.
func (c *Client) reserveNotice(ctx context.Context, s *session.Session, prefix string) (release func(), err error) {
	parent, name := path.Dir(prefix), path.Base(prefix)+"0000000000"
	if release, err = s.Reserve(ctx, parent, name); !errors.Is(err, ErrListFull) {
		return release, err
	}
	c.purgeNotices(ctx, s, parent, maxPurge, time.Now().Add(-noticeLifetime))
	if release, err = s.Reserve(ctx, parent, name); errors.Is(err, ErrListFull) {
		err = fmt.Errorf("too many changes within %v: %w", noticeLifetime, err)
	}
	return release, err
}

// pruneUser deletes a user's clients znode and then the user's own, if they are empty. Errors are
// ignored, since an empty znode is harmless.
func pruneUser(ctx context.Context, s *session.Session, clients string) {
	if _, err := s.Multi(ctx, session.Delete(clients, session.AnyVersion)); err != nil {
		return
	}
	user, err := s.Get(ctx, path.Dir(clients))
	if config, malformed := znode.DecodeConfig(user.Data); err == nil && malformed == nil && len(config) == 0 {
		_, _ = s.Multi(ctx, session.Delete(path.Dir(clients), user.Stat.Version))
	}
}

func isValidEntity(kind, name string) bool {
	parts := strings.Split(name, "/")
	if slices.ContainsFunc(parts, func(part string) bool { return part == "." || part == ".." }) {
		return false
	}
	return slices.Contains(configKinds, kind) && (len(parts) == 1 || kind == "users" && len(parts) == 3 && parts[1] == "clients")
}

func (c *Client) editConfig(ctx context.Context, kind, name string, edit func(*session.Session, session.Node, map[string]string) error) error {
	if !isValidEntity(kind, name) {
		return fmt.Errorf("%s/%s does not name a config entity: %w", kind, name, ErrInvalidPath)
	}
	path := znode.ConfigPath(kind, name)
	return c.retry(ctx, func(s *session.Session) error {
		return readAndEdit(ctx, s, []string{path}, func(nodes []session.Node) error {
			current, err := znode.DecodeConfig(nodes[0].Data)
			if err != nil {
				return fmt.Errorf("%s is %w: %w", path, ErrMalformedConfig, err)
			}
			return edit(s, nodes[0], current)
		})
	})
}

// purgeNotices deletes up to most notifications that were created before that time. Errors are only
// logged, since the next change purges again.
func (c *Client) purgeNotices(ctx context.Context, s *session.Session, parent string, most int, before time.Time) {
	names, err := s.Children(ctx, parent)
	var expired []session.Op
	for _, name := range names[:min(len(names), most)] {
		path := parent + "/" + name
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
		c.logger.Debug().Err(err).Msg("cannot purge old notices")
	}
}

// ConfigNames lists the entities of one kind that have a config, by their znodes' names.
func (c *Client) ConfigNames(ctx context.Context, kind string) (names []string, err error) {
	err = c.retry(ctx, func(s *session.Session) error {
		if err := s.Sync(ctx); err != nil {
			return err
		}
		if names, err = s.Children(ctx, znode.ConfigsPath+"/"+kind); errors.Is(err, session.ErrNoNode) {
			return nil
		}
		return err
	})
	return names, err
}

package coordinator

import (
	"context"
	"errors"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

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

package coordinator

import (
	"context"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
)

func (c *Client) PurgeNotices(ctx context.Context, s *session.Session, before time.Time) {
	c.purgeNotices(ctx, s, "/config/changes", noticesPerPurge, before)
}

package coordinator

import (
	"context"
	"time"

	"github.com/klamm/klamm/coordinator/internal/session"
)

func (c *Client) PurgeNotices(ctx context.Context, s *session.Session, before time.Time) {
	c.purgeNotices(ctx, s, "/config/changes", noticesPerPurge, before)
}

// HoldMultis takes the sender's place. take waits for a write, and returns what sends its multi.
func (c *Consumers) HoldMultis() (take func() (send func())) {
	m := c.writes
	m.senders = 1
	return func() func() {
		<-m.filled
		jobs := m.next()
		return func() { m.send(jobs) }
	}
}

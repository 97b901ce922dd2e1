package coordinator

import (
	"context"
	"time"
)

// Connected reports whether a server holds the session at this moment.
func (c *Client) Connected(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	s, err := c.keeper.Session(ctx)
	return err == nil && s.AwaitConnected(ctx) == nil
}

// UncleanElections counts the leaders that this broker, as controller, has chosen
// although they may lack acknowledged writes.
func (m *Member) UncleanElections() int64 { return m.office.unclean.Load() }

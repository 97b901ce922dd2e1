package coordinator

import (
	"context"

	"github.com/klamm/klamm/coordinator/consumers"
)

// OpenConsumers opens the /consumers tree. A broker needs one, since the writes that pass through it share multis.
func (c *Client) OpenConsumers() *consumers.Tree {
	return consumers.New(consumers.Options{Keeper: c.keeper, Life: c.life, Go: c.loops.Go, Logger: c.logger})
}

// OversizedSessions is consumers.FindOversized.
func (c *Client) OversizedSessions(ctx context.Context) ([]consumers.OversizedSession, error) {
	return ask(ctx, c, consumers.FindOversized)
}

// TrimSessions is consumers.Trim.
func (c *Client) TrimSessions(ctx context.Context) ([]consumers.OversizedSession, error) {
	return ask(ctx, c, consumers.Trim)
}

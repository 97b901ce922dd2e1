package coordinator

import (
	"context"
	"fmt"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
)

// LastRewind returns the record of when ZooKeeper last went back in time, which is zero if it never has.
func (c *Client) LastRewind(ctx context.Context) (rewind.Record, error) {
	return c.editRewind(ctx, false)
}

// DismissRewind notes that an operator has seen to the last rewind, and returns its record as it was.
func (c *Client) DismissRewind(ctx context.Context) (rewind.Record, error) {
	return c.editRewind(ctx, true)
}

func (c *Client) editRewind(ctx context.Context, dismiss bool) (record rewind.Record, err error) {
	err = c.retry(ctx, func(s *session.Session) error {
		return readAndEdit(ctx, s, []string{znode.RewindPath}, func(nodes []session.Node) (err error) {
			if !nodes[0].Exists {
				return nil
			}
			if record, err = znode.DecodeRewind(nodes[0].Data); err != nil {
				return fmt.Errorf("%s is malformed: %w", znode.RewindPath, err)
			}
			if dismiss && !record.Dismissed {
				next := record
				next.Dismissed = true
				_, err = s.Multi(ctx, session.Put(znode.RewindPath, znode.EncodeRewind(next), nodes[0]))
			}
			return err
		})
	})
	return record, err
}

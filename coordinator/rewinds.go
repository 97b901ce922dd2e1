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
	return c.editRewind(ctx, nil)
}

// DismissRewind notes that an operator has seen to the last rewind, and returns its record as it was.
// While the recovery waits for brokers it fails, unless it is to give up on them.
func (c *Client) DismissRewind(ctx context.Context, giveUp bool) (rewind.Record, error) {
	return c.editRewind(ctx, func(r rewind.Record) (rewind.Record, error) {
		if awaited := r.Awaited(); r.Pending || len(awaited) > 0 && !giveUp {
			return r, fmt.Errorf("the recovery is not over: start every broker, or give up on brokers %v, and whatever only they hold, with --give-up", awaited)
		}
		r.Dismissed, r.Unheard, r.Expected = true, append(r.Awaited(), r.Unheard...), r.Reported
		return r, nil
	})
}

func (c *Client) editRewind(ctx context.Context, edit func(rewind.Record) (rewind.Record, error)) (record rewind.Record, err error) {
	err = c.retry(ctx, func(s *session.Session) error {
		return readAndEdit(ctx, s, []string{znode.RewindPath}, func(nodes []session.Node) (err error) {
			if !nodes[0].Exists {
				return nil
			}
			if record, err = znode.DecodeRewind(nodes[0].Data); err != nil {
				return fmt.Errorf("%s is malformed: %w", znode.RewindPath, err)
			}
			if edit == nil || !record.NeedsAttention() {
				return nil
			}
			next, err := edit(record)
			if err == nil {
				_, err = s.Multi(ctx, session.Put(znode.RewindPath, znode.EncodeRewind(next), nodes[0]))
			}
			return err
		})
	})
	return record, err
}

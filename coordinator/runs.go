package coordinator

import (
	"context"
	"errors"
	"strconv"

	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// RunCounter is a number on a broker's disks that rises at each start and clean stop, and is then copied
// to ZooKeeper. Log dirs with a lower one are an older copy, however clean they look. KIP-966 does the like.
type RunCounter interface {
	Run() int64
	// SetRun must be durable.
	SetRun(int64) error
}

func (m *Membership) readRun(ctx context.Context, s *session.Session) (run int64, node session.Node, err error) {
	if node, err = s.Get(ctx, znode.RunPath(m.options.Broker.ID)); errors.Is(err, session.ErrNoNode) {
		return 0, node, nil
	}
	run, _ = strconv.ParseInt(string(node.Data), 10, 63) // what is no number proves nothing
	return run, node, err
}

// hasOlderCopy reports whether the log dirs are from before the broker's last start or stop.
func (m *Membership) hasOlderCopy(ctx context.Context) (older bool, err error) {
	if m.options.StartCounter == nil {
		return false, nil
	}
	err = m.client.retry(ctx, func(s *session.Session) error {
		if err := s.Sync(ctx); err != nil {
			return err
		}
		run, _, err := m.readRun(ctx, s)
		older = m.options.StartCounter.Run() < run
		return err
	})
	return older, err
}

// recordStartOrStop follows the registration, so that no crash can hide an older copy before the controller knows of it.
func (m *Membership) recordStartOrStop(ctx context.Context, s *session.Session) error {
	if m.options.StartCounter == nil {
		return nil
	}
	run, node, err := m.readRun(ctx, s)
	if err != nil {
		return err
	}
	run = max(run, m.options.StartCounter.Run()) + 1
	if err := m.options.StartCounter.SetRun(run); err != nil {
		return err
	}
	_, err = s.Multi(ctx, session.Put(znode.RunPath(m.options.Broker.ID), strconv.AppendInt(nil, run, 10), node))
	return err
}

func (m *Membership) warnOfUncountedRun(err error) {
	if err != nil {
		m.client.logger.Warn().Err(err).Msg("cannot count this start or stop, so an older copy of the log dirs may pass for the newest")
	}
}

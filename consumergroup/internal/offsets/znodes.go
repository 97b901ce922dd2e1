package offsets

import (
	"errors"
	"time"

	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/consumers"
)

// znodeWriteSource adapts a Store to consumers.Source.
type znodeWriteSource struct{ *Store }

func (s znodeWriteSource) NextCopy(maxCleanups int) (c *consumers.OffsetWrite, cleanups int) {
	s.updateAndStartWork(func(state *reconcile.State) {
		if s.ctx.Err() == nil {
			c, cleanups = state.NextCopy(maxCleanups)
		}
		s.copying = c != nil
		if c != nil {
			c.Lease = s.lease
		}
	})
	return c, cleanups
}

func (s znodeWriteSource) Copied(c *consumers.OffsetWrite) {
	var failures int
	s.updateAndStartWork(func(state *reconcile.State) {
		state.OnCopied(c, !errors.Is(c.Err, coordinator.ErrUnavailable))
		failures = s.copyFailures
		s.copyErr, s.copying = c.Err, c.Err != nil // it stays set during the backoff, to hold back the retry
		if c.Err != nil {
			s.copyFailures++
		} else {
			s.copyFailures = 0
		}
	})
	logger := &s.options.Logger
	switch {
	case s.ctx.Err() != nil:
		return
	case errors.Is(c.Err, consumers.ErrRewound):
		s.options.OnRewind()
		return
	case c.Err != nil:
		if failures == 0 {
			logger.Warn().Err(c.Err).Msg("cannot write offsets to ZooKeeper; trying again")
		}
		time.AfterFunc(backoff(failures), func() { s.updateAndStartWork(func(*reconcile.State) { s.copying = false }) })
	case failures > 0:
		logger.Info().Msg("writing offsets to ZooKeeper succeeded again")
	}
	for _, why := range c.Refused {
		logger.Error().Err(why).Int("znodes", len(c.Refused)).Msg("ZooKeeper refuses a change to an offset znode")
		break
	}
}

// checkUnchanged reads the znodes of unchanged commits until none is left.
func (s *Store) checkUnchanged() {
	for failures := 0; ; {
		var expected []consumers.Change
		s.updateAndStartWork(func(state *reconcile.State) {
			if s.ctx.Err() == nil {
				expected = state.NextCheck()
			}
			s.checking = len(expected) > 0
		})
		if len(expected) == 0 {
			return
		}
		holds, err := s.options.Znodes.OffsetsMatch(s.ctx, expected)
		if err == nil {
			failures = 0
			s.updateAndStartWork(func(state *reconcile.State) { state.OnChecked(expected, holds) })
			continue
		}
		s.updateAndStartWork((*reconcile.State).OnNotChecked)
		s.sleepBackoff(failures)
		failures++
	}
}

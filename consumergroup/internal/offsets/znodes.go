package offsets

import (
	"errors"
	"time"

	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/consumers"
)

// copier adapts a Store to consumers.Source.
type copier struct{ *Store }

func (s copier) NextCopy(maxCleanups int) (c *consumers.Copy, cleanups int) {
	s.update(func(state *reconcile.State) {
		if s.life.Err() == nil {
			c, cleanups = state.NextCopy(maxCleanups)
		}
		s.copying = c != nil
		if c != nil {
			c.Lease = s.lease
		}
	})
	return c, cleanups
}

func (s copier) Copied(c *consumers.Copy) {
	var failures int
	s.update(func(state *reconcile.State) {
		state.Copied(c, !errors.Is(c.Err, coordinator.ErrUnavailable))
		failures = s.copyFailures
		s.copyErr, s.copying = c.Err, c.Err != nil
		if c.Err != nil {
			s.copyFailures++
		} else {
			s.copyFailures = 0
		}
	})
	logger := &s.options.Logger
	switch {
	case s.life.Err() != nil:
		return
	case errors.Is(c.Err, consumers.ErrRewound):
		s.options.OnRewind()
		return
	case c.Err != nil:
		if failures == 0 {
			logger.Warn().Err(c.Err).Msg("cannot write offsets to ZooKeeper; trying again")
		}
		time.AfterFunc(backoff(failures), func() { s.update(func(*reconcile.State) { s.copying = false }) })
	case failures > 0:
		logger.Info().Msg("offsets reach ZooKeeper again")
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
		s.update(func(state *reconcile.State) {
			if s.life.Err() == nil {
				expected = state.NextCheck()
			}
			s.checking = len(expected) > 0
		})
		if len(expected) == 0 {
			return
		}
		holds, err := s.options.Znodes.Holds(s.life, expected)
		if err == nil {
			failures = 0
			s.update(func(state *reconcile.State) { state.Checked(expected, holds) })
			continue
		}
		s.update((*reconcile.State).NotChecked)
		s.pause(failures)
		failures++
	}
}

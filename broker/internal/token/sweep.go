package token

import (
	"context"
	"errors"
	"time"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/sched"
)

const (
	// purgeInterval is also how soon a new controller sweeps.
	purgeInterval = time.Minute
	retryPause    = 5 * time.Second
	shortestPause = 100 * time.Millisecond
)

// Run keeps ZooKeeper tidy until ctx ends. It removes the znodes of revoked tokens, old notices, and on the
// controller, as in Kafka, the tokens that have run out.
func (m *Manager) Run(ctx context.Context, isController func() bool) {
	var swept, purged time.Time
	for {
		now, pause := time.Now(), min(max(m.options.SweepInterval, shortestPause), purgeInterval)
		err := m.removeRevoked(ctx)
		if isController() && now.Sub(swept) >= m.options.SweepInterval {
			if failed := m.removeExpired(ctx); failed != nil {
				err = errors.Join(err, failed)
			} else {
				swept = now
			}
		}
		if now.Sub(purged) >= purgeInterval {
			m.options.ZooKeeper.PurgeTokenNotices(ctx, now)
			purged = now
		}
		if errors.Is(err, coordinator.ErrUnavailable) {
			pause = min(pause, retryPause)
		} else if err != nil && ctx.Err() == nil {
			m.options.Logger.Warn().Err(err).Msg("cannot remove delegation tokens that no longer count; trying again")
			pause = purgeInterval
		}
		if sched.Wait(ctx, pause, m.removalDue) == sched.Canceled {
			return
		}
	}
}

func (m *Manager) removeRevoked(ctx context.Context) (err error) {
	for _, id := range m.idsWhere(func(e *entry) bool { return e.revoked }) {
		if err = errors.Join(err, m.options.ZooKeeper.RevokeToken(ctx, id)); errors.Is(err, coordinator.ErrUnavailable) {
			break
		}
	}
	return err
}

func (m *Manager) removeExpired(ctx context.Context) error {
	now := time.Now()
	ids := m.idsWhere(func(e *entry) bool { return e.ValidUntil() < now.UnixMilli() })
	if len(ids) == 0 {
		return nil
	}
	if err := m.options.ZooKeeper.RemoveExpiredTokens(ctx, ids, now); err != nil {
		return err
	}
	m.options.Logger.Info().Int("tokens", len(ids)).Msg("swept the delegation tokens that had run out")
	return m.catchUp(ctx)
}

func (m *Manager) idsWhere(due func(*entry) bool) (ids []string) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for id, e := range m.byID {
		if due(e) {
			ids = append(ids, id)
		}
	}
	return ids
}

package consumergroup

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/consumergroup/internal/rebalance"
	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/log"
)

func (c *Coordinator) expireRegularly() {
	ticks := time.Tick(c.options.Config.RetentionCheckInterval)
	for {
		select {
		case <-c.shards.Context().Done():
			return
		case <-ticks:
		}
		for _, s := range c.shards.All() {
			s.expire()
		}
	}
}

// expire removes the offsets whose retention has passed, and then the groups
// that have neither offsets nor members.
func (s *shard) expire() {
	if s.lock() != 0 {
		return
	}
	s.mu.Unlock()
	for _, id := range s.offsets.Groups() {
		err := s.expireOffsets(id)
		if err != nil && s.life.Err() == nil {
			s.logger.Warn().Err(err).Str("group", id).Msg("cannot expire offsets; trying again at the next check")
		}
		if kerr.IsRetriable(kerr.ErrorForCode(storageCode(err))) {
			return // a store is away, and the other groups would fare no better
		}
	}
	if s.lock() != 0 {
		return
	}
	defer s.mu.Unlock()
	for id, g := range s.groups {
		if g.core.Idle() && !s.offsets.Has(id) {
			s.bury(id)
		}
	}
}

func (s *shard) expireOffsets(id string) error {
	if s.lock() != 0 {
		return nil
	}
	due := s.dueOffsets(id, time.Now())
	s.mu.Unlock()
	if len(due) == 0 {
		return nil
	}

	// The group may be alive in ZooKeeper. Fetch gives a znode that was set
	// there a new commit time.
	ctx, cancel := context.WithTimeout(s.life, s.owner.options.Config.CommitTimeout)
	defer cancel()
	if inUse, err := s.owner.znodes.HasOwnMembers(ctx, id); err != nil || inUse {
		return err
	}
	current, err := s.offsets.Fetch(ctx, id, nil, false)
	if err != nil || s.lock() != 0 {
		return err
	}
	var doomed []log.TopicPartition
	isDue := s.expiryRule(id, time.Now())
	for _, tp := range s.offsets.Settled(id, isDue) {
		if f := current[tp]; !f.Found || isDue(tp, f.Value) {
			doomed = append(doomed, tp)
		}
	}
	writes := s.offsets.Delete(id, doomed)
	s.mu.Unlock()
	if err := writes.Wait(ctx); err != nil || len(doomed) == 0 {
		return err
	}
	s.logger.Info().Str("group", id).Int("partitions", len(doomed)).Msg("offsets expired")
	return nil
}

func (s *shard) dueOffsets(id string, now time.Time) []log.TopicPartition {
	return s.offsets.Settled(id, s.expiryRule(id, now))
}

// expiryRule keeps the offsets that members use. The others are kept for the
// retention time after their commit, and after the group's last member left.
func (s *shard) expiryRule(id string, now time.Time) func(log.TopicPartition, reconcile.Value) bool {
	inUse := func(string) bool { return false }
	var emptySince int64
	if g := s.groups[id]; g != nil {
		switch state := g.core.State(); {
		case state == rebalance.Stable && g.core.ProtocolType() == consumerProtocol:
			inUse = subscriptions(g.core)
		case state != rebalance.Empty:
			inUse = func(string) bool { return true }
		case !g.core.StateSince().IsZero():
			emptySince = g.core.StateSince().UnixMilli()
		}
	}
	cutoff := now.Add(-s.owner.options.Config.OffsetsRetention).UnixMilli()
	return func(tp log.TopicPartition, value reconcile.Value) bool {
		switch {
		case inUse(tp.Topic):
			return false
		case value.ExpireTime >= 0:
			return now.UnixMilli() >= value.ExpireTime
		}
		return max(value.CommitTime, emptySince) <= cutoff
	}
}

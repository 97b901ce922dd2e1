package consumergroup

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/consumergroup/internal/rebalance"
	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/log"
)

func (c *Coordinator) runExpiry() {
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
	if s.lockIfLoaded() != 0 {
		return
	}
	s.mu.Unlock()
	for _, id := range s.offsets.Groups() {
		err := s.expireOffsets(id)
		if err != nil && s.ctx.Err() == nil {
			s.logger.Warn().Err(err).Str("group", id).Msg("cannot expire offsets; trying again at the next check")
		}
		if kerr.IsRetriable(kerr.ErrorForCode(storageCode(err))) {
			return // a store is unavailable, so the other groups would fail too
		}
	}
	if s.lockIfLoaded() != 0 {
		return
	}
	defer s.mu.Unlock()
	for id, g := range s.groups {
		if g.state.Idle() && !s.offsets.Has(id) {
			s.removeGroup(id)
		}
	}
	for id, g := range s.consumerGroups {
		if g.state.Empty() && !s.offsets.Has(id) {
			s.removeGroup(id)
		}
	}
}

func (s *shard) expireOffsets(id string) error {
	if s.lockIfLoaded() != 0 {
		return nil
	}
	expired := s.expiredOffsets(id, time.Now())
	s.mu.Unlock()
	if len(expired) == 0 {
		return nil
	}

	// The offsets may have been set directly in ZooKeeper. Fetch gives such an offset a new commit
	// time.
	ctx, cancel := context.WithTimeout(s.ctx, s.owner.options.Config.CommitTimeout)
	defer cancel()
	if inUse, err := s.owner.znodes.HasLegacyMembers(ctx, id); err != nil || inUse {
		return err
	}
	current, err := s.offsets.Fetch(ctx, id, nil, false)
	if err != nil || s.lockIfLoaded() != 0 {
		return err
	}
	var toDelete []log.TopicPartition
	isExpired := s.expiryRule(id, time.Now())
	for _, tp := range s.offsets.SelectStable(id, isExpired) {
		if f := current[tp]; !f.Found || isExpired(tp, f.Value) {
			toDelete = append(toDelete, tp)
		}
	}
	writes := s.offsets.Delete(id, toDelete)
	s.mu.Unlock()
	if err := writes.Wait(ctx); err != nil || len(toDelete) == 0 {
		return err
	}
	s.logger.Info().Str("group", id).Int("partitions", len(toDelete)).Msg("offsets expired")
	return nil
}

func (s *shard) expiredOffsets(id string, now time.Time) []log.TopicPartition {
	return s.offsets.SelectStable(id, s.expiryRule(id, now))
}

// expiryRule returns a test of whether an offset has expired (KIP-211). Offsets of subscribed topics
// never do. Others expire once the retention time has passed since both their commit and the departure
// of the group's last member.
func (s *shard) expiryRule(id string, now time.Time) func(log.TopicPartition, reconcile.Value) bool {
	inUse := func(string) bool { return false }
	var emptySince int64
	if g := s.groups[id]; g != nil {
		switch state := g.state.State(); {
		case state == rebalance.Stable && g.state.ProtocolType() == consumerProtocol:
			inUse = subscriptions(g.state)
		case state != rebalance.Empty:
			inUse = func(string) bool { return true }
		case !g.state.StateSince().IsZero():
			emptySince = g.state.StateSince().UnixMilli()
		}
	}
	if g := s.consumerGroups[id]; g != nil {
		inUse = g.state.Subscribed()
		if g.state.Empty() {
			emptySince = g.state.EmptySince().UnixMilli()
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

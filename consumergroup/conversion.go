package consumergroup

import (
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/incremental"
	"github.com/klamm/klamm/consumergroup/internal/rebalance"
)

// Migration says in which directions a group with members may change its protocol. An empty one always may.
type Migration struct{ Upgrade, Downgrade bool }

// foundConsumerGroup serves the first join under the consumer protocol. A classic group with that id
// is converted, unless the join is refused.
func (s *shard) foundConsumerGroup(env incremental.Env, join incremental.Heartbeat) (*kmsg.ConsumerGroupHeartbeatResponse, replication) {
	id := join.Request.Group
	g := &consumerGroup{id: id, state: incremental.New(env.Now, newIncarnation())}
	classic := s.groups[id]
	if !s.empty(id) {
		err := errors.New("group.consumer.migration.policy does not allow it")
		if s.owner.options.Config.Migration.Upgrade {
			g.state, err = incremental.FromClassic(env, newIncarnation(), classic.state)
		}
		if err != nil {
			return incremental.HeartbeatError(kerr.GroupIDNotFound.Code, "this classic group cannot change to the consumer protocol while it has members: "+err.Error()), nil
		}
	}
	resp, seq := g.state.Heartbeat(env, join)
	if resp.ErrorCode != 0 {
		return resp, nil
	}
	if classic != nil {
		s.reply(classic.state.Abandon(env.Now, kerr.RebalanceInProgress.Code))
		stopTimer(classic.timer)
		delete(s.groups, id)
		g.leftovers = classic.leftovers
		s.logger.Info().Str("group", id).Msg("group changed to the consumer protocol")
	}
	s.consumerGroups[id] = g
	return resp, s.afterStep(g, seq)
}

// downgradeIfDue makes a group classic once its last member of the consumer protocol has gone.
func (s *shard) downgradeIfDue(g *consumerGroup) {
	config := s.owner.options.Config
	switch {
	case !s.owner.consumerProtocolOn():
		s.downgrade(g, math.MaxInt)
	case config.Migration.Downgrade && !g.state.Empty():
		s.downgrade(g, config.MaxGroupSize)
	}
}

// downgrade replaces g with a classic group if it can.
//
// The journal goes on showing g until the classic group stores its first assignment. A record of its
// own would show a stable group, and after a failover nobody would get the partitions of the member
// that left.
func (s *shard) downgrade(g *consumerGroup, maxSize int) {
	value := g.state.ToClassic(s.owner.options.Consumers.Catalog, maxSize)
	if value == nil {
		return
	}
	if len(value.Members) == 0 && !s.owner.consumerProtocolOn() {
		value.Generation = 1 // Kafka never writes the tombstone of a group in generation 0
	}
	now := time.Now()
	core, effects := rebalance.Restore(s.rebalanceConfig(), now, value)
	classic := &group{id: g.id, state: core, journalled: true, leftovers: g.abandon(0)}
	delete(s.consumerGroups, g.id)
	s.groups[g.id] = classic
	s.logger.Info().Str("group", g.id).Msg("group changed to the classic protocol")
	s.applyEffects(classic, effects)
	s.applyEffects(classic, core.Converted(now))
}

// downgradeWhenSwitchedOff makes the groups classic that can be at once. The others follow as their members go.
func (c *Coordinator) downgradeWhenSwitchedOff(switched <-chan struct{}) {
	for {
		select {
		case <-c.shards.Context().Done():
			return
		case <-switched:
		}
		for _, s := range c.shards.All() {
			if s.lockIfLoaded() != 0 {
				continue
			}
			for _, g := range s.consumerGroups {
				s.downgradeIfDue(g)
			}
			s.mu.Unlock()
		}
	}
}

// joinConsumerGroup serves a JoinGroup for a group of the consumer protocol.
func (s *shard) joinConsumerGroup(g *consumerGroup, join incremental.Join) (*kmsg.JoinGroupResponse, replication) {
	if s.owner.options.Config.Migration == (Migration{}) && s.owner.consumerProtocolOn() && !g.state.Empty() {
		return rebalance.JoinError(join.Request.MemberID, kerr.InconsistentGroupProtocol.Code), nil
	}
	resp, seq := g.state.Join(s.owner.env(g.id), join)
	return resp, s.afterStep(g, seq)
}

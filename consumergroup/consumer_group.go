package consumergroup

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/consumergroup/internal/incremental"
	"github.com/klamm/klamm/consumergroup/internal/offsets"
	"github.com/klamm/klamm/consumergroup/internal/rebalance"
	"github.com/klamm/klamm/coordinator/feature"
)

// consumerGroup connects a group of the consumer protocol (KIP-848) to its timer, the journal and the
// waiting requests. The shard's lock protects it.
type consumerGroup struct {
	id    string
	state *incremental.Group
	timer *time.Timer
	// waiters holds at most one request for each connection, until the next Store ends.
	waiters []waiter
	// leftovers are as in group.
	leftovers []incremental.Key
}

// waiter is a reply that may not be sent before seq is replicated. done gets 0, or the error code to send in its place.
type waiter struct {
	seq  incremental.Seq
	done chan int16
}

// replication is the outcome that a reply waits for. A nil one has succeeded.
type replication <-chan int16

func (r replication) wait(ctx context.Context) int16 {
	if r == nil {
		return 0
	}
	select {
	case code := <-r:
		return code
	case <-ctx.Done():
		return kerr.CoordinatorNotAvailable.Code
	}
}

func (c *Coordinator) consumerProtocolOn() bool { return c.options.Features.On(feature.Group) }

func (c *Coordinator) env(group string) incremental.Env {
	return incremental.Env{Config: c.options.Consumers.Config(group), Now: time.Now(), Catalog: c.options.Consumers.Catalog()}
}

// afterStep performs the effects of a step of a group's state machine, and returns what the step's
// reply must wait for.
func (s *shard) afterStep(g *consumerGroup, seq incremental.Seq) replication {
	var done chan int16
	if seq > g.state.Replicated() {
		done = make(chan int16, 1)
		g.waiters = append(g.waiters, waiter{seq, done})
	}
	effects := g.state.Effects(time.Now())
	if effects.Store != nil {
		write := s.offsets.StoreConsumerGroup(g.id, effects.Store)
		s.owner.shards.Go(func() { s.awaitConsumerStore(g, write) })
	}
	for _, cause := range effects.Causes {
		event := s.logger.Info().Str("group", g.id).Str("reason", cause.Reason)
		if cause.MemberID != "" {
			event = event.Str("member", cause.MemberID).Str("host", cause.ClientHost)
		}
		event.Int32("epoch", cause.Epoch).Msg("group began a rebalance")
		s.rememberRebalance(g.id, Rebalance{Began: time.Now(), Seconds: -1, Generation: cause.Epoch, Reason: cause.Reason, Member: cause.MemberID, Host: cause.ClientHost})
	}
	if effects.MembersChanged {
		s.owner.registry.changed(g.id)
	}
	g.timer = resetTimer(g.timer, g.state.Deadline(), func() { s.stepConsumerGroup(g, g.state.Tick) })
	s.downgradeIfDue(g)
	return done
}

// stepConsumerGroup runs a step that no request caused, unless the group has been removed meanwhile.
func (s *shard) stepConsumerGroup(g *consumerGroup, step func(now time.Time)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.consumerGroups[g.id] == g {
		step(time.Now())
		s.afterStep(g, 0)
	}
}

func (s *shard) awaitConsumerStore(g *consumerGroup, write offsets.Writes) {
	err := write.Wait(s.ctx)
	code, outcome := storageCode(err), incremental.Replicated
	switch {
	case code == kerr.InvalidCommitOffsetSize.Code:
		code, outcome = kerr.CoordinatorNotAvailable.Code, incremental.TooLarge
	case code != 0:
		outcome = incremental.Failed
	}
	if err != nil && s.ctx.Err() == nil {
		s.owner.sampled.Warn().Err(err).Str("group", g.id).Msg("cannot journal a group's membership")
	}
	s.stepConsumerGroup(g, func(now time.Time) {
		rejected := g.state.Stored(now, outcome)
		g.waiters = slices.DeleteFunc(g.waiters, func(w waiter) bool {
			switch {
			case w.seq == rejected:
				w.done <- kerr.MessageTooLarge.Code
			case code != 0 || w.seq <= g.state.Replicated():
				w.done <- code
			default:
				return false
			}
			return true
		})
		if g.state.Founded() {
			s.offsets.DeleteMemberRecords(g.id, g.leftovers)
			g.leftovers = nil
		}
	})
}

// abandon answers every waiting request with code, and returns the member records that the journal may
// still hold. The group must not be used again.
func (g *consumerGroup) abandon(code int16) []incremental.Key {
	stopTimer(g.timer)
	for _, w := range g.waiters {
		w.done <- code
	}
	g.waiters = nil
	return append(g.leftovers, g.state.Keys()...)
}

// restoreMembership rebuilds a group of either protocol, and deletes the member records that are left
// from an earlier group with its id.
func (s *shard) restoreMembership(id string, stored *offsets.Membership) {
	var leftovers []incremental.Key
	maps.DeleteFunc(stored.Records, func(key incremental.Key, _ []byte) bool {
		left := stored.Header == nil || key.Incarnation != stored.Header.Incarnation
		if left {
			leftovers = append(leftovers, key)
		}
		return left
	})
	s.offsets.DeleteMemberRecords(id, leftovers)
	switch {
	case stored.Classic != nil:
		core, effects := rebalance.Restore(s.rebalanceConfig(), time.Now(), stored.Classic)
		s.groups[id] = &group{id: id, state: core, journalled: true}
		s.applyEffects(s.groups[id], effects)
	case stored.Header != nil:
		core, err := incremental.Restore(s.owner.env(id), *stored.Header, stored.Records)
		if err != nil {
			s.logger.Warn().Err(err).Str("group", id).Msg("leaving out members whose journal records cannot be read")
		}
		s.consumerGroups[id] = &consumerGroup{id: id, state: core}
		s.afterStep(s.consumerGroups[id], 0)
	}
}

// newIncarnation is random, since a clock can repeat itself.
func newIncarnation() uint64 { return rand.Uint64() }

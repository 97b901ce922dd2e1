package consumergroup

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/consumergroup/internal/incremental"
	"github.com/klamm/klamm/consumergroup/internal/offsets"
	"github.com/klamm/klamm/consumergroup/internal/rebalance"
)

// group connects a rebalance state machine to its timer, the journal and the waiting requests. The
// shard's lock protects it.
type group struct {
	id    string
	state *rebalance.Group
	timer *time.Timer
	// journalled is set if the journal held the group before this state machine did.
	journalled bool
	// leftovers are member records from when the group used the consumer protocol. They are deleted
	// once a newer record of the group is replicated.
	leftovers []incremental.Key
}

func stopTimer(timer *time.Timer) {
	if timer != nil {
		timer.Stop()
	}
}

// resetTimer has timer, which may be nil, call fire at the deadline. A zero deadline stops it.
func resetTimer(timer *time.Timer, deadline time.Time, fire func()) *time.Timer {
	switch {
	case deadline.IsZero():
		stopTimer(timer)
	case timer == nil:
		return time.AfterFunc(time.Until(deadline), fire)
	default:
		timer.Reset(time.Until(deadline))
	}
	return timer
}

func (s *shard) rebalanceConfig() rebalance.Config {
	config := s.owner.options.Config
	return rebalance.Config{InitialDelay: config.InitialRebalanceDelay, MaxSize: config.MaxGroupSize}
}

// applyEffects performs the effects of one step of a group's state machine, and resets its timer.
func (s *shard) applyEffects(g *group, effects rebalance.Effects) {
	s.reply(effects)
	for _, store := range effects.Stores {
		write := s.offsets.StoreGroup(g.id, store.Value)
		s.owner.shards.Go(func() { s.awaitStore(g, store.ID, write) })
	}
	for _, report := range effects.Finished {
		s.logRebalance(g, report)
		s.rememberRebalance(g.id, Rebalance{
			Began: time.Now().Add(-report.Took), Seconds: report.Took.Seconds(), Generation: report.Generation,
			Reason: report.Reason, ClientReason: report.ClientReason, Member: report.MemberID, Host: report.ClientHost,
		})
	}
	if effects.MembersChanged {
		s.owner.registry.changed(g.id)
	}

	g.timer = resetTimer(g.timer, g.state.Deadline(), func() { s.step(g, g.state.Tick) })
	if g.state.Idle() && g.state.Generation() == 0 && !g.journalled {
		delete(s.groups, g.id) // no member ever joined, so nothing was journalled
		delete(s.rebalances, g.id)
	}
}

// step runs a step caused by a timer or a finished write, unless the group has been removed meanwhile.
func (s *shard) step(g *group, step func(now time.Time) rebalance.Effects) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.groups[g.id] == g {
		s.applyEffects(g, step(time.Now()))
	}
}

func (s *shard) reply(effects rebalance.Effects) {
	for _, r := range effects.Joins {
		s.joins[r.Ticket] <- r.Response
		delete(s.joins, r.Ticket)
	}
	for _, r := range effects.Syncs {
		s.syncs[r.Ticket] <- r.Response
		delete(s.syncs, r.Ticket)
	}
}

func (s *shard) awaitStore(g *group, id uint64, write offsets.Writes) {
	err := write.Wait(s.ctx)
	if err != nil && s.ctx.Err() == nil {
		s.owner.sampled.Warn().Err(err).Str("group", g.id).Msg("cannot journal a group's membership")
	}
	code := storageCode(err)
	if code == kerr.InvalidCommitOffsetSize.Code {
		code = kerr.UnknownServerError.Code
	}
	s.step(g, func(now time.Time) rebalance.Effects {
		if code == 0 {
			s.offsets.DeleteMemberRecords(g.id, g.leftovers)
			g.leftovers = nil
		}
		return g.state.Stored(now, id, code)
	})
}

func (s *shard) logRebalance(g *group, r rebalance.Report) {
	event := s.logger.Info().Str("group", g.id).Str("reason", r.Reason)
	if r.MemberID != "" {
		event = event.Str("member", r.MemberID)
	}
	if r.ClientHost != "" {
		event = event.Str("host", r.ClientHost)
	}
	if r.ClientReason != "" {
		event = event.Str("client_reason", r.ClientReason)
	}
	event.Int32("generation", r.Generation).Int("members", r.Members).Str("took", rounded(r.Took)).Msg("group rebalanced")
}

// removeGroup removes a group that has no members, and returns the write of its tombstone.
func (s *shard) removeGroup(id string) offsets.Writes {
	delete(s.rebalances, id)
	var leftovers []incremental.Key
	switch {
	case s.groups[id] != nil:
		stopTimer(s.groups[id].timer)
		leftovers = s.groups[id].leftovers
	case s.consumerGroups[id] != nil:
		leftovers = s.consumerGroups[id].abandon(kerr.CoordinatorNotAvailable.Code)
	default:
		return nil
	}
	delete(s.groups, id)
	delete(s.consumerGroups, id)
	tombstone := s.offsets.StoreGroup(id, nil)
	s.offsets.DeleteMemberRecords(id, leftovers)
	return tombstone
}

// empty reports whether a group has no members here.
func (s *shard) empty(id string) bool {
	if g := s.consumerGroups[id]; g != nil {
		return g.state.Empty()
	}
	return s.groups[id] == nil || s.groups[id].state.State() == rebalance.Empty
}

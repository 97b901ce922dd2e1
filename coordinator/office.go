package coordinator

import (
	"context"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/internal/controller"
	"github.com/klamm/klamm/coordinator/internal/membership"
	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// office runs the controller while this broker holds the seat. Only incumbent may be called from outside the Member's loop.
type office struct {
	options MemberOptions
	logger  zerolog.Logger
	term    int64
	running atomic.Pointer[controller.Controller]
	unclean atomic.Int64
}

// incumbent is nil unless a term is under way.
func (o *office) incumbent() *controller.Controller {
	select {
	case <-o.ended():
		return nil
	default:
		return o.running.Load()
	}
}

// ended is closed if a term has stopped by itself.
func (o *office) ended() <-chan struct{} {
	if c := o.running.Load(); c != nil {
		return c.Done()
	}
	return nil
}

func (o *office) follow(ctx context.Context, s *session.Session, seat membership.Seat) {
	held := seat.HeldBy(o.options.Broker.ID, s)
	if held && seat.Term == o.term && o.incumbent() != nil {
		return
	}
	o.resign()
	if !held {
		return
	}
	config := plan.Config{
		ControllerID: seat.Broker, ControllerEpoch: seat.Epoch, Listener: o.options.InterBrokerListener,
		UncleanElection: o.options.UncleanElection, MinISR: o.options.MinISR, DeleteTopics: o.options.DeleteTopicEnable,
		ImbalancePercent: o.options.LeaderImbalancePercent,
	}
	if config.UncleanElection == nil {
		config.UncleanElection = func(string) bool { return false }
	}
	if o.options.AutoLeaderRebalance {
		config.RebalanceInterval = o.options.LeaderImbalanceCheckInterval
	}
	logger := o.logger.With().Int32("controller_epoch", seat.Epoch).Logger()
	logger.Info().Msg("elected controller")
	o.term = seat.Term
	o.running.Store(controller.Start(ctx, controller.Options{
		Session: s, EpochVersion: seat.EpochVersion, Plan: config, ControlPlane: o.options.ControlPlaneListener, Logger: logger, UncleanElections: &o.unclean,
		Dial: func(e znode.Endpoint) controller.Peer { return o.options.Dial(Endpoint(e)) }, TopicID: o.options.TopicID,
	}))
}

func (o *office) resign() {
	if c := o.running.Swap(nil); c != nil {
		c.Stop()
		o.logger.Info().Msg("no longer the controller")
	}
}

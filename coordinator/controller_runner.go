package coordinator

import (
	"context"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/controller"
	"github.com/klamm/klamm/coordinator/internal/membership"
	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// controllerRunner runs the controller while this broker is the elected one. Only active may be called from outside the Membership's loop.
type controllerRunner struct {
	options      MembershipOptions
	logger       zerolog.Logger
	electionZxid int64
	protocol     interbroker.Protocol
	running      atomic.Pointer[controller.Controller]
	terms        atomic.Int64
	unclean      atomic.Int64
}

// active is nil unless a term is under way.
func (r *controllerRunner) active() *controller.Controller {
	select {
	case <-r.ended():
		return nil
	default:
		return r.running.Load()
	}
}

// ended is closed if a term has stopped by itself.
func (r *controllerRunner) ended() <-chan struct{} {
	if c := r.running.Load(); c != nil {
		return c.Done()
	}
	return nil
}

// hasStopped reports whether the controller of that election has run here and is over. It must not start
// again: it would number its requests from 1 in the same epoch, and brokers would refuse them as outdated.
func (r *controllerRunner) hasStopped(election membership.Election) bool {
	return election.Zxid == r.electionZxid && r.active() == nil
}

// setProtocol ends a term that began under another protocol. The next controller then loads the cluster afresh.
func (r *controllerRunner) setProtocol(protocol interbroker.Protocol) {
	if protocol != r.protocol {
		r.protocol = protocol
		r.stop()
	}
}

// update starts or stops the controller, to match the outcome of an election.
func (r *controllerRunner) update(ctx context.Context, s *session.Session, election membership.Election) {
	won := election.WonBy(r.options.Broker.ID, s)
	if won && election.Zxid == r.electionZxid {
		return
	}
	r.stop()
	if !won {
		return
	}
	config := plan.Config{
		ControllerID: election.Broker, ControllerEpoch: election.Epoch, Listener: r.options.InterBrokerListener,
		UncleanElection: r.options.UncleanElection, MinISR: r.options.MinISR, DeleteTopics: r.options.DeleteTopicEnable,
		ImbalancePercent: r.options.LeaderImbalancePercent, Protocol: r.protocol,
		KeepsDeleted: r.options.KeepDeleted != nil, AllReadMissedDeletions: r.options.AllReadMissedDeletions,
	}
	if config.UncleanElection == nil {
		config.UncleanElection = func(string) bool { return false }
	}
	if r.options.AutoLeaderRebalance {
		config.RebalanceInterval = r.options.LeaderImbalanceCheckInterval
	}
	logger := r.logger.With().Int32("controller_epoch", election.Epoch).Logger()
	logger.Info().Msg("elected controller")
	r.electionZxid = election.Zxid
	r.terms.Add(1)
	r.running.Store(controller.Start(ctx, controller.Options{
		Session: s, EpochVersion: election.EpochVersion, ElectionZxid: election.Zxid, Plan: config, ControlPlane: r.options.ControlPlaneListener, Logger: logger, UncleanElections: &r.unclean,
		Dial: func(e znode.Endpoint) controller.Peer { return r.options.Dial(Endpoint(e)) }, TopicID: r.options.TopicID, KeepDeleted: r.options.KeepDeleted,
	}))
}

func (r *controllerRunner) stop() {
	if c := r.running.Swap(nil); c != nil {
		c.Stop()
		r.logger.Info().Msg("no longer the controller")
	}
}

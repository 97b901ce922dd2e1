//go:build sim

package coordinator

import (
	"time"

	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/znode"
)

// These names let the simulator drive the controller's planner. No release has them.
type (
	// SimPlanner decides what the controller does.
	SimPlanner = plan.Planner
	// SimConfig is fixed for a term.
	SimConfig = plan.Config
	// SimObservation is what a planner has read from ZooKeeper.
	SimObservation = plan.Observation
	// SimBroker is a registration.
	SimBroker = plan.Broker
	// SimLoss records that a broker may have lost writes.
	SimLoss = plan.Loss
	// SimTopic is a topic's znode.
	SimTopic = plan.Topic
	// SimAssignment is where a partition lives.
	SimAssignment = znode.Assignment
	// SimState is a partition's leadership.
	SimState = znode.State
	// SimRewind is the record of a rewind.
	SimRewind = plan.Rewind
	// SimEffects is what a step asks for.
	SimEffects = plan.Effects
	// SimMessage is for one broker.
	SimMessage = plan.Message
	// SimLogEnd answers a probe.
	SimLogEnd = plan.LogEnd
)

// NewSimPlanner returns a planner that knows nothing yet.
func NewSimPlanner(config SimConfig, now time.Time) *SimPlanner { return plan.New(config, now) }

// Package heal makes this broker's damaged replicas whole from the other replicas, and deals with followers
// that refuse to drop committed records.
//
// No record is given up unless it has been copied aside, or an operator says so. Whatever
// happens becomes an incident. A Healer is safe for concurrent use.
package heal

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/incident"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/broker/internal/tocontroller"
	"github.com/klamm/klamm/log"
)

// Options are a Healer's collaborators.
type Options struct {
	// Link also says how other brokers are reached.
	Link      tocontroller.Config
	Logs      *log.Manager
	Replicas  *replica.Manager
	Incidents *incident.Store
	Alarms    *Alarms
}

// Alarms wake a Healer. They exist before it does, since the logs are opened first.
type Alarms struct{ repair, handOver, refusal chan struct{} }

// NewAlarms returns alarms for one Healer.
func NewAlarms() *Alarms {
	return &Alarms{make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)}
}

// Damage says that a log has been found damaged. It never blocks.
func (a *Alarms) Damage() {
	ring(a.repair)
	ring(a.handOver)
}

// Refusal says that a follower has refused to truncate. It never blocks.
func (a *Alarms) Refusal() { ring(a.refusal) }

func ring(alarm chan struct{}) {
	select {
	case alarm <- struct{}{}:
	default:
	}
}

// Healer looks after the replicas of one broker.
type Healer struct {
	Options
	metadata *metadata.Cache
	logger   zerolog.Logger
	appeals  *tocontroller.Appeals

	mu sync.Mutex
	// failures holds the last attempt at each damaged segment.
	failures map[segmentID]failure
}

// New returns a Healer that does nothing until Run.
func New(options Options) *Healer {
	return &Healer{
		Options: options, metadata: options.Link.Metadata, logger: options.Link.Logger,
		appeals: tocontroller.NewAppeals(options.Link), failures: map[segmentID]failure{},
	}
}

// Run works until ctx ends. Each job has a goroutine, so that a long copy delays no other.
func (h *Healer) Run(ctx context.Context) {
	defer h.appeals.Close()
	var jobs sync.WaitGroup
	jobs.Go(func() { repeat(ctx, h.Alarms.repair, h.repairAll) })
	jobs.Go(func() { repeat(ctx, h.Alarms.handOver, h.handOverAll) })
	jobs.Go(func() { repeat(ctx, h.Alarms.refusal, h.settleRefusals) })
	jobs.Go(func() { repeat(ctx, nil, h.watchMissing) })
	jobs.Wait()
}

// idle is what a job returns when it has nothing to do until its alarm rings.
const idle time.Duration = -1

// repeat runs a job now, at each alarm, and after the pause that it returns.
func repeat(ctx context.Context, alarm <-chan struct{}, job func(context.Context) time.Duration) {
	for ctx.Err() == nil {
		var due <-chan time.Time
		if pause := job(ctx); pause != idle {
			due = time.After(pause)
		}
		select {
		case <-due:
		case <-alarm:
		case <-ctx.Done():
		}
	}
}

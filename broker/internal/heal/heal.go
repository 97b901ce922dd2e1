// Package heal repairs this broker's damaged log segments from other replicas, and resolves truncations
// that followers have refused (see partition.RefusedTruncation).
//
// No record is dropped unless it has been copied aside or an operator has asked for that. Every outcome
// is recorded as an incident. A Healer is safe for concurrent use.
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
	Wakeups   *Wakeups
}

// Wakeups start a Healer's jobs. They are separate from it because the logs, which signal them, are opened first.
type Wakeups struct{ repair, handOver, refusedTruncation chan struct{} }

// NewWakeups returns the wakeups for one Healer.
func NewWakeups() *Wakeups {
	return &Wakeups{make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)}
}

// Damage says that a log has been found damaged. It never blocks.
func (a *Wakeups) Damage() {
	wake(a.repair)
	wake(a.handOver)
}

// RefusedTruncation says that a follower has refused to truncate. It never blocks.
func (a *Wakeups) RefusedTruncation() { wake(a.refusedTruncation) }

func wake(wakeup chan struct{}) {
	select {
	case wakeup <- struct{}{}:
	default:
	}
}

// Healer looks after the replicas of one broker.
type Healer struct {
	Options
	metadata      *metadata.Cache
	logger        zerolog.Logger
	leaderChanges *tocontroller.LeaderChangeSender

	mu sync.Mutex
	// failures holds the last attempt at each damaged segment.
	failures map[segmentID]failure
}

// New returns a Healer that does nothing until Run.
func New(options Options) *Healer {
	return &Healer{
		Options: options, metadata: options.Link.Metadata, logger: options.Link.Logger,
		leaderChanges: tocontroller.NewLeaderChangeSender(options.Link), failures: map[segmentID]failure{},
	}
}

// Run works until ctx ends. Each job has a goroutine, so that a long copy delays no other.
func (h *Healer) Run(ctx context.Context) {
	defer h.leaderChanges.Close()
	var jobs sync.WaitGroup
	jobs.Go(func() { repeat(ctx, h.Wakeups.repair, h.repairAll) })
	jobs.Go(func() { repeat(ctx, h.Wakeups.handOver, h.handOverAll) })
	jobs.Go(func() { repeat(ctx, h.Wakeups.refusedTruncation, h.resolveRefusedTruncations) })
	jobs.Go(func() { repeat(ctx, nil, h.watchMissing) })
	jobs.Wait()
}

// idle is returned by a job that has nothing to do until it is woken.
const idle time.Duration = -1

// repeat runs a job now, at each wakeup, and after the pause that it returns.
func repeat(ctx context.Context, wakeup <-chan struct{}, job func(context.Context) time.Duration) {
	for ctx.Err() == nil {
		var due <-chan time.Time
		if pause := job(ctx); pause != idle {
			due = time.After(pause)
		}
		select {
		case <-due:
		case <-wakeup:
		case <-ctx.Done():
		}
	}
}

// Package undelete brings deleted topics back, and erases them when they are no longer wanted.
//
// The controller records a topic under /klamm/deleted as its deletion begins, each replica keeps its log,
// and each group coordinator notes its groups' offsets. To bring the topic back, the controller's broker
//
//  1. begins an attempt in ZooKeeper, under a new topic id,
//  2. has every broker restore its kept replicas, which checks them and puts them beyond erasure,
//  3. chooses each partition's leader among those, and has it abort the open transactions,
//  4. has every coordinator commit the noted offsets, so that no consumer finds the topic without them,
//  5. and creates the topic with those leaders. The controller then treats it as any other.
//
// What must stay true: a replica that may lack committed records leads only if the operator has accepted
// that. An attempt that does not finish leaves every replica kept. A replica is kept only while its record exists.
//
// A Service is safe for concurrent use. It runs one operator's order at a time.
package undelete

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/klamm/klamm/broker/internal/admin"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/replica"
	"github.com/klamm/klamm/broker/internal/tocontroller"
	"github.com/klamm/klamm/consumergroup"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/deleted"
	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/log"
)

const (
	// reviewInterval is how often records and replicas are looked at while there are any.
	reviewInterval = time.Minute
	retryInterval  = time.Second
)

var errUntrusted = errors.New("ZooKeeper may have gone back in time")

// Options are a Service's collaborators.
type Options struct {
	// Link says how to reach the other brokers.
	Link      tocontroller.Config
	ZooKeeper *coordinator.Client
	Member    *coordinator.Membership
	Logs      *log.Manager
	Replicas  *replica.Manager
	Groups    *consumergroup.Coordinator
	Configs   *liveconfig.Store
	Topics    *admin.Topics
	Logger    zerolog.Logger
}

// Service is one broker's part in undelete.
type Service struct {
	Options
	store *deleted.Store

	// ordering has a value while an order or a clean-up runs. It guards records, and is taken before replicasMu.
	ordering chan struct{}
	// records caches /klamm/deleted, on the controller.
	records map[deleted.ID]deleted.Topic

	// replicasMu is held while this broker's kept and restored replicas are compared with ZooKeeper, or restored.
	replicasMu sync.Mutex
	// attempts is /klamm/undeleted. The map is replaced, never changed.
	attempts atomic.Pointer[map[deleted.ID]deleted.Undeleted]
}

// Start returns a Service that has caught up on the deletions that its broker has missed.
func Start(ctx context.Context, options Options) (*Service, error) {
	s := &Service{Options: options, store: deleted.Open(options.ZooKeeper, options.Link.BrokerID), ordering: make(chan struct{}, 1)}
	s.attempts.Store(&map[deleted.ID]deleted.Undeleted{})
	// Without the attempts, retention could remove records that have just come back.
	_, err := s.review(ctx)
	if errors.Is(err, coordinator.ErrUnavailable) || ctx.Err() != nil {
		return nil, errors.Join(err, ctx.Err())
	}
	options.Replicas.SetDeletions(s)
	return s, nil // Run meets any other error again
}

// Run follows ZooKeeper until ctx ends.
func (s *Service) Run(ctx context.Context) {
	changed := make(chan struct{}, 1)
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { s.store.Watch(ctx, func() { sched.Signal(changed) }) })
	const woken = 0
	for pause, idle, failures := reviewInterval, false, 0; ; {
		event := sched.Wait(ctx, pause, changed)
		if event == sched.Canceled {
			return
		}
		if event != woken && idle && len(s.Logs.Kept()) == 0 {
			continue
		}
		lists, err := s.review(ctx)
		if err == nil {
			err = s.cleanUpIfController(ctx)
		}
		pause, idle = reviewInterval, err == nil && lists.Empty()
		if err == nil {
			failures = 0
			continue
		}
		pause, failures = min(retryInterval<<min(failures, 6), reviewInterval), failures+1
		if ctx.Err() == nil && !errors.Is(err, errUntrusted) && !errors.Is(err, coordinator.ErrUnavailable) {
			s.Logger.Warn().Err(err).Msg("cannot tidy up after deleted topics; trying again")
		}
	}
}

// CatchUp implements replica.Deletions.
func (s *Service) CatchUp(ctx context.Context) error {
	if _, err := s.review(ctx); !errors.Is(err, errUntrusted) {
		return err
	}
	return nil
}

// Deleting implements replica.Deletions.
func (s *Service) Deleting(ids map[string][16]byte) { s.Groups.NoteOffsets(ids) }

// Holds reports whether a topic has just come back, so that its records must not expire yet. Its consumers
// could not read them while it was deleted. It never blocks.
func (s *Service) Holds(topicID [16]byte) bool {
	a, found := (*s.attempts.Load())[topicID]
	return found && time.Now().UnixMilli() < a.HeldUntil && s.Configs.Overrides(a.Topic)["retention.ms"] == a.RetentionMs
}

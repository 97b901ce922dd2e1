// Package controller runs one term of the controller: a loop that feeds
// ZooKeeper's changes and brokers' requests to a plan.Planner, commits the
// writes it asks for, and only then sends its messages and replies.
//
// Every write is a multi led by a check of /controller_epoch (KAFKA-6082), so a deposed
// controller changes nothing. After a write that failed, or whose outcome is
// unknown, the plan is thrown away and read afresh. A Controller's methods are
// safe for concurrent use; all else belongs to the loop's goroutine.
package controller

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/plan"
	"github.com/klamm/klamm/coordinator/internal/session"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
	"github.com/klamm/klamm/coordinator/sched"
)

// maxWarnings is how many of one step's warnings are logged in full.
const maxWarnings = 20

var errControllerMoved = errors.New("another controller has been elected")

// Peer is a connection to one broker.
type Peer interface {
	Request(context.Context, kmsg.Request) (kmsg.Response, error)
	Close()
}

// Options describes a term that has been won.
type Options struct {
	Session *session.Session
	// EpochVersion is the version that the election gave /controller_epoch, and ElectionZxid its transaction.
	EpochVersion int32
	ElectionZxid int64
	Plan         plan.Config
	// ControlPlane names the listener to dial in preference to the plan's.
	ControlPlane string
	Dial         func(znode.Endpoint) Peer
	Logger       zerolog.Logger
	// TopicID, if not nil, returns the id under which this broker knows a topic, or zero.
	TopicID func(topic string, partitions int) [16]byte
	// KeepDeleted returns how long a topic with that config can be brought back. Plan.KeepsDeleted needs it.
	KeepDeleted func(config map[string]string) time.Duration
	// UncleanElections is raised by each one.
	UncleanElections *atomic.Int64
}

// Controller is one term.
type Controller struct {
	logger       zerolog.Logger
	store        store
	watcher      *session.Watcher
	channels     *channelManager
	deniedWrites deniedWrites
	events       *sched.Queue[event]
	ctx          context.Context
	stop         context.CancelFunc
	done         chan struct{}
	// maintenance is what was last observed and acted on.
	maintenance atomic.Pointer[plan.Maintenance]

	uncleanElections *atomic.Int64
	keepDeleted      func(config map[string]string) time.Duration
}

// event is a request or a broker's answer, waiting for its turn in the loop.
type event struct {
	process func(ctx context.Context, p *plan.Planner, now time.Time) (plan.Effects, error)
	// movesLeaders is set for a request that chooses leaders from the ISRs.
	movesLeaders bool
	// outcome is nil unless the event is a request.
	outcome *outcome
}

// outcome may be read once known is closed.
type outcome struct {
	done      chan struct{}
	committed bool
	origin    rewind.ZooKeeperPosition
	// delivered are closed as the event's messages reach their brokers.
	delivered []<-chan struct{}
}

// Start begins a term that lasts until Stop, the session's end or the next election.
func Start(ctx context.Context, options Options) *Controller {
	ctx, stop := options.Session.Bind(ctx)
	c := &Controller{logger: options.Logger, events: sched.NewQueue[event](1), ctx: ctx, stop: stop, done: make(chan struct{}), uncleanElections: options.UncleanElections}
	c.keepDeleted, c.watcher = options.KeepDeleted, options.Session.NewWatcher()
	c.store = store{session: options.Session, fence: session.Check(znode.ControllerEpochPath, options.EpochVersion), electionZxid: options.ElectionZxid, counter: newWriteCounter(), logger: c.logger}
	c.channels = &channelManager{dial: options.Dial, listener: options.Plan.Listener, controlPlane: options.ControlPlane, protocol: options.Plan.Protocol, events: c.events, logger: c.logger, channels: map[int32]*brokerChannel{}}
	sched.Of(ctx).Go(func() {
		defer close(c.done)
		defer c.channels.close(ctx)
		defer stop()
		c.run(ctx, options)
	})
	return c
}

// Done is closed when the term is over.
func (c *Controller) Done() <-chan struct{} { return c.done }

// TopicCreated has the controller read a new topic at once, even while it puts off listing the topics.
func (c *Controller) TopicCreated(name string) {
	c.watcher.MarkStale(session.Watch{Path: znode.TopicPath(name)})
}

// Stop ends the term and waits for its goroutines.
func (c *Controller) Stop() {
	c.stop()
	sched.Await(c.ctx, c.done)
}

func (c *Controller) run(ctx context.Context, options Options) {
	defer c.watcher.Close()
	backoff := session.Backoff{Limit: 2 * time.Second}
	options.Plan.WriteDenied = c.deniedWrites.has
	for planner := plan.New(options.Plan, sched.Now(ctx)); ; planner = planner.ResetForReload(sched.Now(ctx)) {
		began := sched.Now(ctx)
		err := c.loadAndServe(ctx, planner, newReader(c.store, c.watcher, options))
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errControllerMoved) {
			c.logger.Info().Msg("this controller has been replaced, and writes nothing more")
			return
		}
		if refused, ok := errors.AsType[*permanentWriteError](err); ok {
			if count, err := c.deniedWrites.add(ctx, c.store.session, refused); err == nil {
				c.logger.Error().Err(refused).Int("znodes", count).Msg("ZooKeeper refuses the controller's writes; these partitions and assignments cannot change until the error is fixed")
			}
		}
		c.logger.Warn().Err(err).Msg("the controller is reloading its state from ZooKeeper")
		if sched.Since(ctx, began) > backoff.Limit {
			backoff.Reset()
		}
		if !sched.Sleep(ctx, backoff.Next()) {
			return
		}
	}
}

// loadAndServe loads the cluster and then handles events until something fails.
func (c *Controller) loadAndServe(ctx context.Context, planner *plan.Planner, reader *reader) error {
	if err := c.store.prepare(ctx, reader.protocol); err != nil {
		return err
	}
	if err := c.processZooKeeperChanges(ctx, planner, reader, false); err != nil {
		return err
	}
	const watchFired, eventQueued = 0, 1
	var recheckDeniedAt time.Time
	if len(c.deniedWrites.causes) > 0 {
		recheckDeniedAt = sched.Now(ctx).Add(recheckDeniedInterval)
	}
	for {
		untilTick, untilRecheck := sched.Until(ctx, planner.NextTick()), sched.Until(ctx, recheckDeniedAt)
		var err error
		switch sched.Wait(ctx, min(untilTick, untilRecheck, reader.untilRelist(ctx)), reader.watcher.Changed(), c.events.Ready()) {
		case sched.Canceled:
			return ctx.Err()
		case watchFired:
			err = c.processZooKeeperChanges(ctx, planner, reader, false)
		case eventQueued:
			err = c.handle(ctx, planner, reader, c.events.Take())
		}
		// Timers are looked at after every event, so that a busy controller cannot starve them.
		if err == nil && reader.untilRelist(ctx) == 0 {
			err = c.processZooKeeperChanges(ctx, planner, reader, false)
		}
		if err == nil && sched.Until(ctx, planner.NextTick()) <= 0 {
			_, err = c.apply(ctx, planner, planner.Tick(sched.Now(ctx)), false)
		}
		if err == nil && sched.Until(ctx, recheckDeniedAt) <= 0 {
			recheckDeniedAt = sched.Now(ctx).Add(recheckDeniedInterval)
			err = c.deniedWrites.check(ctx, c.store.session)
		}
		if err != nil {
			return err
		}
	}
}

func (c *Controller) processZooKeeperChanges(ctx context.Context, planner *plan.Planner, reader *reader, movesLeaders bool) error {
	observation, deleteRequestOps, err := reader.read(ctx, planner, movesLeaders)
	if err != nil {
		return err
	}
	if _, err := c.apply(ctx, planner, planner.Observe(sched.Now(ctx), observation), false); err != nil {
		return err
	}
	if observation.Maintenance != nil {
		c.maintenance.Store(observation.Maintenance)
	}
	return c.store.write(ctx, deleteRequestOps)
}

func (c *Controller) handle(ctx context.Context, planner *plan.Planner, reader *reader, e event) (err error) {
	result, isRequest := cmp.Or(e.outcome, &outcome{}), e.outcome != nil
	if isRequest {
		defer close(result.done)
		// The sender may have seen a topic or a registration before this controller did.
		if err := c.store.session.Sync(ctx); err != nil {
			return err
		}
		reader.relistNow()
		if err := c.processZooKeeperChanges(ctx, planner, reader, e.movesLeaders); err != nil {
			return err
		}
	}
	effects, err := e.process(ctx, planner, sched.Now(ctx))
	if err != nil {
		return err
	}
	result.delivered, err = c.apply(ctx, planner, effects, isRequest)
	result.committed, result.origin = err == nil, planner.ZooKeeperPosition(c.store.counter.current())
	return err
}

// apply writes to ZooKeeper, then tells the brokers. With alwaysCheckEpoch it checks the epoch even if there
// is nothing to write, so that a replaced controller never answers a request.
func (c *Controller) apply(ctx context.Context, planner *plan.Planner, effects plan.Effects, alwaysCheckEpoch bool) ([]<-chan struct{}, error) {
	if err := c.store.recordDeletions(ctx, effects.Writes, c.keepDeleted); err != nil {
		return nil, err
	}
	groups, err := c.store.toZooKeeperOps(ctx, effects.Writes)
	if err != nil {
		return nil, err
	}
	if len(groups) == 0 && alwaysCheckEpoch {
		groups = [][]session.Op{nil} // an empty multi, which only checks the epoch
	}
	if err := c.store.write(ctx, groups); err != nil {
		return nil, err
	}
	c.report(effects)
	return c.channels.send(ctx, planner, effects.Messages, c.store.counter.current()), nil
}

func (c *Controller) report(effects plan.Effects) {
	c.uncleanElections.Add(int64(effects.UncleanElections))
	for _, warning := range effects.Warnings[:min(len(effects.Warnings), maxWarnings)] {
		c.logger.Warn().Msg(warning)
	}
	if more := len(effects.Warnings) - maxWarnings; more > 0 {
		c.logger.Warn().Msgf("%d more warnings like these are left out", more)
	}
	offline := 0
	for _, w := range effects.Writes.States {
		if w.State.Leader == znode.NoLeader {
			offline++
		}
		c.logger.Debug().Str("topic", w.Topic).Int32("partition", w.Partition).Int32("leader", w.State.Leader).
			Int32("leader_epoch", w.State.LeaderEpoch).Ints32("isr", w.State.ISR).Msg("partition state written")
	}
	if changed := len(effects.Writes.States); changed > 0 {
		c.logger.Info().Int("partitions", changed).Int("without_leader", offline).Msg("leaders or ISRs changed")
	}
	for _, name := range effects.Writes.DeletedTopics {
		c.logger.Info().Str("topic", name).Msg("topic deleted")
	}
}

package follower

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/coordinator/tagged"
)

const (
	// firstBackoff is short because most errors only mean that the leader heard from
	// the controller a moment after we did. It doubles up to replica.fetch.backoff.ms.
	firstBackoff = 5 * time.Millisecond
	// abandonAfter is how long a new partition waits for the long poll in flight.
	abandonAfter = 5 * time.Millisecond
)

// fetcher follows one leader, as Kafka's ReplicaFetcherThread does.
type fetcher struct {
	config *Config
	fetcherID
	logger zerolog.Logger
	stop   context.CancelFunc
	// assigned counts its partitions, under the manager's lock.
	assigned int

	sched sched.Scheduler
	conn  Connection
	wake  chan struct{}
	// unanswered counts the calls of Manager.Unanswered since the last round trip.
	unanswered atomic.Int32

	mu sync.Mutex
	// changes says for each partition whether to follow it from the next fetch on.
	changes map[*partition.Partition]bool
	// stopAbandoning is nil unless the timer runs that abandons the fetch in flight.
	stopAbandoning func() bool

	// The rest belongs to run.
	session    session
	outOfRange []*partitionState
}

func newFetcher(scheduler sched.Scheduler, config *Config, l fetcherID, stop context.CancelFunc) *fetcher {
	logger := config.Logger.With().Int32("leader", l.leader).Logger()
	return &fetcher{
		config: config, fetcherID: l, stop: stop, logger: logger, sched: scheduler,
		conn:    config.Connect(fmt.Sprintf("broker-%d-fetcher-%d", config.BrokerID, l.index)),
		wake:    make(chan struct{}, 1),
		changes: map[*partition.Partition]bool{},
		session: newSession(),
	}
}

func (f *fetcher) set(p *partition.Partition, follow bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changes[p] = follow
	if !follow {
		return
	}
	sched.Signal(f.wake)
	if f.stopAbandoning == nil {
		// Or the first acks=all write to the partition would wait out an idle poll.
		f.stopAbandoning = f.sched.AfterFunc(abandonAfter, f.conn.Abandon)
	}
}

func (f *fetcher) takeChanges() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopAbandoning != nil {
		f.stopAbandoning()
		f.stopAbandoning = nil
	}
	select {
	case <-f.wake:
	default:
	}
	for p, follow := range f.changes {
		f.session.remove(p)
		if follow {
			f.session.add(p)
		}
	}
	clear(f.changes)
}

func (f *fetcher) hasChanges() bool { return len(f.wake) > 0 }

func (f *fetcher) run(ctx context.Context) {
	defer f.conn.Close()
	var backoff time.Duration
	for ctx.Err() == nil {
		address, err := f.leaderAddress(ctx)
		if err != nil {
			return
		}
		f.takeChanges()
		if err = f.fetch(ctx, address); err == nil {
			backoff = 0
			continue
		}
		f.session.restart()
		if f.hasChanges() || ctx.Err() != nil {
			continue
		}
		if f.backOff(&backoff) {
			f.logger.Warn().Err(err).Msg("cannot fetch from the leader; retrying")
		}
		sched.Wait(ctx, backoff, f.wake)
	}
}

// backOff lengthens a delay, and reports the one step at which trouble has lasted long enough to log.
func (f *fetcher) backOff(delay *time.Duration) (lasting bool) {
	before, limit := *delay, max(f.config.Backoff, firstBackoff)
	*delay = min(max(2*before, firstBackoff), limit)
	return before < limit && *delay == limit
}

// leaderAddress waits until the leader is known to be live.
func (f *fetcher) leaderAddress(ctx context.Context) (string, error) {
	var endpoint metadata.Endpoint
	_, err := f.config.Metadata.Await(ctx, func(image *metadata.Image) (ok bool) {
		endpoint, ok = image.Endpoint(f.leader, f.config.Listener)
		return ok
	})
	return endpoint.Address(), err
}

// fetch makes one round trip, or waits if every partition is backing off.
func (f *fetcher) fetch(ctx context.Context, address string) error {
	now := f.sched.Now()
	wait := min(f.config.MaxWait, f.session.resume(now))
	if f.config.Throttle.Active() {
		wait = min(wait, f.suspendThrottled(now))
	}
	if f.session.idle() {
		f.unanswered.Store(0)
		sched.Wait(ctx, max(wait, time.Millisecond), f.wake)
		return nil
	}
	request := f.session.nextRequest(f.config.PartitionMaxBytes)
	request.ReplicaID = f.config.BrokerID
	request.ReplicaState.ID, request.ReplicaState.Epoch = f.config.BrokerID, f.config.BrokerEpoch()
	request.MinBytes, request.MaxBytes = f.config.MinBytes, f.config.MaxBytes
	request.MaxWaitMillis = int32((wait + time.Millisecond - 1) / time.Millisecond)

	var refusal error
	err := f.conn.Fetch(ctx, address, request, func(response *kmsg.FetchResponse) {
		if refusal = kerr.ErrorForCode(response.ErrorCode); refusal != nil {
			return
		}
		f.session.answered(response.SessionID)
		for _, t := range response.Topics {
			for i := range t.Partitions {
				if c := f.session.find(t, t.Partitions[i].Partition); c != nil {
					f.apply(c, &t.Partitions[i])
				}
			}
		}
	})
	for _, c := range f.outOfRange {
		f.scheduleNext(c, f.handleOutOfRange(ctx, address, c))
	}
	f.outOfRange = nil
	f.config.CaughtUp.Sync()
	if err == nil {
		f.unanswered.Store(0) // that may have waited for our own disk
	}
	return errors.Join(err, refusal)
}

func (f *fetcher) apply(c *partitionState, answer *kmsg.FetchResponseTopicPartition) {
	switch answer.ErrorCode {
	case 0:
	case kerr.OffsetOutOfRange.Code:
		f.outOfRange = append(f.outOfRange, c)
		return
	default:
		f.scheduleNext(c, kerr.ErrorForCode(answer.ErrorCode))
		return
	}
	replication := partition.LeaderResponse{Records: answer.RecordBatches, HighWatermark: answer.HighWatermark, StartOffset: answer.LogStartOffset}
	if answer.DivergingEpoch.Epoch >= 0 { // the leader says where to truncate (KIP-595)
		replication.Diverged = &partition.EpochEnd{Epoch: answer.DivergingEpoch.Epoch, EndOffset: answer.DivergingEpoch.EndOffset}
	}
	if start, found := tagged.EpochStart.Int64(&answer.UnknownTags); found {
		replication.EpochStart = new(start)
	}
	err := c.partition.Replicate(c.asked, replication)
	if end := c.partition.Log().EndOffset(); end < c.asked.Offset {
		f.logger.Warn().Stringer("partition", c.partition.ID()).Int64("from", c.asked.Offset).Int64("to", end).
			Msg("truncated records that the leader does not have")
	}
	if f.config.Throttle.Active() {
		f.recordThrottled(c, len(answer.RecordBatches), answer.HighWatermark)
	}
	f.scheduleNext(c, err)
}

// scheduleNext has the next fetch ask from the partition's new position, or ask later after an error.
func (f *fetcher) scheduleNext(c *partitionState, err error) {
	if err == nil {
		c.backoff = 0
		f.session.markChanged(c)
		return
	}
	if f.backOff(&c.backoff) && !c.partition.Closed() {
		f.logger.Warn().Err(err).Stringer("partition", c.partition.ID()).Msg("cannot replicate a partition; retrying")
	}
	f.session.suspend(c, f.sched.Now().Add(c.backoff))
}

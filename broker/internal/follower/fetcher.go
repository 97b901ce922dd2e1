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
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/coordinator/tagged"
)

const (
	// firstBackoff is short because most errors only mean that the leader heard from
	// the controller a moment after we did. It doubles up to replica.fetch.backoff.ms.
	firstBackoff = 5 * time.Millisecond
	// abandonAfter is how long a new partition waits for the long poll in flight.
	abandonAfter = 5 * time.Millisecond
)

// fetcher follows one leader.
type fetcher struct {
	config *Config
	lane
	logger zerolog.Logger
	stop   context.CancelFunc
	// assigned counts its partitions, under the manager's lock.
	assigned int

	route wire.Route
	wake  chan struct{}
	// unanswered counts the calls of Manager.Unanswered since the last round trip.
	unanswered atomic.Int32

	mu sync.Mutex
	// changes says for each partition whether to follow it from the next fetch on.
	changes    map[*partition.Partition]bool
	abandoning *time.Timer

	// The rest belongs to run.
	session    session
	outOfRange []*cursor
}

func newFetcher(config *Config, l lane, stop context.CancelFunc) *fetcher {
	logger := config.Logger.With().Int32("leader", l.leader).Logger()
	return &fetcher{
		config: config, lane: l, stop: stop, logger: logger,
		route:   wire.Route{ClientID: fmt.Sprintf("broker-%d-fetcher-%d", config.BrokerID, l.index), Timeout: config.SocketTimeout, Credentials: config.Credentials},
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
	select {
	case f.wake <- struct{}{}:
	default:
	}
	if f.abandoning == nil {
		// Or the first acks=all write to the partition would wait out an idle poll.
		f.abandoning = time.AfterFunc(abandonAfter, f.route.Abandon)
	}
}

func (f *fetcher) takeChanges() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.abandoning != nil {
		f.abandoning.Stop()
		f.abandoning = nil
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
	defer f.route.Close()
	var backoff time.Duration
	for ctx.Err() == nil {
		client, err := f.connection(ctx)
		if err != nil {
			return
		}
		f.takeChanges()
		if err = f.fetch(ctx, client); err == nil {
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
		f.pause(ctx, backoff)
	}
}

// backOff lengthens a delay, and reports the one step at which trouble has lasted long enough to log.
func (f *fetcher) backOff(delay *time.Duration) (lasting bool) {
	before, limit := *delay, max(f.config.Backoff, firstBackoff)
	*delay = min(max(2*before, firstBackoff), limit)
	return before < limit && *delay == limit
}

func (f *fetcher) pause(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-f.wake:
	case <-ctx.Done():
	}
}

// connection waits until the leader is known to be live, and follows a change of its address.
func (f *fetcher) connection(ctx context.Context) (*wire.Client, error) {
	var endpoint metadata.Endpoint
	_, err := f.config.Metadata.Await(ctx, func(image *metadata.Image) (ok bool) {
		endpoint, ok = image.Endpoint(f.leader, f.config.Listener)
		return ok
	})
	if err != nil {
		return nil, err
	}
	return f.route.To(endpoint.Address()), nil
}

// fetch makes one round trip, or waits if every partition is backing off.
func (f *fetcher) fetch(ctx context.Context, client *wire.Client) error {
	now := time.Now()
	wait := min(f.config.MaxWait, f.session.resume(now))
	if f.config.Throttle.Active() {
		wait = min(wait, f.holdBack(now))
	}
	if f.session.idle() {
		f.unanswered.Store(0)
		f.pause(ctx, max(wait, time.Millisecond))
		return nil
	}
	request := f.session.nextRequest(f.config.PartitionMaxBytes)
	request.ReplicaID = f.config.BrokerID
	request.ReplicaState.ID, request.ReplicaState.Epoch = f.config.BrokerID, f.config.BrokerEpoch()
	request.MinBytes, request.MaxBytes = f.config.MinBytes, f.config.MaxBytes
	request.MaxWaitMillis = int32((wait + time.Millisecond - 1) / time.Millisecond)

	var refusal error
	err := client.Fetch(ctx, request, func(response *kmsg.FetchResponse) {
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
		f.settle(c, f.realign(ctx, client, c))
	}
	f.outOfRange = nil
	f.config.CaughtUp.Sync()
	if err == nil {
		f.unanswered.Store(0) // that may have waited for our own disk
	}
	return errors.Join(err, refusal)
}

func (f *fetcher) apply(c *cursor, answer *kmsg.FetchResponseTopicPartition) {
	switch answer.ErrorCode {
	case 0:
	case kerr.OffsetOutOfRange.Code:
		f.outOfRange = append(f.outOfRange, c)
		return
	default:
		f.settle(c, kerr.ErrorForCode(answer.ErrorCode))
		return
	}
	replication := partition.LeaderResponse{Records: answer.RecordBatches, HighWatermark: answer.HighWatermark, StartOffset: answer.LogStartOffset}
	if answer.DivergingEpoch.Epoch >= 0 {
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
		f.charge(c, len(answer.RecordBatches), answer.HighWatermark)
	}
	f.settle(c, err)
}

// settle has the next fetch ask from the partition's new position, or ask later after an error.
func (f *fetcher) settle(c *cursor, err error) {
	if err == nil {
		c.backoff = 0
		f.session.moved(c)
		return
	}
	if f.backOff(&c.backoff) && !c.partition.Closed() {
		f.logger.Warn().Err(err).Stringer("partition", c.partition.ID()).Msg("cannot replicate a partition; retrying")
	}
	f.session.suspend(c, time.Now().Add(c.backoff))
}

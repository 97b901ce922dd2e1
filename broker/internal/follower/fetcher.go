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
	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/coordinator/tagged"
)

const (
	// firstBackoff is short because most errors only mean that the leader heard from
	// the controller a moment after we did. It doubles up to replica.fetch.backoff.ms.
	firstBackoff = 5 * time.Millisecond
	// cancelFetchDelay is how long a new partition waits for the long poll in flight.
	cancelFetchDelay = 5 * time.Millisecond
	// Cancelling that poll costs a new session, which lists every partition. So it takes one change for each
	// maxListedPerChange of them, or cancelPausePerPartition for each since the last time. Other changes wait
	// for the poll to end, as all do in Kafka.
	maxListedPerChange, cancelPausePerPartition = 20, 2 * time.Millisecond
	// maxParallelFlushes bounds the goroutines that one fetcher has waiting for the disk.
	maxParallelFlushes = 16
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
	// ticksWithoutResponse counts the calls of Manager.TickAndListSilent since the last round trip.
	ticksWithoutResponse atomic.Int32
	// flushing is set while it waits for its own disk, which is not the leader's silence.
	flushing atomic.Bool

	mu sync.Mutex
	// changes says for each partition whether to follow it from the next fetch on.
	changes map[*partition.Partition]bool
	// stopCancelTimer is nil unless the timer runs that abandons the fetch in flight.
	stopCancelTimer func() bool
	lastCancel      time.Time

	// The rest belongs to run.
	session    session
	outOfRange []*partitionState
}

func newFetcher(scheduler sched.Scheduler, config *Config, id fetcherID, stop context.CancelFunc) *fetcher {
	logger := config.Logger.With().Int32("leader", id.leader).Logger()
	return &fetcher{
		config: config, fetcherID: id, stop: stop, logger: logger, sched: scheduler,
		conn:    config.Connect(fmt.Sprintf("broker-%d-fetcher-%d", config.BrokerID, id.index)),
		wake:    make(chan struct{}, 1),
		changes: map[*partition.Partition]bool{},
		session: newSession(),
	}
}

func (f *fetcher) removePartition(p *partition.Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changes[p] = false
}

// addPartition is called under the manager's lock.
func (f *fetcher) addPartition(p *partition.Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changes[p] = true
	sched.Signal(f.wake)
	now := f.sched.Now()
	affordable := f.assigned <= maxListedPerChange*len(f.changes) || now.Sub(f.lastCancel) >= time.Duration(f.assigned)*cancelPausePerPartition
	if f.stopCancelTimer == nil && affordable {
		f.lastCancel = now
		// Cancel the fetch in flight, so that the new partition does not wait for replica.fetch.wait.max.ms.
		f.stopCancelTimer = f.sched.AfterFunc(cancelFetchDelay, f.conn.CancelInFlight)
	}
}

func (f *fetcher) takeChanges() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopCancelTimer != nil {
		f.stopCancelTimer()
		f.stopCancelTimer = nil
	}
	select {
	case <-f.wake:
	default:
	}
	for p := range f.changes {
		f.session.remove(p)
	}
	for p, follow := range f.changes {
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
		reachedMax := f.increaseBackoff(&backoff)
		if reachedMax {
			f.logger.Warn().Err(err).Msg("cannot fetch from the leader; retrying")
		}
		sched.Wait(ctx, backoff, f.wake)
	}
}

// increaseBackoff lengthens a delay, and reports the one step at which trouble has lasted long enough to log.
func (f *fetcher) increaseBackoff(delay *time.Duration) (reachedMax bool) {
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
	f.session.resumeDuePartitions(f.sched.Now())
	version, err := f.prepare(ctx, address)
	if err != nil {
		return err
	}
	f.flushChanged(ctx) // for partitions that are new, truncated or back from a delay
	now := f.sched.Now()
	wait := min(f.config.MaxWait, f.session.untilNextResume(now))
	if f.config.Throttle.Active() {
		wait = min(wait, f.delayThrottled(now))
	}
	if f.session.idle() {
		f.ticksWithoutResponse.Store(0)
		sched.Wait(ctx, max(wait, time.Millisecond), f.wake)
		return nil
	}
	request := f.session.nextRequest(version, f.config.PartitionMaxBytes)
	request.ReplicaID = f.config.BrokerID
	if request.Version >= replicaStateVersion {
		request.ReplicaState.ID, request.ReplicaState.Epoch = f.config.BrokerID, f.config.BrokerEpoch()
	} else {
		tagged.BrokerEpochs.SetInt64(&request.UnknownTags, f.config.BrokerEpoch())
	}
	request.MinBytes, request.MaxBytes = f.config.MinBytes, f.config.MaxBytes
	request.MaxWaitMillis = int32((wait + time.Millisecond - 1) / time.Millisecond)

	var requestErr error
	err = f.conn.Fetch(ctx, address, request, func(response *kmsg.FetchResponse) {
		if requestErr = kerr.ErrorForCode(response.ErrorCode); requestErr != nil {
			return
		}
		f.session.advanceEpoch(response.SessionID)
		for _, t := range response.Topics {
			for i := range t.Partitions {
				if state := f.session.find(t, t.Partitions[i].Partition); state != nil {
					f.processPartitionData(state, &t.Partitions[i])
				}
			}
		}
	})
	for _, state := range f.outOfRange {
		f.scheduleNext(state, f.handleOutOfRange(ctx, address, state))
	}
	f.outOfRange = nil
	f.flushChanged(ctx)
	f.config.ReachedEpochs.Sync()
	if err == nil {
		f.ticksWithoutResponse.Store(0) // only now, so that time spent on our own disk is not the leader's silence
	}
	return errors.Join(err, requestErr)
}

// flushChanged runs the flushes that flush.messages asks for, side by side. The next fetch tells the leader that
// this replica has the records, so a partition whose flush fails stays out of it.
func (f *fetcher) flushChanged(ctx context.Context) {
	var due []*partitionState
	for _, state := range f.session.changed {
		if !state.removed && !state.delayed && state.partition.Log().FlushDue() {
			due = append(due, state)
		}
	}
	if len(due) == 0 {
		return
	}
	f.flushing.Store(true)
	defer f.flushing.Store(false)
	failures := make([]error, len(due))
	_ = sched.Each(ctx, len(due), maxParallelFlushes, func(_ context.Context, i int) error {
		failures[i] = due[i].partition.Log().FlushIfDue()
		return nil // One failure must not stop the others.
	})
	for i, err := range failures {
		if err != nil {
			f.scheduleNext(due[i], err)
		}
	}
}

// prepare returns the newest Fetch version that may be used. For an old leader it first truncates the logs that diverge.
func (f *fetcher) prepare(ctx context.Context, address string) (version int16, err error) {
	if f.session.idle() {
		return 0, nil
	}
	if version, err = f.conn.FetchVersion(ctx, address); err != nil {
		return 0, err
	}
	if !f.config.Protocol().Has(interbroker.TopicIDs) {
		version = min(version, fetchByName)
	}
	if version < fetchByName {
		err = f.truncateByEpochs(ctx, address)
	}
	return version, err
}

func (f *fetcher) processPartitionData(state *partitionState, data *kmsg.FetchResponseTopicPartition) {
	switch data.ErrorCode {
	case 0:
	case kerr.OffsetOutOfRange.Code:
		f.outOfRange = append(f.outOfRange, state)
		return
	default:
		f.scheduleNext(state, kerr.ErrorForCode(data.ErrorCode))
		return
	}
	response := partition.LeaderResponse{Records: data.RecordBatches, HighWatermark: data.HighWatermark, LogStartOffset: data.LogStartOffset}
	if data.DivergingEpoch.Epoch >= 0 { // the leader says where to truncate (KIP-595)
		response.DivergingEpoch = &partition.EpochEnd{Epoch: data.DivergingEpoch.Epoch, EndOffset: data.DivergingEpoch.EndOffset}
	}
	if start, found := tagged.EpochStart.Int64(&data.UnknownTags); found {
		response.EpochStart = new(start)
	}
	err := f.apply(state.partition, state.sentPosition, response)
	if f.config.Throttle.Active() {
		f.recordThrottled(state, len(data.RecordBatches), data.HighWatermark)
	}
	f.scheduleNext(state, err)
}

func (f *fetcher) apply(p *partition.Partition, requested partition.FetchPosition, response partition.LeaderResponse) error {
	err := p.ApplyFetchResponse(requested, response)
	if end := p.Log().EndOffset(); end < requested.Offset {
		f.logger.Warn().Stringer("partition", p.ID()).Int64("from", requested.Offset).Int64("to", end).Msg("truncated records that the leader does not have")
	}
	return err
}

// scheduleNext has the next fetch ask from the partition's new position, or ask later after an error.
func (f *fetcher) scheduleNext(state *partitionState, err error) {
	if err == nil {
		state.backoff = 0
		f.session.markChanged(state)
		return
	}
	reachedMax := f.increaseBackoff(&state.backoff)
	if reachedMax && !state.partition.Closed() {
		f.logger.Warn().Err(err).Stringer("partition", state.partition.ID()).Msg("cannot replicate a partition; retrying")
	}
	f.session.delay(state, f.sched.Now().Add(state.backoff))
}

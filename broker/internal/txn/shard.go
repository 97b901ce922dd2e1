package txn

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/txnstate"
	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/log"
)

// loadBackoff paces the attempts to load a journal partition that cannot be read.
const loadBackoff = 5 * time.Second

// flushBackoff paces the looks at a record whose flush has failed.
const flushBackoff = 200 * time.Millisecond

// decision applies one request to the table. It returns the record to append, if any.
type decision func(*txnstate.Table, txnstate.Now) (*txnstate.Transaction, error)

// shard is one journal partition in one leader epoch, which is the coordinator epoch.
type shard struct {
	coordinator  *Coordinator
	index, epoch int32
	ctx          context.Context
	cancel       context.CancelFunc

	// mu is held through appends. All shards of one partition share it, so a load can wait for its predecessor's last append.
	mu    *sync.Mutex
	table *txnstate.Table // nil while loading, and after Resign
	// changed holds, for each id that someone waits on, a channel closed by its next record.
	changed map[string]chan struct{}
}

func newShard(c *Coordinator, previous *shard, index, epoch int32) *shard {
	s := &shard{coordinator: c, index: index, epoch: epoch, mu: new(sync.Mutex), changed: map[string]chan struct{}{}}
	if previous != nil {
		s.mu = previous.mu
	}
	s.ctx, s.cancel = context.WithCancel(c.shards.Context())
	return s
}

// Resign does not take the lock, which an append to a stalled disk may hold.
func (s *shard) Resign() { s.cancel() }

func (s *shard) with(use func(*txnstate.Table) error) error {
	if s.ctx.Err() != nil {
		return kerr.NotCoordinator
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.ctx.Err() != nil:
		return kerr.NotCoordinator
	case s.table == nil:
		return kerr.CoordinatorLoadInProgress
	}
	return use(s.table)
}

// Load loads the partition and serves it until this broker resigns. Then it drops the state.
func (s *shard) Load() {
	s.clear() // waits for an append of the previous shard, which the replay would otherwise miss
	s.load()
	<-s.ctx.Done()
	s.clear()
}

func (s *shard) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.table = nil
}

// load tries until it succeeds or the term ends.
func (s *shard) load() {
	table, err := s.replay()
	for ; err != nil; table, err = s.replay() {
		if s.ctx.Err() == nil && !errors.Is(err, kerr.NotLeaderForPartition) {
			s.coordinator.options.Logger.Error().Err(err).Int32("partition", s.index).Msg("cannot load transactions; retrying")
		}
		if !sched.Sleep(s.ctx, loadBackoff) {
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	s.table = table
	for _, txn := range table.All() {
		if txn.State.Prepared() {
			s.coordinator.shards.Go(func() { s.finish(&txn) })
		}
	}
}

// replay fails on a record it cannot read: guessing could undo a commit.
func (s *shard) replay() (*txnstate.Table, error) {
	journal, table, now := s.coordinator.options.Journal, txnstate.NewTable(), s.coordinator.now()
	last := int64(-1)
	err := journal.Scan(s.index, func(record log.Record) error {
		last = record.Offset
		txn, err := txnstate.Parse(record)
		switch {
		case record.Control || errors.Is(err, txnstate.ErrUnknownRecord):
		case err != nil:
			return fmt.Errorf("offset %d: %w", record.Offset, err)
		default:
			table.Restore(now, txn)
		}
		return s.ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	return table, journal.AwaitReplicated(s.ctx, s.index, s.epoch, last)
}

// request runs decide, and returns once its record, if there is one, is replicated. On
// CONCURRENT_TRANSACTIONS it waits for the id's next record and tries again, for up to maxWait.
func (s *shard) request(ctx context.Context, id string, maxWait time.Duration, decide decision) (*txnstate.Transaction, error) {
	for giveUp := time.Now().Add(maxWait); ; {
		var write *txnstate.Transaction
		var changed <-chan struct{}
		err := s.with(func(table *txnstate.Table) error {
			var err error
			write, err = decide(table, s.coordinator.now())
			if write != nil {
				if err := s.append(write); err != nil {
					return err
				}
			}
			if write != nil || errors.Is(err, kerr.ConcurrentTransactions) {
				changed = s.watch(id)
			}
			return err
		})
		if changed == nil {
			return nil, err
		}
		if err == nil {
			return write, s.await(ctx, changed, writeTimeout)
		}
		if left := time.Until(giveUp); left <= 0 || s.await(ctx, changed, left) != nil {
			return nil, err
		}
	}
}

func (s *shard) watch(id string) <-chan struct{} {
	if s.changed[id] == nil {
		s.changed[id] = make(chan struct{})
	}
	return s.changed[id]
}

func (s *shard) await(ctx context.Context, changed <-chan struct{}, timeout time.Duration) error {
	select {
	case <-changed:
		return nil
	case <-s.ctx.Done():
		return kerr.NotCoordinator
	case <-ctx.Done():
	case <-time.After(timeout):
	}
	return kerr.CoordinatorNotAvailable
}

// append journals a record under the lock. Once in the log it stays pending however
// long replication takes, since a later leader may act on it.
func (s *shard) append(write *txnstate.Transaction) error {
	offset, err := s.coordinator.options.Journal.Append(s.index, s.epoch, []log.Record{write.Record()})
	if err != nil {
		s.table.NotWritten(write)
		return appendError(err)
	}
	s.coordinator.shards.Go(func() {
		if s.awaitReplicated(offset) != nil {
			s.Resign() // leadership has gone
			return
		}
		if s.with(func(*txnstate.Table) error { s.written(write); return nil }) == nil && write.State.Prepared() {
			s.finish(write)
		}
	})
	return nil
}

// awaitReplicated outlasts a failed flush, which the leader tries again. A log dir that goes offline ends the shard.
func (s *shard) awaitReplicated(offset int64) error {
	for {
		err := s.coordinator.options.Journal.AwaitReplicated(s.ctx, s.index, s.epoch, offset)
		if !errors.Is(err, kerr.KafkaStorageError) || !sched.Sleep(s.ctx, flushBackoff) {
			return err
		}
	}
}

func appendError(err error) error {
	switch errcode.Kafka(err) {
	case kerr.NotLeaderForPartition, kerr.KafkaStorageError:
		return kerr.NotCoordinator
	case kerr.MessageTooLarge, kerr.RecordListTooLarge:
		return kerr.UnknownServerError
	}
	return kerr.CoordinatorNotAvailable
}

func (s *shard) written(write *txnstate.Transaction) {
	s.table.Written(s.coordinator.now(), write)
	if changed := s.changed[write.ID]; changed != nil {
		close(changed)
		delete(s.changed, write.ID)
	}
}

// finish sends a prepared transaction's markers and journals its completion, for as long as the shard lives.
func (s *shard) finish(prepared *txnstate.Transaction) {
	if !s.coordinator.markers.writeMarkers(s.ctx, prepared, s.epoch) {
		return
	}
	complete := func(table *txnstate.Table) error { return s.append(table.Complete(s.coordinator.now(), prepared.ID)) }
	for s.with(complete) != nil && sched.Sleep(s.ctx, retryBackoff) {
	}
}

// sweep journals what the table finds due, and returns what reached the log.
func (s *shard) sweep(due func(*txnstate.Table, txnstate.Now) []*txnstate.Transaction) (appended []*txnstate.Transaction) {
	_ = s.with(func(table *txnstate.Table) error {
		for _, write := range due(table, s.coordinator.now()) {
			if s.append(write) == nil {
				appended = append(appended, write)
			}
		}
		return nil
	})
	return appended
}

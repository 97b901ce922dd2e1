// Package txn is the transaction coordinator (KIP-98). It stores txnstate's tables in
// __transaction_state, which the code calls the journal, sends markers, and asks other coordinators
// whether a write belongs to a transaction.
//
// A partition of that topic is served only once everything in it is replicated, so no marker depends on
// a record that a later leader could lack. A Coordinator is safe for concurrent use.
package txn

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/txnstate"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/log"
	"github.com/klamm/klamm/log/journal"
)

const (
	// writeTimeout is how long a request waits for its record before the client is told to retry.
	writeTimeout = 5 * time.Second
	// busyWait is how long a request waits for the previous transaction's markers.
	// Kafka refuses at once, which costs every transaction the client's backoff.
	busyWait = time.Second
	// leaderBusyWait is the part of that which a leader's request waits here. The leader then asks again,
	// so that a transaction that is stuck does not keep a connection from the others.
	leaderBusyWait = 50 * time.Millisecond
	// retryBackoff is the pause between attempts at work that must eventually succeed.
	retryBackoff = 50 * time.Millisecond
	// maxIDBytes is the longest id that a journal key can hold.
	maxIDBytes = 1<<15 - 1
)

// Options are a Coordinator's settings and collaborators.
type Options struct {
	BrokerID int32
	Journal  journal.Log
	Metadata *metadata.Cache
	// Features may be nil, which has every feature off.
	Features *feature.Gate
	// MayLackTopics, if not nil, reports whether a topic that is missing from Metadata may come back, as after a rewind of ZooKeeper.
	MayLackTopics func() bool
	// Listener is the inter-broker listener's name.
	Listener       string
	Credentials    wire.Credentials
	NextProducerID func(context.Context) (int64, error)
	// MaxTimeout is transaction.max.timeout.ms, and IDExpiration transactional.id.expiration.ms.
	MaxTimeout, IDExpiration time.Duration
	Logger                   zerolog.Logger
}

// Coordinator serves the transactional ids of the journal partitions that this broker leads.
//
// A commit has three steps. End appends PrepareCommit, and returns once that is replicated; the outcome
// is then final. The shard writes a marker to every partition of the transaction, through its leader.
// Then it appends CompleteCommit. A new coordinator that loads a prepared transaction resumes at the
// second step. An abort works the same way.
//
// Producers of version 1 use Add and End. Those of version 2 (KIP-890 part 2) use EndV2, and the leaders
// that they write to use AddImplicitly.
type Coordinator struct {
	options Options
	began   time.Time
	markers *markerSender
	peers   *peers
	shards  *journal.Shards[*shard]
}

// New returns a coordinator that leads nothing yet.
func New(options Options) *Coordinator {
	c := &Coordinator{options: options, began: time.Now(), shards: journal.NewShards[*shard](), peers: newPeers(options, "txn-verifier")}
	c.markers = newMarkerSender(c.shards.Context(), options, c.shards.Go)
	return c
}

// Close stops all work. No call may follow.
func (c *Coordinator) Close() {
	c.shards.Close()
	c.peers.close()
	c.markers.peers.close()
}

func (c *Coordinator) now() txnstate.Now {
	return txnstate.Now{Wall: time.Now().UnixMilli(), Steady: time.Since(c.began).Milliseconds()}
}

// Elected starts to load a journal partition, anew for each leader epoch.
func (c *Coordinator) Elected(id log.TopicPartition, leaderEpoch, _ int32) {
	if id.Topic == metadata.TransactionsTopic {
		c.shards.Replace(id.Partition, func(previous *shard) *shard { return newShard(c, previous, id.Partition, leaderEpoch) })
	}
}

// Resigned stops serving a journal partition.
func (c *Coordinator) Resigned(id log.TopicPartition) {
	if id.Topic == metadata.TransactionsTopic {
		c.shards.Resign(id.Partition)
	}
}

// Deleted does nothing: a marker for a deleted partition is dropped when it is due.
func (c *Coordinator) Deleted([]log.TopicPartition) {}

// partitionFor returns the journal partition of an id, or false before the journal exists.
func (c *Coordinator) partitionFor(id string) (int32, bool) {
	count := c.options.Metadata.PartitionCount(metadata.TransactionsTopic)
	if count == 0 {
		return 0, false
	}
	return journal.PartitionFor(id, count), true
}

func (c *Coordinator) shardFor(id string) (*shard, error) {
	if id == "" || len(id) > maxIDBytes {
		return nil, kerr.InvalidRequest
	}
	index, ok := c.partitionFor(id)
	s := c.shards.Get(index)
	if !ok || s == nil {
		return nil, kerr.NotCoordinator
	}
	return s, nil
}

func (c *Coordinator) request(ctx context.Context, id string, maxWait time.Duration, decide decision) (*txnstate.Transaction, error) {
	s, err := c.shardFor(id)
	if err != nil {
		return nil, err
	}
	return s.request(ctx, id, maxWait, decide)
}

// Init serves InitProducerId: it gives a transactional id a new producer epoch, which fences the previous one.
func (c *Coordinator) Init(ctx context.Context, id string, timeoutMillis int32, current txnstate.Producer) (txnstate.Producer, error) {
	if id != "" && (timeoutMillis <= 0 || int64(timeoutMillis) > c.options.MaxTimeout.Milliseconds()) {
		return txnstate.NoProducer, kerr.InvalidTransactionTimeout
	}
	request := txnstate.Init{ID: id, TimeoutMillis: timeoutMillis, Current: current, FreshID: -1}
	decide := func(table *txnstate.Table, now txnstate.Now) (*txnstate.Transaction, error) {
		return table.Init(now, request)
	}
	written, err := c.requestWithFreshID(ctx, id, &request.FreshID, decide)
	if err != nil {
		return txnstate.NoProducer, err
	}
	return written.Producer, nil
}

// requestWithFreshID is request. If decide needs an unused producer id, it stores one and runs decide again.
func (c *Coordinator) requestWithFreshID(ctx context.Context, id string, freshID *int64, decide decision) (*txnstate.Transaction, error) {
	written, err := c.request(ctx, id, busyWait, decide)
	if !errors.Is(err, txnstate.ErrNeedProducerID) {
		return written, err
	}
	if *freshID, err = c.options.NextProducerID(ctx); err != nil {
		return nil, err
	}
	return c.request(ctx, id, busyWait, decide)
}

// Caller is a producer that holds a transactional id.
type Caller struct {
	ID       string
	Producer txnstate.Producer
	// Connection is the number of the connection that the request arrived on.
	Connection uint64
}

// ErrSuperseded rejects an EndTxn from a connection that its producer has since replaced. Such a late
// request could end the producer's next transaction.
var ErrSuperseded = errors.New("an EndTxn came on a connection that its producer has replaced")

// Add adds partitions to a producer's transaction.
func (c *Coordinator) Add(ctx context.Context, caller Caller, partitions []log.TopicPartition) error {
	_, err := c.request(ctx, caller.ID, busyWait, func(table *txnstate.Table, now txnstate.Now) (*txnstate.Transaction, error) {
		table.NoteConnection(caller.ID, caller.Producer, caller.Connection)
		return table.Add(now, caller.ID, caller.Producer, partitions)
	})
	return err
}

// End commits or aborts, and returns once the decision is replicated. Markers follow. Unlike other
// requests it does not wait while the id is busy, or a duplicate could end the next transaction.
func (c *Coordinator) End(ctx context.Context, caller Caller, commit bool) error {
	_, err := c.request(ctx, caller.ID, 0, func(table *txnstate.Table, now txnstate.Now) (*txnstate.Transaction, error) {
		if table.NoteConnection(caller.ID, caller.Producer, caller.Connection) {
			return nil, ErrSuperseded
		}
		return table.End(now, caller.ID, caller.Producer, commit)
	})
	return err
}

// EndV2 is End for a producer of version 2, and returns the producer of its next transaction. It may wait
// while the id is busy, since the epoch tells a duplicate from the end of the next transaction.
func (c *Coordinator) EndV2(ctx context.Context, caller Caller, commit bool) (next txnstate.Producer, err error) {
	request := txnstate.EndV2{ID: caller.ID, Producer: caller.Producer, Commit: commit, FreshID: -1}
	_, err = c.requestWithFreshID(ctx, caller.ID, &request.FreshID, func(table *txnstate.Table, now txnstate.Now) (write *txnstate.Transaction, err error) {
		request.AbortOnly = c.Mixed()
		write, next, err = table.EndV2(now, request)
		return write, err
	})
	if err != nil {
		return txnstate.NoProducer, err
	}
	return next, nil
}

// AddImplicitlyLocal is AddImplicitly for an id that this broker coordinates.
func (c *Coordinator) AddImplicitlyLocal(ctx context.Context, w Write) error {
	_, err := c.request(ctx, w.ID, leaderBusyWait, func(table *txnstate.Table, now txnstate.Now) (*txnstate.Transaction, error) {
		return table.AddImplicitly(now, w.ID, w.Producer, w.Partitions)
	})
	return err
}

// VerifyLocal is Verify for an id that this broker coordinates.
func (c *Coordinator) VerifyLocal(ctx context.Context, id string, producer txnstate.Producer, partition log.TopicPartition) error {
	_, err := c.request(ctx, id, 0, func(table *txnstate.Table, now txnstate.Now) (*txnstate.Transaction, error) {
		if !c.options.Features.On(feature.Transaction) && !c.Mixed() {
			return table.Adopt(now, id, producer, partition)
		}
		return nil, table.Verify(id, producer, partition)
	})
	return err
}

// Describe returns the state of one id.
func (c *Coordinator) Describe(id string) (txn txnstate.Transaction, err error) {
	s, err := c.shardFor(id)
	if err != nil {
		return txn, err
	}
	err = s.with(func(table *txnstate.Table) error {
		var found bool
		txn, found = table.Get(id)
		if !found {
			return kerr.TransactionalIDNotFound
		}
		return nil
	})
	return txn, err
}

// List returns the state of every id that this broker coordinates.
func (c *Coordinator) List() (all []txnstate.Transaction, err error) {
	for _, s := range c.shards.All() {
		err := s.with(func(table *txnstate.Table) error {
			all = append(all, table.All()...)
			return nil
		})
		if errors.Is(err, kerr.CoordinatorLoadInProgress) {
			return nil, err
		}
	}
	return all, nil
}

// AbortTimedOut aborts the transactions that have outlived their timeout. It is called now and then.
func (c *Coordinator) AbortTimedOut() {
	for _, s := range c.shards.All() {
		for _, txn := range s.sweep((*txnstate.Table).TimedOut) {
			c.options.Logger.Warn().Str("transactional_id", txn.ID).Int32("timeout_ms", txn.TimeoutMillis).Msg("aborting a transaction that timed out")
		}
	}
}

// ExpireIDs forgets the ids that have long been unused. It is called now and then.
func (c *Coordinator) ExpireIDs() {
	for _, s := range c.shards.All() {
		s.sweep(func(table *txnstate.Table, now txnstate.Now) []*txnstate.Transaction {
			return table.Expired(now, c.options.IDExpiration.Milliseconds())
		})
	}
}

// Package consumergroup is the group coordinator: Kafka's classic group
// protocol, with committed offsets kept in ZooKeeper.
//
// A broker coordinates the groups of the __consumer_offsets partitions it leads.
// A commit is acknowledged only once that journal and the znode
// /consumers/<group>/offsets/<topic>/<partition> both hold it, and OffsetFetch
// answers from the znode. While ZooKeeper is away both rest on the journal
// alone. Heartbeats never wait for either store.
//
// A Coordinator is safe for concurrent use. Its request methods serve every
// version that Kafka 3.9 does, block until they have the reply or their context
// ends, and may keep the request's bytes.
package consumergroup

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"
	"unicode/utf16"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/consumers"
	"github.com/klamm/klamm/log"
)

// JournalTopic holds every commit and every group's membership, in Kafka's format.
const JournalTopic = "__consumer_offsets"

// maxConcurrentLoads bounds the journal partitions being replayed at once.
const maxConcurrentLoads = 4

// Config holds the broker's group settings.
type Config struct {
	MinSessionTimeout, MaxSessionTimeout time.Duration
	InitialRebalanceDelay                time.Duration
	OffsetsRetention                     time.Duration
	RetentionCheckInterval               time.Duration
	CommitTimeout                        time.Duration
	MaxGroupSize, MaxMetadataBytes       int
}

// Journal is JournalTopic on this broker. Its errors are *kerr.Error.
type Journal interface {
	// Append writes one batch to the local log. It keeps none of the records' memory.
	Append(partition, leaderEpoch int32, records []log.Record) (lastOffset int64, err error)
	// AwaitReplicated waits as acks=all does. After a failure it is called again
	// for the same offset, perhaps in a later epoch of the same leader.
	AwaitReplicated(ctx context.Context, partition, leaderEpoch int32, lastOffset int64) error
	// Scan visits every record from the log's start to its end.
	Scan(partition int32, visit func(log.Record) error) error
}

// Topics tells which partitions exist.
type Topics interface {
	// PartitionCount is 0 for an unknown topic. It never blocks.
	PartitionCount(topic string) int32
}

// Options is what a Coordinator needs.
type Options struct {
	Config    Config
	BrokerID  int32
	Journal   Journal
	Topics    Topics
	ZooKeeper *coordinator.Client
	Logger    zerolog.Logger
}

// Client is who sent a request. Host is spelled as Kafka shows it: "/127.0.0.1".
type Client struct{ ID, Host string }

// Coordinator serves the groups that this broker coordinates.
type Coordinator struct {
	options  Options
	znodes   *consumers.Tree
	registry *registry
	// repeated logs the failures that come again with every retry of a client.
	repeated zerolog.Logger
	loads    chan struct{}
	life     context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup

	mu sync.RWMutex
	// shards keeps a partition's last shard after its term too, so that the
	// next can wait for it to clear up.
	shards map[int32]*shard
}

// New returns a Coordinator that leads no partition yet.
func New(options Options) *Coordinator {
	c := &Coordinator{
		options: options, znodes: options.ZooKeeper.OpenConsumers(),
		repeated: options.Logger.Sample(&zerolog.BurstSampler{Burst: 20, Period: 10 * time.Second}),
		loads:    make(chan struct{}, maxConcurrentLoads), shards: map[int32]*shard{},
	}
	c.registry = newRegistry(c)
	c.life, c.stop = context.WithCancel(context.Background())
	c.workers.Go(c.expireRegularly)
	c.workers.Go(func() { c.znodes.OnOutage(c.life, c.outage) })
	return c
}

// PartitionFor returns the partition of an internal topic that a group id or a
// transactional id belongs to: Java's String.hashCode, made positive.
func PartitionFor(id string, partitions int32) int32 {
	var hash int32
	var units [2]uint16
	for _, r := range id {
		for _, unit := range utf16.AppendRune(units[:0], r) {
			hash = 31*hash + int32(unit)
		}
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % partitions
}

// Elect reports that this broker leads a journal partition. Its groups load in
// the background. Elect never blocks.
func (c *Coordinator) Elect(partition, leaderEpoch, partitionEpoch int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return
	}
	if previous := c.shards[partition]; previous == nil || !previous.renew(leaderEpoch, partitionEpoch) {
		c.replace(newShard(c, consumers.Leadership{
			Topic: JournalTopic, Partition: partition, Broker: c.options.BrokerID,
			LeaderEpoch: leaderEpoch, PartitionEpoch: partitionEpoch,
		}))
	}
}

// replace loads a shard in place of its partition's last. The caller holds c.mu.
func (c *Coordinator) replace(s *shard) {
	previous := c.shards[s.term.Partition]
	if previous != nil {
		previous.resign()
	}
	c.shards[s.term.Partition] = s
	c.workers.Go(func() { s.load(previous) })
}

// reload replays a shard's journal in the same term, to bring back the offsets that ZooKeeper has forgotten.
func (c *Coordinator) reload(old *shard) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old.life.Err() != nil {
		return
	}
	old.logger.Warn().Msg("ZooKeeper has forgotten offsets that it had stored; writing them again from the journal")
	s := newShard(c, old.term)
	s.rewound = true
	c.replace(s)
}

func (c *Coordinator) outage() {
	shards := c.allShards()
	if len(shards) > 0 {
		c.options.Logger.Warn().Msg("ZooKeeper does not answer; offsets rest on " + JournalTopic + " alone, and their znodes follow when it is back")
	}
	for _, s := range shards {
		s.outage()
	}
}

// Resign reports that this broker no longer leads a journal partition. Requests
// that wait on it are answered NOT_COORDINATOR. Resign never blocks.
func (c *Coordinator) Resign(partition int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.shards[partition]; s != nil {
		s.resign()
	}
}

// PartitionsDeleted removes every group's offsets for these partitions. It never blocks.
func (c *Coordinator) PartitionsDeleted(partitions []log.TopicPartition) {
	deleted := make(map[log.TopicPartition]bool, len(partitions))
	for _, tp := range partitions {
		deleted[tp] = true
	}
	for _, s := range c.allShards() {
		s.partitionsDeleted(deleted)
	}
}

// Close resigns every partition and waits for the coordinator's goroutines. The
// members' entries in ZooKeeper go when its client is closed.
func (c *Coordinator) Close() {
	c.registry.close()
	c.mu.Lock()
	c.stop()
	for _, s := range c.shards {
		s.resign()
	}
	c.mu.Unlock()
	c.workers.Wait()
}

func (c *Coordinator) shard(partition int32) *shard {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.shards[partition]
}

func (c *Coordinator) allShards() []*shard {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.shards))
}

// journalPartition is -1 until the broker has heard of the journal topic.
func (c *Coordinator) journalPartition(group string) int32 {
	count := c.options.Topics.PartitionCount(JournalTopic)
	if count <= 0 {
		return -1
	}
	return PartitionFor(group, count)
}

// lock returns a group's shard, locked and serving, or the code that says why not.
func (c *Coordinator) lock(group string) (*shard, int16) {
	if len(group) > math.MaxInt16 { // the journal could not hold it
		return nil, kerr.InvalidGroupID.Code
	}
	return c.lockPartition(c.journalPartition(group))
}

// lockNamed is lock for the requests that do not take the empty group id.
func (c *Coordinator) lockNamed(group string) (*shard, int16) {
	if group == "" {
		return nil, kerr.InvalidGroupID.Code
	}
	return c.lock(group)
}

func (c *Coordinator) lockPartition(partition int32) (*shard, int16) {
	s := c.shard(partition)
	if s == nil {
		return nil, kerr.NotCoordinator.Code
	}
	if code := s.lock(); code != 0 {
		return nil, code
	}
	return s, 0
}

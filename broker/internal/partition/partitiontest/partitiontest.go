// Package partitiontest builds replicas on real logs for the tests of the packages
// that use them. A Broker's clock and replicas may be used from any goroutine.
package partitiontest

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/reachedepoch"
	"github.com/klamm/klamm/log"
)

// MaxLag is every Broker's replica.lag.time.max.ms.
const MaxLag = 30 * time.Second

// Topic is the one topic.
const Topic = "t"

// TopicID is the id of Topic.
var TopicID = [16]byte{1}

// Broker is a log dir with its replicas and a clock that moves only when told.
type Broker struct {
	t        testing.TB
	host     partition.BrokerContext
	logs     *log.Manager
	now      atomic.Int64
	replicas sync.Map
}

// NewBroker returns a broker that believes every other to be alive.
func NewBroker(t testing.TB, id int32) *Broker {
	logs, err := log.Open(log.Options{
		Dirs: []string{t.TempDir()}, ClusterID: "cluster", BrokerID: id, Logger: zerolog.Nop(),
		ConfigFor: func(string) *log.Config { return new(log.DefaultConfig()) },
	})
	Must(t, err)
	t.Cleanup(func() { Must(t, logs.Close()) })
	b := &Broker{t: t, logs: logs}
	b.host = partition.BrokerContext{
		BrokerID: id, MaxLag: MaxLag,
		Now:                 func() time.Duration { return time.Duration(b.now.Load()) },
		Alive:               func(int32) bool { return true },
		OnProposal:          func(*partition.Partition) {},
		OnRefusedTruncation: func(*partition.Partition) {},
		OnFlushDue:          func(p *partition.Partition) { go p.RunFlushes() },
		AfterFunc:           func(d time.Duration, do func()) func() bool { return time.AfterFunc(d, do).Stop },
		ReachedEpochs:       reachedepoch.Open(logs, zerolog.Nop()),
	}
	return b
}

// Advance moves the clock.
func (b *Broker) Advance(d time.Duration) { b.now.Add(int64(d)) }

// Replica creates a partition of Topic without a role.
func (b *Broker) Replica(index int32) *partition.Partition {
	id := log.TopicPartition{Topic: Topic, Partition: index}
	l, err := b.logs.GetOrCreate(id, TopicID)
	Must(b.t, err)
	p := partition.New(&b.host, l, 1)
	b.replicas.Store(id, p)
	return p
}

// Get finds a replica.
func (b *Broker) Get(id log.TopicPartition) (*partition.Partition, error) {
	if p, ok := b.replicas.Load(id); ok {
		return p.(*partition.Partition), nil
	}
	return nil, kerr.UnknownTopicOrPartition
}

// Elect tells replicas of a new leader among brokers 1 to 3.
func Elect(t testing.TB, leader, epoch int32, isr []int32, replicas ...*partition.Partition) {
	t.Helper()
	for _, p := range replicas {
		Must(t, p.BecomeLeaderOrFollower(partition.State{Leader: leader, LeaderEpoch: epoch, PartitionEpoch: epoch, Replicas: []int32{1, 2, 3}, ISR: isr}))
	}
}

// Write is an acks=all write of one record.
func Write(value string) partition.AppendRequest {
	batch := log.EncodeBatch([]log.Record{{Timestamp: time.Now().UnixMilli(), Value: []byte(value)}})
	return partition.AppendRequest{Records: batch, Version: 11, LeaderSinceEpoch: partition.NoEpoch, AllAcks: true}
}

// Append writes each value as a batch, and returns the last write.
func Append(t testing.TB, p *partition.Partition, values ...string) (last partition.AppendResult) {
	t.Helper()
	for _, value := range values {
		written, err := p.Append(Write(value))
		Must(t, err)
		last = written
	}
	return last
}

// Values returns everything in a log, joined.
func Values(t testing.TB, p *partition.Partition) (all string) {
	t.Helper()
	Must(t, p.Log().Scan(p.Log().StartOffset(), func(r log.Record) error {
		all += string(r.Value)
		return nil
	}))
	return all
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

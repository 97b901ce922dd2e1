package partition_test

import (
	"errors"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/partition"
	pt "github.com/klamm/klamm/broker/internal/partition/partitiontest"
	"github.com/klamm/klamm/broker/internal/reachedepoch"
	"github.com/klamm/klamm/log"
)

// flushingReplica is broker 1's replica of a topic with flush.messages. It flushes only when the test calls RunFlushes.
type flushingReplica struct {
	*partition.Partition
	flushesAskedFor int
	now             time.Duration
	timers          []func() // which fire only when the test calls them
}

func openFlushing(t *testing.T, disk *log.SimDisk, flushMessages int64) *flushingReplica {
	config := log.DefaultConfig()
	config.FlushMessages = flushMessages
	logs, err := disk.Open(log.Options{
		Dirs: []string{"/data"}, ClusterID: "cluster", BrokerID: 1, Logger: zerolog.Nop(), ConfigFor: func(string) *log.Config { return new(config) },
	})
	pt.Must(t, err)
	l, err := logs.GetOrCreate(log.TopicPartition{Topic: pt.Topic}, pt.TopicID)
	pt.Must(t, err)
	r := new(flushingReplica)
	r.Partition = partition.New(&partition.BrokerContext{
		BrokerID: 1, MaxLag: pt.MaxLag, Now: func() time.Duration { return r.now }, Alive: func(int32) bool { return false },
		OnFlushDue: func(*partition.Partition) { r.flushesAskedFor++ }, ReachedEpochs: reachedepoch.Open(logs, zerolog.Nop()),
		AfterFunc: func(_ time.Duration, do func()) func() bool {
			r.timers = append(r.timers, do)
			return func() bool { return true }
		},
	}, l, 1)
	return r
}

func wantAcknowledged(t *testing.T, p *flushingReplica, w partition.AppendResult, expected bool) {
	t.Helper()
	written, err := p.Written(w.LeaderEpoch, w.LastOffset)
	pt.Must(t, err)
	want(t, "acknowledged with acks=1", written, expected)
	replicated, err := p.Replicated(w.LeaderEpoch, w.LastOffset)
	pt.Must(t, err)
	want(t, "acknowledged with acks=all", replicated, expected)
}

func TestAppendsShareAFlushWhileFollowersFetch(t *testing.T) {
	disk := log.NewSimDisk(1, time.Now)
	leader, follower := openFlushing(t, disk, 1), pt.NewBroker(t, 2).Replica(0)
	pt.Elect(t, 1, 0, []int32{1, 2}, leader.Partition, follower)
	last := pt.Append(t, leader.Partition, "a", "b", "c")
	replicate(t, leader.Partition, follower, 2, 3)
	want(t, "fetched before the flush", pt.Values(t, follower), "abc")
	want(t, "high watermark", leader.Log().HighWatermark(), 0)
	wantAcknowledged(t, leader, last, false)

	done := make(chan error)
	go func() { done <- leader.AwaitWritten(t.Context(), nil, last.LeaderEpoch, last.LastOffset) }()
	leader.RunFlushes()
	pt.Must(t, <-done)
	wantAcknowledged(t, leader, last, true)
	want(t, "flushes", leader.flushesAskedFor, 1)

	disk.Crash(true)
	want(t, "after a power loss", pt.Values(t, openFlushing(t, disk, 1).Partition), "abc")
}

func TestOnlyWritesFromTheNthOnWaitForItsFlush(t *testing.T) {
	leader := openFlushing(t, log.NewSimDisk(1, time.Now), 3)
	pt.Elect(t, 1, 0, []int32{1}, leader.Partition)
	wantAcknowledged(t, leader, pt.Append(t, leader.Partition, "a", "b"), true)
	wantAcknowledged(t, leader, pt.Append(t, leader.Partition, "c"), false)
	wantAcknowledged(t, leader, pt.Append(t, leader.Partition, "d"), false)
	leader.RunFlushes()
	wantAcknowledged(t, leader, pt.Append(t, leader.Partition, "e"), true)
	want(t, "flushes", leader.flushesAskedFor, 1)
}

func TestAFlushThatAKilledProcessOwedComesBeforeTheCommit(t *testing.T) {
	disk := log.NewSimDisk(1, time.Now)
	leader := openFlushing(t, disk, 1)
	pt.Elect(t, 1, 0, []int32{1}, leader.Partition)
	pt.Append(t, leader.Partition, "a")
	disk.Crash(false)

	leader = openFlushing(t, disk, 1)
	pt.Elect(t, 1, 1, []int32{1}, leader.Partition)
	want(t, "high watermark", leader.Log().HighWatermark(), 0)
	want(t, "flushes", leader.flushesAskedFor, 1)
	leader.RunFlushes()
	want(t, "high watermark", leader.Log().HighWatermark(), 1)
}

func TestAFailedFlushFailsItsWritesAndIsTriedAgain(t *testing.T) {
	disk := log.NewSimDisk(1, time.Now)
	leader := openFlushing(t, disk, 1)
	pt.Elect(t, 1, 0, []int32{1}, leader.Partition)
	w := pt.Append(t, leader.Partition, "a")
	done := make(chan error)
	go func() { done <- leader.AwaitReplicated(t.Context(), nil, w.LeaderEpoch, w.LastOffset) }()
	disk.SetCapacity(1) // no room for the leader epochs
	leader.RunFlushes()
	wantCode(t, <-done, kerr.KafkaStorageError)
	_, err := leader.Written(w.LeaderEpoch, w.LastOffset)
	want(t, "acks=1 fails too", errors.Is(err, log.ErrStorage), true)
	want(t, "high watermark", leader.Log().HighWatermark(), 0)

	disk.SetCapacity(0)
	leader.MaybeShrinkISR()
	want(t, "flushes", leader.flushesAskedFor, 2)
	leader.RunFlushes()
	wantAcknowledged(t, leader, w, true)
}

package partition_test

import (
	"testing"
	"time"

	"github.com/klamm/klamm/broker/internal/partition"
	pt "github.com/klamm/klamm/broker/internal/partition/partitiontest"
	"github.com/klamm/klamm/log"
)

type appendCounter struct{ n int }

func (c *appendCounter) Notify(change partition.Change) {
	if change == partition.Appended {
		c.n++
	}
}

// gatheringLeader has acknowledged "a", and holds "b", which came during that round, until the producer of "a" is back.
func gatheringLeader(t *testing.T) (leader *flushingReplica, follower *partition.Partition, wakeUps *appendCounter) {
	leader, follower, wakeUps = openFlushing(t, log.NewSimDisk(1, time.Now), 1), pt.NewBroker(t, 2).Replica(0), new(appendCounter)
	pt.Elect(t, 1, 0, []int32{1, 2}, leader.Partition, follower)
	first := pt.Append(t, leader.Partition, "a")
	replicate(t, leader.Partition, follower, 2, 1)
	leader.RunFlushes()
	leader.Watch(wakeUps)
	second := pt.Append(t, leader.Partition, "b")
	leader.now += time.Millisecond
	replicate(t, leader.Partition, follower, 2, 2)
	wantAcknowledged(t, leader, first, true)
	wantAcknowledged(t, leader, second, false)
	want(t, "fetched", pt.Values(t, follower), "a")
	want(t, "flushes", leader.flushesAskedFor, 1)
	want(t, "wake-ups of followers", wakeUps.n, 0)
	return leader, follower, wakeUps
}

func TestHeldAppendsGoOn(t *testing.T) {
	for name, release := range map[string]func(*flushingReplica){
		"when the acknowledged producer is back": func(leader *flushingReplica) { pt.Append(t, leader.Partition, "c") },
		"at the deadline":                        func(leader *flushingReplica) { leader.timers[len(leader.timers)-1]() },
		"with a write of acks=1": func(leader *flushingReplica) {
			w := pt.Write("c")
			w.AllAcks = false
			_, err := leader.Append(w)
			pt.Must(t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			leader, follower, wakeUps := gatheringLeader(t)
			release(leader)
			want(t, "wake-ups of followers", wakeUps.n, 1)
			want(t, "flushes", leader.flushesAskedFor, 2)
			leader.RunFlushes()
			replicate(t, leader.Partition, follower, 2, 2)
			want(t, "high watermark", leader.Log().HighWatermark(), leader.Log().EndOffset())
		})
	}
}

func TestANewEpochHoldsNothingOfTheLast(t *testing.T) {
	leader, follower, wakeUps := gatheringLeader(t)
	pt.Elect(t, 1, 1, []int32{1, 2}, leader.Partition, follower)
	want(t, "flushes", leader.flushesAskedFor, 2)
	for _, fire := range leader.timers {
		fire()
	}
	want(t, "wake-ups by old timers", wakeUps.n, 0)
	replicate(t, leader.Partition, follower, 2, 2)
	want(t, "fetched", pt.Values(t, follower), "ab")
}

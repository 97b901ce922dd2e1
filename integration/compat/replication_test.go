package compat

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
)

// setRate sets the leader or follower throttle of these brokers, or removes it if rate is negative.
func setRate(t *testing.T, role string, rate int, brokers ...*harness.Broker) {
	t.Helper()
	op := set
	if rate < 0 {
		op = unset
	}
	for _, b := range brokers {
		request := ofBroker(fmt.Sprint(b.ID)).edit(op, fmt.Sprintf("%s.replication.throttled.rate=%d", role, rate))
		if reply := askOnce(t, b, request).(*kmsg.IncrementalAlterConfigsResponse).Resources[0]; reply.ErrorCode != 0 {
			t.Fatalf("throttling %s: %+v", b, reply)
		}
	}
}

func startMoves(t *testing.T, c *harness.Cluster, topic string, assignment [][]int32) {
	t.Helper()
	var moves kadm.AlterPartitionAssignmentsReq
	for partition, replicas := range assignment {
		moves.Assign(topic, int32(partition), replicas)
	}
	replies, err := c.Admin().AlterPartitionAssignments(harness.Context(t), moves)
	harness.Check(t, err)
	harness.Check(t, replies.Error())
}

func TestThrottlesHoldBackOnlyListedReplicasThatAreCatchingUp(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(2, harness.Klamm), Settings: map[string]string{
		"replica.fetch.max.bytes": "65536", "replica.lag.time.max.ms": "600000",
	}})
	for role, b := range map[string]*harness.Broker{"leader": c.Broker(1), "follower": c.Broker(2)} {
		prepare := func(topic, throttled string) int {
			c.CreateTopicOn(topic, onFirst, role+".replication.throttled.replicas="+throttled)
			return stock(t, c, topic)
		}
		// A busy machine can only make the copy slower, so the least time is safe to assert.
		const rate, head = 600_000, 700_000 // a second's savings and one fetch
		topic := role + "-paced"
		size := prepare(topic, fmt.Sprint("0:", b.ID))
		setRate(t, role, rate, b)
		start := time.Now()
		startMoves(t, c, topic, [][]int32{{1, 2}})
		awaitAssignment(t, c, topic, 1, 2)
		if took, least := time.Since(start), time.Duration(size-head)*time.Second/rate; took < least {
			t.Errorf("the %s throttle let %d bytes pass in %s, under %s", role, size, took, least)
		}

		// At one byte a second, whatever is held back stays so.
		setRate(t, role, 1, b)
		stuck, unlisted := role+"-stuck", role+"-unlisted"
		prepare(stuck, "*")
		prepare(unlisted, fmt.Sprintf("1:%d,0:9", b.ID))
		startMoves(t, c, stuck, [][]int32{{1, 2}})
		startMoves(t, c, unlisted, [][]int32{{1, 2}})
		awaitAssignment(t, c, unlisted, 1, 2)
		stock(t, c, topic) // with acks=all, so through the replica in sync
		if state, err := c.ZooKeeper.PartitionState(stuck, 0); err != nil || len(state.ISR) != 1 {
			t.Errorf("under the %s throttle, %s has %+v, %v", role, stuck, state, err)
		}
		setRate(t, role, -1, b)
		awaitAssignment(t, c, stuck, 1, 2)
		ledger.CompareReplicas(t, c, stuck)
	}
}

// lastSource holds the broker that a client last had records from.
type lastSource struct{ atomic.Int32 }

func (s *lastSource) OnFetchBatchRead(from kgo.BrokerMetadata, _ string, _ int32, _ kgo.FetchBatchMetrics) {
	s.Store(from.NodeID)
}

func TestAConsumerReadsFromTheReplicaInItsRack(t *testing.T) {
	t.Parallel()
	// A follower's poll outlasts the test, so it must be woken for a new high watermark.
	c := harness.Start(t, harness.Options{Settings: map[string]string{
		"replica.selector.class": rackSelector, "offsets.topic.replication.factor": "1",
		"replica.fetch.wait.max.ms": "600000", "replica.socket.timeout.ms": "700000", "replica.lag.time.max.ms": "700000",
	}})
	for _, rack := range []string{"east", "west", "north"} {
		b := c.Add(harness.Klamm)
		b.Settings["broker.rack"] = rack
		b.Start()
	}
	c.WaitForBrokers()
	c.CreateTopicOn("near", [][]int32{{1, 2, 3}})
	c.Produce("near", 0, "before")

	reader := func(rack string) func(want string, from int32) {
		source := new(lastSource)
		client := c.Client(kgo.Rack(rack), kgo.ConsumeTopics("near"), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()), kgo.WithHooks(source))
		return func(want string, from int32) {
			t.Helper()
			if got := harness.Values(client.PollFetches(harness.Context(t)).Records()); !slices.Equal(got, []string{want}) || source.Load() != from {
				t.Fatalf("in rack %s, read %q from broker %d; want %q from %d", rack, got, source.Load(), want, from)
			}
		}
	}
	reader("east")("before", 1)
	reader("nowhere")("before", 1)
	west := reader("west")
	west("before", 2)
	c.Produce("near", 0, "live")
	west("live", 2)
	c.Broker(2).Stop()
	c.Produce("near", 0, "after")
	west("after", 1)
}

func TestTwentyPartitionsMoveUnderLoadWhileBrokersAreKilled(t *testing.T) {
	t.Parallel()
	const topic, partitions, brokers = "moving", 20, 5
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(brokers, harness.Klamm), Settings: map[string]string{
		"zookeeper.session.timeout.ms": "6000", "replica.fetch.max.bytes": "1024", "replica.fetch.backoff.ms": "100", "min.insync.replicas": "2",
	}})
	// Every partition loses its leader and one more replica, and gains two.
	var before, after [][]int32
	var added []string
	for p := range int32(partitions) {
		id := func(step int32) int32 { return (p+step)%brokers + 1 }
		before, after = append(before, []int32{id(0), id(1), id(2)}), append(after, []int32{id(3), id(4), id(2)})
		added = append(added, fmt.Sprintf("%d:%d,%[1]d:%[3]d", p, id(3), id(4)))
	}
	c.CreateTopicOn(topic, before, "follower.replication.throttled.replicas="+strings.Join(added, ","))
	load := ledger.Start(t, c, topic)
	unfinished := func() int {
		var state struct {
			Adding map[string][]int32 `json:"adding_replicas"`
		}
		harness.Check(t, c.ZooKeeper.GetJSON("/brokers/topics/"+topic, &state))
		return len(state.Adding)
	}
	bounce := func(b *harness.Broker) {
		t.Logf("killing %s with %d moves unfinished", b, unfinished())
		b.Kill()
		load.WaitForProgress()
		b.Start()
	}

	// The first kills are sure to find moves unfinished; the others fall while they end.
	setRate(t, "follower", 1, c.Brokers...)
	harness.Eventually(t, "every log takes many fetches to copy", func() error {
		if ends := c.EndOffsets(topic); slices.Min(slices.Collect(maps.Values(ends))) < 50 {
			return fmt.Errorf("they end at %v", ends)
		}
		return nil
	})
	startMoves(t, c, topic, after)
	bounce(c.Controller())
	awaitOldReplicas(t, c, topic, before)
	bounce(c.Others(c.Controller())[1])
	awaitOldReplicas(t, c, topic, before)
	if unfinished() == 0 {
		t.Fatal("the moves ended before the kills")
	}
	controller := c.Controller()
	setRate(t, "follower", -1, c.Brokers...)
	bounce(controller)
	harness.Eventually(t, "every partition has moved", func() error {
		var state struct{ Partitions map[int32][]int32 }
		err := c.ZooKeeper.GetJSON("/brokers/topics/"+topic, &state)
		for p, want := range after {
			if got := state.Partitions[int32(p)]; err == nil && !slices.Equal(got, want) {
				return fmt.Errorf("partition %d is on %v", p, got)
			}
		}
		return err
	})
	bounce(c.Others(c.Controller())[0])
	load.Verify()
	for p, replicas := range before {
		for _, id := range replicas[:2] {
			dir := c.Broker(id).PartitionDir(topic, int32(p))
			harness.Eventually(t, dir+" is deleted", func() error {
				if _, err := os.Stat(dir); !os.IsNotExist(err) {
					return cmp.Or(err, errors.New("it is there"))
				}
				return nil
			})
		}
	}
}

// awaitOldReplicas waits until each partition has three replicas in sync, and so can lose one.
func awaitOldReplicas(t *testing.T, c *harness.Cluster, topic string, assignment [][]int32) {
	t.Helper()
	for p := range assignment {
		harness.Eventually(t, fmt.Sprintf("partition %d has three replicas in sync", p), func() error {
			state, err := c.ZooKeeper.PartitionState(topic, int32(p))
			if err == nil && len(state.ISR) < 3 {
				return fmt.Errorf("its state is %+v", state)
			}
			return err
		})
	}
}

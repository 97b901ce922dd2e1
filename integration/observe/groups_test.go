package observe

import (
	"fmt"
	"math"
	"net/http"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/status"
	"github.com/klamm/klamm/integration/internal/harness"
)

type describedGroup struct {
	status.Group
	Rebalances []status.Rebalance
}

func describeGroup(t *testing.T, c *harness.Cluster, name string) describedGroup {
	t.Helper()
	return decode[describedGroup](t, klamm(t, c, 0, "group describe --json "+name))
}

func lagInSeconds(t *testing.T, c *harness.Cluster) {
	ctx, began := harness.Context(t), time.Now()
	// Wherever the coordinator is, it leads some of these and must ask the other broker for the rest.
	c.CreateTopicOn("events", [][]int32{{1, 2}, {2, 1}, {2, 1}, {1, 2}}, "segment.bytes=150")
	producer := c.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.TransactionalID("events"), kgo.ProducerLinger(time.Minute))
	harness.Check(t, producer.BeginTransaction())
	for partition := range int32(4) {
		for hours := 5; hours > 0; hours-- { // in one batch
			producer.Produce(ctx, &kgo.Record{Topic: "events", Partition: partition, Timestamp: began.Add(-time.Duration(hours) * time.Hour)}, nil)
		}
	}
	harness.Check(t, producer.Flush(ctx))
	harness.Check(t, producer.EndTransaction(ctx, kgo.TryCommit))
	harness.Eventually(t, "the markers are written", func() error {
		if ends := fmt.Sprint(c.EndOffsets("events")); ends != "map[0:6 1:6 2:6 3:6]" {
			return fmt.Errorf("the ends are %s", ends)
		}
		return nil
	})
	commit(t, c, "late", "events", 3, 1, 5, 6) // the third has only the marker left

	check := func(what string, got, hours float64) {
		t.Helper()
		if over := got - 3600*hours; over < 0 || over > math.Ceil(time.Since(began).Seconds()) || hours == 0 && got != 0 {
			t.Errorf("%s is %v s, and should be %v h", what, got, hours)
		}
	}
	g := describeGroup(t, c, "late")
	check("the group's lag", g.LagSeconds, 4)
	for i, hours := range []float64{2, 4, 0, 0} {
		check(fmt.Sprint("the lag in partition ", i), g.Partitions[i].LagSeconds, hours)
	}
	klamm(t, c, 0, "group describe late", "lag 9, 4h0m", "events 0 3 6 3 - 2h0m", "events 3 6 6 0 - 0s")
	for range 2 { // the second time from the cache
		check("the metric", sums(t, c)[`kafka_consumergroup_lag_seconds{consumergroup="late",topic="events"}`], 4)
	}
	_, page, err := get(http.DefaultClient, urlOf(c.Broker(1))+"/api/group?id=late")
	harness.Check(t, err)
	check("the console's lag", decode[struct{ Progress []status.Progress }](t, page).Progress[1].LagSeconds, 4)

	// The marker is passed over, into the next segment.
	plain := c.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	harness.Check(t, plain.ProduceSync(ctx, &kgo.Record{Topic: "events", Partition: 2, Value: make([]byte, 40), Timestamp: began.Add(-9 * time.Hour)}).FirstErr())
	check("the metric after a write", sums(t, c)[`kafka_consumergroup_lag_seconds{consumergroup="late",topic="events"}`], 9)
}

func rebalancesOfBothProtocols(t *testing.T, c *harness.Cluster) {
	for group, options := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
		member := c.Client(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics("events"))...)
		harness.Check(t, member.PollFetches(harness.Context(t)).Err())
		harness.Check(t, member.CommitUncommittedOffsets(harness.Context(t)))
		id, _ := member.GroupMetadata()
		member.Close()
		g := describeGroup(t, c, group)
		if g.Protocol != group || len(g.Rebalances) < 2 {
			t.Fatalf("group %s is %+v", group, g)
		}
		first, last := g.Rebalances[0], g.Rebalances[len(g.Rebalances)-1]
		if first.Reason != "member joined" || last.Reason != "member left" || last.Member != id || last.Generation <= first.Generation || time.Since(first.Began) > harness.Patience {
			t.Errorf("the rebalances of group %s are %+v", group, g.Rebalances)
		}
		klamm(t, c, 0, "group describe "+group, "REASON", "127.0.0.1 "+id+" member left")
	}
}

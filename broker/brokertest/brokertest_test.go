package brokertest_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/brokertest"
)

func TestAGroupReadsATransaction(t *testing.T) {
	for _, brokers := range []int{1, 3} {
		t.Run(fmt.Sprint(brokers), func(t *testing.T) {
			cluster := brokertest.StartN(t, brokers)
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(cluster.Bootstrap(), ",")...), kgo.AllowAutoTopicCreation(), kgo.DefaultProduceTopic("t"),
				kgo.TransactionalID("x"), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.MetadataMinAge(50*time.Millisecond))
			must(t, err)
			defer client.Close()
			must(t, client.BeginTransaction())
			must(t, client.ProduceSync(ctx, kgo.StringRecord("hello")).FirstErr())
			must(t, client.EndTransaction(ctx, kgo.TryCommit))
			var records []*kgo.Record
			for len(records) == 0 {
				must(t, ctx.Err())
				records = client.PollFetches(ctx).Records()
			}
			if len(records) != 1 || string(records[0].Value) != "hello" {
				t.Errorf("the group read %v", records)
			}
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// failing keeps the message with which a test would have failed.
type failing struct {
	testing.TB
	message chan string
}

func (f failing) Fatal(args ...any) {
	f.message <- fmt.Sprint(args...)
	runtime.Goexit()
}

func TestWithoutZooKeeperItFailsAndSaysHowToGetOne(t *testing.T) {
	t.Setenv("ZOOKEEPER_HOME", t.TempDir())
	f := failing{t, make(chan string, 1)}
	go func() {
		defer close(f.message)
		brokertest.Start(f)
	}()
	if message := <-f.message; !strings.Contains(message, "install zookeeper") {
		t.Errorf("it says %q", message)
	}
}

package failover

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestDefaultsKeepTwoCopies(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Stock: true})
	admin := c.Admin()
	create := func(topic string) {
		created, err := admin.CreateTopic(harness.Context(t), 1, -1, nil, topic)
		if harness.Check(t, err); created.ReplicationFactor != 3 {
			t.Fatalf("%s has %d replicas", topic, created.ReplicationFactor)
		}
	}
	write := func(topic string) error {
		client := c.Client(kgo.DisableIdempotentWrite(), kgo.RecordRetries(1))
		return client.ProduceSync(harness.Context(t), &kgo.Record{Topic: topic}).FirstErr()
	}
	create("three")
	c.CreateTopicOn("two", [][]int32{{1, 2}})
	c.CreateTopicOn("chosen", [][]int32{{1, 2, 3}}, "min.insync.replicas=1")
	described, err := admin.DescribeTopicConfigs(harness.Context(t), "three", "two", "chosen")
	harness.Check(t, err)
	for _, topic := range described {
		for _, config := range topic.Configs {
			if want := map[string]string{"three": "2", "two": "1", "chosen": "1"}[topic.Name]; config.Key == "min.insync.replicas" && config.MaybeValue() != want {
				t.Errorf("%s is described with %s", topic.Name, config.MaybeValue())
			}
		}
	}

	c.Broker(3).Stop()
	c.WaitForBrokers()
	create("during-a-restart")
	harness.Check(t, write("during-a-restart"))
	c.Broker(2).Stop()
	c.WaitForBrokers()
	c.WaitForISR("three", 0, c.Broker(1))
	harness.Eventually(t, "a lone replica of three refuses a write", func() error {
		if err := write("three"); !errors.Is(err, kerr.NotEnoughReplicas) {
			return fmt.Errorf("the answer is %w", err)
		}
		return nil
	})
	c.Produce("two", 0, "taken")
	c.Produce("chosen", 0, "taken")
}

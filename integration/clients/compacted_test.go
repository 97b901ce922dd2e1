package clients

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestClientsReadWhatTheCleanerLeaves(t *testing.T) {
	for _, compactedBy := range []harness.Kind{harness.Klamm, harness.Released} {
		t.Run(string(compactedBy), func(t *testing.T) {
			t.Parallel()
			c := harness.Start(t, harness.Options{Brokers: []harness.Kind{compactedBy}, Settings: map[string]string{"log.cleaner.backoff.ms": "50"}})
			c.CreateTopic("t", 1, 1, "cleanup.policy=compact", "segment.bytes=200", "min.cleanable.dirty.ratio=0")
			producer := c.Client(kgo.DisableIdempotentWrite(), kgo.DefaultProduceTopic("t"), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ManualFlushing())
			var want []string
			for i := range 60 {
				for j := range 3 {
					key, value := "repeated", fmt.Sprintf("value-%03d-%d", i, j)
					if i%5 == 0 && j == 1 || i >= 58 {
						key, want = value, append(want, value)
					} else if i == 57 && j == 2 {
						want = append(want, value)
					}
					producer.Produce(t.Context(), kgo.KeyStringRecord(key, value), nil)
				}
				harness.Check(t, producer.Flush(harness.Context(t)))
			}
			harness.Eventually(t, "the topic is compacted", func() error {
				if got := harness.Values(c.ReadAll("t")[0]); !slices.Equal(got, want) {
					return fmt.Errorf("it holds %q", got)
				}
				return nil
			})
			c.Brokers[0].Swap(harness.Klamm)

			reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{c.Bootstrap()}, Topic: "t", MaxWait: 100 * time.Millisecond})
			defer reader.Close()
			for _, value := range want {
				if got, err := reader.ReadMessage(harness.Context(t)); err != nil || string(got.Value) != value {
					t.Fatalf("kafka-go reads %q, not %q: %v", got.Value, value, err)
				}
			}
			if got := strings.Fields(harness.Run(t, c.Kcat("-C", "-t", "t", "-e", "-q"))); !slices.Equal(got, want) {
				t.Errorf("librdkafka reads %q", got)
			}
		})
	}
}

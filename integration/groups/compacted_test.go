package groups

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/logfile"
)

// compact fills partitions with batches of which the cleaner keeps all, part or nothing,
// and returns the offsets that it leaves in each.
func (s *scene) compact(partitions ...int32) (left []int64) {
	producer := s.Client(kgo.DisableIdempotentWrite(), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ManualFlushing())
	for offset := range int64(180) {
		key, value := "repeated", fmt.Sprintf("value-%05d", offset)
		if offset%15 == 1 || offset >= 173 {
			key, left = fmt.Sprint(offset), append(left, offset)
		} else if offset == 172 {
			left = append(left, offset)
		}
		for _, p := range partitions {
			producer.Produce(s.t.Context(), &kgo.Record{Topic: topic, Partition: p, Key: []byte(key), Value: []byte(value)}, nil)
		}
		if offset%3 == 2 {
			harness.Check(s.t, producer.Flush(harness.Context(s.t)))
		}
	}
	harness.Eventually(s.t, "every replica is compacted", func() error {
		for _, b := range s.Brokers {
			for _, p := range partitions {
				var held []byte
				for _, path := range s.segments(b, p) {
					content, _ := os.ReadFile(path) // the cleaner may have replaced it
					held = append(held, content...)
				}
				if n := strings.Count(string(held), "value-"); n != len(left) {
					return fmt.Errorf("%s holds %d records of partition %d", b, n, p)
				}
			}
		}
		return nil
	})
	return left
}

func (s *scene) segments(b *harness.Broker, partition int32) []string {
	paths, err := logfile.Files(b.PartitionDir(topic, partition), ".log")
	harness.Check(s.t, err)
	return paths
}

func (s *scene) damage(b *harness.Broker, partition int32, offset int64) {
	for _, path := range s.segments(b, partition) {
		content, err := os.ReadFile(path)
		harness.Check(s.t, err)
		if at := strings.Index(string(content), fmt.Sprintf("value-%05d", offset)); at >= 0 {
			harness.FlipBit(s.t, path, at)
			return
		}
	}
	s.t.Fatalf("%s lacks offset %d of partition %d", b, offset, partition)
}

// The first release compacts three partitions, and this one the other three. Of each three,
// one is then repaired, and one has a hole that no replica could fill.
func TestEveryClientReadsCompactedAndRepairedLogs(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(2, harness.Released), Settings: map[string]string{"group.min.session.timeout.ms": "1000", "log.cleaner.backoff.ms": "50"}})
	s := &scene{Cluster: c, t: t, admin: c.Admin()}
	c.CreateTopic(topic, partitions, 2, "cleanup.policy=compact", "segment.bytes=200", "min.cleanable.dirty.ratio=0")
	left := s.compact(0, 1, 2)
	for _, b := range c.Brokers {
		b.Swap(harness.Klamm)
		c.WaitHealthy()
	}
	s.compact(3, 4, 5)

	const damaged = 61
	want := map[int32][]int64{}
	for _, b := range c.Brokers {
		b.Stop()
	}
	for p := range int32(partitions) {
		want[p] = left
		if p%3 > 0 {
			s.damage(c.Brokers[0], p, damaged)
		}
		if p%3 == 2 {
			s.damage(c.Brokers[1], p, damaged)
			want[p] = slices.DeleteFunc(slices.Clone(left), func(offset int64) bool { return offset == damaged })
		}
	}
	for _, b := range c.Brokers {
		b.Start()
	}
	c.WaitHealthy()
	c.Klamm("verify", topic)
	for _, p := range []string{"2", "5"} {
		harness.Eventually(t, "the hole is passed", func() error {
			if output, status := c.Klamm("damage", "skip", topic, p, "--yes"); status != 0 {
				return fmt.Errorf("%s", output)
			}
			return nil
		})
	}
	c.WaitVerified(topic)

	for name, kind := range map[string]client{"sarama": sarama, "librdkafka": librdkafka("range"), "kafka-python": kafkaPython, "KafkaJS": kafkaJS} {
		s.commit(name, 0)
		member := harness.Spawn(t, kind(t, c.Bootstrap(), name, topic, name))
		harness.Eventually(t, name+" reads every record once", func() error {
			got := map[int32][]int64{}
			for line := range strings.Lines(member.Stdout()) {
				var p int32
				var offset int64
				if _, err := fmt.Sscan(line, &p, &offset); err != nil {
					return err
				}
				got[p] = append(got[p], offset)
			}
			if fmt.Sprint(got) != fmt.Sprint(want) {
				return fmt.Errorf("it read %v, not %v\n%s", got, want, member.Stderr())
			}
			return nil
		})
		harness.Check(t, member.Kill())
	}
	for p, offsets := range want {
		reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{c.Brokers[0].Addr()}, Topic: topic, Partition: int(p), MaxWait: 100 * time.Millisecond})
		for _, offset := range offsets {
			if got, err := reader.ReadMessage(harness.Context(t)); err != nil || got.Offset != offset {
				t.Fatalf("kafka-go reads offset %d of partition %d, not %d: %v", got.Offset, p, offset, err)
			}
		}
		harness.Check(t, reader.Close())
	}
}

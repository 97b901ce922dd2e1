package storage

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/logfile"
)

// start runs brokers whose background work is prompt.
func start(t *testing.T, settings map[string]string, kinds ...harness.Kind) *harness.Cluster {
	all := map[string]string{"log.cleaner.backoff.ms": "100", "log.retention.check.interval.ms": "100", "log.initial.task.delay.ms": "100"}
	if kinds[0] == harness.Java {
		all["zookeeper.session.timeout.ms"] = "4000" // Its successor waits this out after a kill.
	}
	maps.Copy(all, settings)
	return harness.Start(t, harness.Options{Brokers: kinds, Settings: all})
}

// producer writes to partition 0 unless a record names another.
func producer(c *harness.Cluster, options ...kgo.Opt) *kgo.Client {
	return c.Client(append([]kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner())}, options...)...)
}

func send(t *testing.T, client *kgo.Client, records ...*kgo.Record) []*kgo.Record {
	t.Helper()
	harness.Check(t, client.ProduceSync(harness.Context(t), records...).FirstErr())
	return records
}

func record(topic, key, value string) *kgo.Record {
	r := &kgo.Record{Topic: topic, Key: []byte(key)}
	if value != "" {
		r.Value = []byte(value)
	}
	return r
}

// compressible returns a value that every codec can shrink.
func compressible(parts ...any) string { return fmt.Sprint(parts...) + strings.Repeat(" lorem", 20) }

// describe gives a line for each record, with all that a consumer sees of it.
func describe(records []*kgo.Record) (lines []string) {
	for _, r := range records {
		lines = append(lines, fmt.Sprintf("%d %d %s=%s %v", r.Offset, r.Timestamp.UnixMilli(), r.Key, r.Value, r.Headers))
	}
	return lines
}

func wantLines(t *testing.T, what string, got, want []string) {
	t.Helper()
	if slices.Equal(got, want) {
		return
	}
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	t.Fatalf("%s: %d lines, want %d; at line %d\n got %q\nwant %q", what, len(got), len(want), i, got[i:min(i+1, len(got))], want[i:min(i+1, len(want))])
}

// consume reads partition 0 from its start up to the record at the offset last.
func consume(t *testing.T, c *harness.Cluster, topic string, last int64, options ...kgo.Opt) (records []*kgo.Record) {
	t.Helper()
	client := c.Client(append(options, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {0: kgo.NewOffset().AtStart()}}))...)
	defer client.Close()
	for ctx := harness.Context(t); len(records) == 0 || records[len(records)-1].Offset < last; {
		fetches := client.PollFetches(ctx)
		harness.Check(t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func alter(t *testing.T, c *harness.Cluster, topic string, settings ...string) {
	t.Helper()
	var changes []kadm.AlterConfig
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: name, Value: &value})
	}
	replies, err := c.Admin().AlterTopicConfigs(harness.Context(t), changes, topic)
	harness.Check(t, err)
	harness.Check(t, replies[0].Err)
}

func files(t *testing.T, dir, suffix string) []string {
	t.Helper()
	names, err := logfile.Files(dir, suffix)
	harness.Check(t, err)
	return names
}

func batches(t *testing.T, dir string) []logfile.Batch {
	t.Helper()
	all, err := logfile.Read(dir)
	harness.Check(t, err)
	return all
}

// fetchOnce sends one Fetch for partition 0, and returns the bytes or the partition's error.
func fetchOnce(t *testing.T, b *harness.Broker, topic string, offset int64) ([]byte, error) {
	t.Helper()
	metadata, err := b.Metadata(topic)
	harness.Check(t, err)
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = offset, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: metadata.Topics[0].TopicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	reply, err := b.Request(harness.Context(t), request)
	harness.Check(t, err)
	answer := reply.(*kmsg.FetchResponse).Topics[0].Partitions[0]
	return answer.RecordBatches, kerr.ErrorForCode(answer.ErrorCode)
}

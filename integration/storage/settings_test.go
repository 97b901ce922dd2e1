package storage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestTopicSettingsTakeEffectWithoutARestart(t *testing.T) {
	c := start(t, map[string]string{"log.flush.offset.checkpoint.interval.ms": "100"}, harness.Klamm)
	client := producer(c, kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.DisableIdempotentWrite())
	want := func(holds bool, format string, args ...any) error {
		if holds {
			return nil
		}
		return fmt.Errorf(format, args...)
	}
	type outcome struct {
		topic, dir string
		offset     int64
		err        error
	}
	refused := func(code error) func(outcome) error {
		return func(o outcome) error { return want(errors.Is(o.err, code), "the producer got %v", o.err) }
	}
	segments := func(suffix string, least int) func(outcome) error {
		return func(o outcome) error { return want(len(files(t, o.dir, suffix)) >= least, "too few %s files", suffix) }
	}
	startMoved := func(o outcome) error { return want(c.StartOffsets(o.topic)[0] > 0, "the log starts at 0") }
	flushed := func(o outcome) error {
		content, err := os.ReadFile(filepath.Join(c.Broker(1).DataDir, "recovery-point-offset-checkpoint"))
		return errors.Join(err, want(strings.Contains(string(content), o.topic+" 0 ") && !strings.Contains(string(content), o.topic+" 0 0\n"), "nothing is flushed"))
	}
	for i, test := range []struct {
		settings string
		skew     time.Duration
		check    func(outcome) error
	}{
		{"segment.bytes=500", 0, segments(".log", 3)},
		{"segment.ms=1", 0, segments(".log", 3)},
		{"segment.index.bytes=36 index.interval.bytes=0", 0, segments(".log", 3)},
		{"segment.bytes=500 retention.bytes=600 file.delete.delay.ms=600000", 0, segments(".deleted", 1)},
		{"retention.ms=1", 0, startMoved},
		{"flush.messages=1", 0, flushed},
		{"flush.ms=1", 0, flushed},
		{"max.message.bytes=100", 0, refused(kerr.MessageTooLarge)},
		{"message.timestamp.before.max.ms=60000", -time.Hour, refused(kerr.InvalidTimestamp)},
		{"message.timestamp.after.max.ms=60000", time.Hour, refused(kerr.InvalidTimestamp)},
		{"message.timestamp.type=LogAppendTime", time.Hour, func(o outcome) error {
			records := consume(t, c, o.topic, o.offset)
			return want(records[len(records)-1].Timestamp.Before(time.Now()), "the producer's time was kept")
		}},
		{"compression.type=zstd compression.zstd.level=22", 0, func(o outcome) error {
			stored := batches(t, o.dir)
			return want(stored[len(stored)-1].Codec() == 4, "the batch is not in zstd")
		}},
		{"preallocate=true segment.bytes=100000", 0, func(o outcome) error {
			info, err := os.Stat(files(t, o.dir, ".log")[0])
			return errors.Join(err, want(err == nil && info.Size() == 100_000, "the segment is not preallocated"))
		}},
		{"cleanup.policy=compact segment.bytes=500 min.cleanable.dirty.ratio=0.01", 0, func(o outcome) error {
			return want(consume(t, c, o.topic, o.offset)[0].Offset > 0, "the first record is still there")
		}},
	} {
		o := outcome{topic: fmt.Sprint("topic", i)}
		c.CreateTopic(o.topic, 1, 1)
		o.dir = c.Broker(1).PartitionDir(o.topic, 0)
		write := func() {
			r := record(o.topic, "key", compressible())
			r.Timestamp = time.Now().Add(test.skew)
			o.err, o.offset = client.ProduceSync(harness.Context(t), r).FirstErr(), r.Offset
		}
		if write(); o.err != nil || test.check(o) == nil {
			t.Fatalf("%s seems to hold before it is set (%v)", test.settings, o.err)
		}
		alter(t, c, o.topic, strings.Fields(test.settings)...)
		harness.Eventually(t, test.settings, func() error { write(); return test.check(o) })
	}
}

func TestDeleteRecordsReachesEveryReplicaAndSurvivesAKill(t *testing.T) {
	c := start(t, nil, harness.Klamm, harness.Klamm)
	c.CreateTopicOn("events", [][]int32{{1, 2}}, "segment.bytes=500", "file.delete.delay.ms=0")
	for _, value := range harness.Numbered("event", 30) {
		c.Produce("events", 0, value)
	}
	request := filepath.Join(t.TempDir(), "request.json")
	harness.Check(t, os.WriteFile(request, []byte(`{"version":1,"partitions":[{"topic":"events","partition":0,"offset":20}]}`), 0o600))
	if output := c.Tool(harness.Kafka39, "kafka-delete-records", "--offset-json-file", request); !strings.Contains(output, "low_watermark: 20") {
		t.Fatal(output)
	}
	for _, b := range c.Brokers {
		harness.Eventually(t, "old segments to go", func() error {
			if first := filepath.Base(files(t, b.PartitionDir("events", 0), ".log")[0]); first < fmt.Sprintf("%020d", 10) {
				return fmt.Errorf("%s still has %s", b, first)
			}
			return nil
		})
	}
	c.Broker(2).Stop()
	c.Broker(1).Kill()
	c.Broker(1).Start()
	c.WaitHealthy()
	wantLines(t, "events", harness.Values(c.ReadAll("events")[0]), harness.Numbered("event", 30)[20:])
}

func TestATombstoneOutlastsAReplicasAbsence(t *testing.T) {
	c := start(t, nil, harness.Klamm, harness.Klamm)
	c.CreateTopicOn("prices", [][]int32{{1, 2}}, "cleanup.policy=compact", "delete.retention.ms=0", "max.compaction.lag.ms=1")
	client := producer(c)
	send(t, client, record("prices", "rye", "5"))
	c.Broker(2).Stop()
	c.WaitForISR("prices", 0, c.Broker(1))
	send(t, client, record("prices", "rye", ""))
	// compact adds a record, and waits for the pass that removes the one before it.
	compact := func(allowed ...[]string) {
		send(t, client, record("prices", "tea", "old"))
		last := send(t, client, record("prices", "tea", "new"))[0].Offset
		harness.Eventually(t, "compaction", func() error {
			got := keysAndValues(consume(t, c, "prices", last))
			if !slices.ContainsFunc(allowed, func(others []string) bool { return slices.Equal(got, append(others, fmt.Sprint(last, " tea=new"))) }) {
				return fmt.Errorf("the log holds %q", got)
			}
			return nil
		})
	}
	tombstone, nothing := []string{"1 rye="}, []string{}
	for range 3 {
		compact(tombstone)
	}
	c.Broker(2).Start()
	c.WaitHealthy()
	compact(nothing)
	c.Broker(1).Stop()
	// Broker 2 keeps the tombstone if its cleaner had no pass while both were in sync. The deleted value must not be back.
	compact(nothing, tombstone)
}

func TestTheOffsetsTopicIsCompacted(t *testing.T) {
	c := start(t, map[string]string{"offsets.topic.num.partitions": "1", "offsets.topic.segment.bytes": "1000"}, harness.Klamm)
	c.CreateTopic("events", 1, 1)
	admin := c.Admin()
	for offset := range int64(100) {
		harness.Eventually(t, "a commit", func() error {
			return admin.CommitAllOffsets(harness.Context(t), "group", kadm.Offsets{"events": {0: {Topic: "events", At: offset, LeaderEpoch: -1}}})
		})
	}
	harness.Eventually(t, "compaction", func() error {
		isNote := func(r *kgo.Record) bool { return r.Value == nil } // of a reset, for its undoing
		if n := len(slices.DeleteFunc(consume(t, c, "__consumer_offsets", 99), isNote)); n > 25 {
			return fmt.Errorf("%d commits remain", n)
		}
		return nil
	})
}

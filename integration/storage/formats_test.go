package storage

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/klamm/klamm/integration/internal/harness"
)

// oldReleases are the last that spoke message formats 0 and 1.
var oldReleases = []*kversion.Versions{kversion.V0_9_0(), kversion.V0_10_0()}

var oldCodecs = []string{"none", "gzip", "snappy", "lz4"}

func keysAndValues(records []*kgo.Record) (lines []string) {
	for _, r := range records {
		lines = append(lines, fmt.Sprintf("%d %s=%s", r.Offset, r.Key, r.Value))
	}
	return lines
}

// oldKcat is librdkafka speaking as to Kafka 0.9.
func oldKcat(args ...string) []string {
	return append([]string{"-X", "api.version.request=false", "-X", "broker.version.fallback=0.9.0", "-p", "0"}, args...)
}

// kcatLines reads to the end of partition 0. franz-go cannot read the lz4 of format 0, whoever wrote it.
func kcatLines(t *testing.T, c *harness.Cluster, topic string, args ...string) []string {
	args = append([]string{"-C", "-t", topic, "-e", "-X", "check.crcs=true", "-X", "fetch.wait.max.ms=10", "-f", "%o %k=%s\n"}, args...)
	return strings.Split(strings.TrimSuffix(harness.Run(t, c.Kcat(args...)), "\n"), "\n")
}

func TestOldClientsWriteAndRead(t *testing.T) {
	c := start(t, nil, harness.Klamm)
	c.CreateTopic("mixed", 1, 1)
	var want []string
	for _, codec := range oldCodecs {
		for _, release := range append(slices.Clone(oldReleases), kversion.Stable()) {
			options := []kgo.Opt{kgo.MaxVersions(release), kgo.DisableIdempotentWrite(), kgo.ProducerBatchCompression(codecs[codec])}
			var records []*kgo.Record
			for i := range 10 {
				records = append(records, record("mixed", fmt.Sprint("key-", i), compressible(codec, len(want))))
			}
			want = append(want, keysAndValues(send(t, producer(c, options...), records...))...)
		}
		kcat := c.Kcat(oldKcat("-P", "-t", "mixed", "-z", codec, "-K", "=")...)
		line := "kcat=" + compressible(codec)
		kcat.Stdin = strings.NewReader(line + "\n" + line + "\n")
		harness.Run(t, kcat)
		want = append(want, fmt.Sprint(len(want), " ", line), fmt.Sprint(len(want)+1, " ", line))
	}
	for i, release := range []*kversion.Versions{oldReleases[1], kversion.Stable()} {
		wantLines(t, fmt.Sprint("format ", i+1), keysAndValues(consume(t, c, "mixed", int64(len(want)-1), kgo.MaxVersions(release))), want)
	}
	wantLines(t, "format 0", kcatLines(t, c, "mixed", oldKcat()...), want)
	wantLines(t, "format 0 from inside a compressed batch", kcatLines(t, c, "mixed", oldKcat("-o", "55")...), want[55:])
}

// Kafka stores the old formats only under an inter-broker protocol below 3.0.
func TestSegmentsInOldFormatsAreInherited(t *testing.T) {
	c := start(t, map[string]string{"inter.broker.protocol.version": "2.8"}, harness.Java)
	b, written := c.Broker(1), map[string][]*kgo.Record{}
	topics := []string{"format-0", "format-1"}
	for format, topic := range topics {
		c.CreateTopic(topic, 1, 1, "message.format.version="+[]string{"0.9.0", "0.10.0"}[format], "segment.bytes=4000", "index.interval.bytes=300")
		for _, codec := range oldCodecs {
			client := producer(c, kgo.DisableIdempotentWrite(), kgo.ProducerBatchCompression(codecs[codec]))
			for range 10 {
				var records []*kgo.Record
				for range 6 {
					n := len(written[topic]) + len(records)
					records = append(records, record(topic, fmt.Sprint("key-", n%100), compressible(n)))
				}
				written[topic] = append(written[topic], send(t, client, records...)...)
			}
		}
		if stored := batches(t, b.PartitionDir(topic, 0))[0][16]; int(stored) != format {
			t.Fatalf("Kafka stored format %d in %s", stored, topic)
		}
	}
	delete(b.Settings, "inter.broker.protocol.version")
	b.Kill()
	b.Kind = harness.Klamm
	b.Start()
	c.WaitHealthy()
	for _, topic := range topics {
		written[topic] = append(written[topic], send(t, producer(c), record(topic, "new", "in format 2"))...)
		want := keysAndValues(written[topic])
		wantLines(t, topic, kcatLines(t, c, topic), want)
		wantLines(t, topic+" in format 0", kcatLines(t, c, topic, oldKcat()...), want)
		alter(t, c, topic, "cleanup.policy=compact", "max.compaction.lag.ms=1")
		harness.Eventually(t, "compaction of "+topic, func() error {
			if got := kcatLines(t, c, topic); !slices.Equal(got, want[len(want)-101:]) {
				return fmt.Errorf("%d records, from %q", len(got), got[0])
			}
			return nil
		})
	}
	if log := b.Log(); strings.Contains(log, "damaged") {
		t.Fatalf("klamm took old segments for damaged:\n%s", log)
	}
}

package clients

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/ledger"
	"github.com/klamm/klamm/integration/internal/logfile"
)

const orders = 300

func customer(order int) []byte { return fmt.Appendf(nil, "customer-%d", order%20) }

func TestJavaProducerPipeline(t *testing.T) {
	byKey := kgo.StickyKeyPartitioner(nil).ForTopic("keyed") // franz-go's copy of Java's hash
	only := func(int) int { return 0 }
	topics := []struct {
		name        string
		partitions  int32
		partitionOf func(order int) int
	}{
		{"keyed", 6, func(order int) int { return byKey.Partition(&kgo.Record{Key: customer(order)}, 6) }},
		{"explicit", 6, func(order int) int { return 5 - order%6 }},
		{"custom", 6, func(order int) int { return order / 10 % 6 }},
		{"sized", 1, only}, {"lingering", 1, only}, {"single", 1, only},
	}
	c := threeBrokers(t)
	for _, topic := range topics {
		c.CreateTopic(topic.name, topic.partitions, 3)
	}
	source := filepath.Join(harness.Root(t), "testdata", "OrderProducer.java")
	printed := splitLines(harness.Run(t, harness.Kafka39.JavaCommand(t, source, c.Bootstrap(), strconv.Itoa(orders))))

	var wantPrinted []string
	for _, topic := range topics {
		want := map[int32][]string{}
		for order := range orders {
			p := int32(topic.partitionOf(order))
			wantPrinted = append(wantPrinted,
				fmt.Sprintf("callback %s %d %d %d", topic.name, order, p, len(want[p])),
				fmt.Sprintf("interceptor %s %d %d", topic.name, p, len(want[p])))
			want[p] = append(want[p], fmt.Sprintf("%s order#%05d [{audited %s}]", customer(order), order, topic.name))
		}
		stored := c.ReadAll(topic.name)
		for p := range topic.partitions {
			var got []string
			for _, r := range stored[p] {
				got = append(got, fmt.Sprintf("%s %s %s", r.Key, r.Value, r.Headers))
			}
			if !slices.Equal(got, want[p]) {
				t.Errorf("%s-%d holds\n%q, want\n%q", topic.name, p, got, want[p])
			}
		}
	}
	wantSameLines(t, printed, wantPrinted)

	sized := batchesOf(t, c, "sized")
	for i, batch := range sized {
		// The client leaves a batch when it cannot be sure that another record fits.
		if len(batch) > 1024 || len(batch) < 900 && i < len(sized)-1 {
			t.Errorf("with batch.size=1024, batch %d of %d has %d bytes", i, len(sized), len(batch))
		}
	}
	if n := len(batchesOf(t, c, "lingering")); n > orders/30 {
		t.Errorf("with linger.ms=500, %d orders make %d batches", orders, n)
	}
	if n := len(batchesOf(t, c, "single")); n != orders {
		t.Errorf("sent one at a time, %d orders make %d batches", orders, n)
	}
}

// batchesOf reads a topic's first partition from its leader's disk.
func batchesOf(t *testing.T, c *harness.Cluster, topic string) []logfile.Batch {
	t.Helper()
	batches, err := logfile.Read(c.Leader(topic, 0).PartitionDir(topic, 0))
	if err != nil || len(batches) == 0 {
		t.Fatalf("%s has %d batches on disk: %v", topic, len(batches), err)
	}
	return batches
}

// Each client compresses in its own way, and each must read what the others wrote.
func TestEveryCodecFromEveryClient(t *testing.T) {
	c := threeBrokers(t)
	lines := slices.DeleteFunc(realText(t, 2000), func(line string) bool { return line == "" })
	codecs := []struct {
		name  string
		franz kgo.CompressionCodec
	}{{"gzip", kgo.GzipCompression()}, {"snappy", kgo.SnappyCompression()}, {"lz4", kgo.Lz4Compression()}, {"zstd", kgo.ZstdCompression()}}
	var all []string
	for i, codec := range codecs {
		topic := "codec-" + codec.name
		c.CreateTopic(topic, 1, 3)
		java := c.Command(harness.Kafka39, "kafka-console-producer", "--topic", topic, "--compression-codec", codec.name)
		java.Env = append(java.Environ(), "KAFKA_OPTS=-Dfile.encoding=UTF-8")
		kcat := c.Kcat("-P", "-t", topic, "-z", codec.name, "-X", "linger.ms=100")
		java.Stdin, kcat.Stdin = asFile(t, lines), asFile(t, lines)
		harness.Run(t, java)
		harness.Run(t, kcat)
		var records []*kgo.Record
		for _, line := range lines {
			records = append(records, &kgo.Record{Topic: topic, Value: []byte(line)})
		}
		harness.Check(t, c.Client(kgo.ProducerBatchCompression(codec.franz)).ProduceSync(harness.Context(t), records...).FirstErr())

		compressed := make([]bool, 3) // by client; each may leave a tiny batch as it is
		for _, batch := range batchesOf(t, c, topic) {
			if client := int(batch.FirstOffset()) / len(lines); batch.Codec() == i+1 && client < 3 {
				compressed[client] = true
			}
		}
		if slices.Contains(compressed, false) {
			t.Errorf("%s batches on disk from Java, kcat and franz-go: %v", codec.name, compressed)
		}
		want := slices.Repeat(lines, 3)
		wantSameLines(t, harness.Values(c.ReadAll(topic)[0]), want)
		wantSameLines(t, splitLines(harness.Run(t, c.Kcat("-C", "-e", "-q", "-t", topic, "-X", "check.crcs=true", "-X", "fetch.wait.max.ms=10"))), want)
		ledger.CompareReplicas(t, c, topic)
		all = append(all, want...)
	}
	wantSameLines(t, splitLines(c.Tool(harness.Kafka4, "kafka-console-consumer", "--include", "codec-.*",
		"--from-beginning", "--max-messages", strconv.Itoa(len(all)))), all)
}

func TestAcksAndMinInsyncReplicas(t *testing.T) {
	c := threeBrokers(t)
	c.CreateTopicOn(topic, [][]int32{{1, 2, 3}}, "min.insync.replicas=3")
	kcat := func(acks string, values []string) *harness.Process {
		cmd := c.Kcat("-P", "-t", topic, "-X", "acks="+acks, "-X", "retries=0")
		cmd.Stdin = asFile(t, values)
		return harness.Spawn(t, cmd)
	}
	waitForRecords := func(want int) {
		t.Helper()
		harness.Eventually(t, fmt.Sprintf("the topic has %d records", want), func() error {
			if end := c.EndOffsets(topic)[0]; end != int64(want) {
				return fmt.Errorf("it has %d", end)
			}
			return nil
		})
	}
	var want []string
	for _, acks := range []string{"0", "1", "all"} {
		values := harness.Numbered("acks="+acks, 500)
		kcat(acks, values).Output()
		want = append(want, values...)
		waitForRecords(len(want))
	}

	c.Broker(3).Stop()
	c.WaitForISR(topic, 0, c.Broker(1), c.Broker(2))
	harness.Eventually(t, "the leader knows of the smaller ISR", func() error {
		metadata, err := c.Broker(1).Metadata(topic)
		if err == nil && len(metadata.Topics[0].Partitions[0].ISR) != 2 {
			return errors.New("it lists three")
		}
		return err
	})
	refused := kcat("all", []string{"refused"})
	if refused.Exit() == nil {
		t.Error("an acks=all write succeeded with two of three replicas")
	}
	wantContains(t, refused.Stderr(), "Not enough in-sync replicas")
	kcat("1", []string{"taken"}).Output()

	c.Broker(3).Start()
	c.WaitHealthy(topic)
	c.Produce(topic, 0, "again")
	if got, want := harness.Values(c.ReadAll(topic)[0]), append(want, "taken", "again"); !slices.Equal(got, want) {
		t.Errorf("the topic holds %d records ending in %q, want %d", len(got), got[len(got)-3:], len(want))
	}
}

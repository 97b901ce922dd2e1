package storage

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
)

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

// handover is one log dir that brokers of both kinds write in turn.
type handover struct {
	*harness.Cluster
	t *testing.T
	// written is each topic's acknowledged records, without aborted ones.
	written map[string][]*kgo.Record
	round   int
}

// Each broker in turn serves all that the earlier ones wrote, and adds to it.
func TestKlammAndKafkaServeEachOthersLogDirs(t *testing.T) {
	h := handover{Cluster: start(t, nil, harness.Java), t: t, written: map[string][]*kgo.Record{}}
	small := []string{"segment.bytes=8000", "index.interval.bytes=500"}
	for _, topic := range []string{"plain", "transactional"} {
		h.CreateTopic(topic, 1, 1, small...)
	}
	h.CreateTopic("compacted", 1, 1, append(small, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0.01")...)
	b := h.Broker(1)
	for _, next := range []struct {
		kind harness.Kind
		stop func()
	}{{harness.Klamm, b.Stop}, {harness.Java, b.Stop}, {harness.Klamm, b.Kill}, {harness.Java, b.Kill}} {
		h.write()
		next.stop()
		if b.Kind == harness.Klamm && h.round == 2 {
			h.dump()
		}
		b.Kind = next.kind
		b.Start()
		h.WaitHealthy()
		h.verify()
		for _, complaint := range []string{"damaged", "does not match", "Found a corrupted", "Found invalid messages", "Failed to load producer snapshot"} {
			if strings.Contains(b.Log(), complaint) {
				t.Fatalf("%s says %q", b, complaint)
			}
		}
	}
}

func (h *handover) write() {
	t := h.t
	h.round++
	keep := func(records []*kgo.Record) {
		h.written[records[0].Topic] = append(h.written[records[0].Topic], records...)
	}
	serial := 0
	some := func(topic string) (records []*kgo.Record) {
		for range 12 {
			serial++
			r := record(topic, fmt.Sprint("key-", serial*7%40), compressible(h.round, "/", serial))
			if r.Headers = []kgo.RecordHeader{{Key: "round", Value: []byte{byte(h.round)}}}; serial%17 == 0 {
				r.Value = nil
			}
			// Time rises, but not steadily.
			r.Timestamp = time.Now().Add(-time.Duration(serial%5) * time.Millisecond)
			records = append(records, r)
		}
		return records
	}
	for _, name := range slices.Sorted(maps.Keys(codecs)) {
		client := producer(h.Cluster, kgo.ProducerBatchCompression(codecs[name]))
		// The other tombstones get overwritten, so a pass that the stop cuts short can leave none with a horizon.
		keep(send(t, client, &kgo.Record{Topic: "compacted", Key: []byte("gone-" + name)}))
		for range 8 {
			keep(send(t, client, some("plain")...))
			keep(send(t, client, some("compacted")...))
		}
		client.Close()
	}
	client := producer(h.Cluster, kgo.TransactionalID("writer"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	for i := range 7 {
		harness.Check(t, client.BeginTransaction())
		records, commit := send(t, client, some("transactional")...), i%2 == 0
		if harness.Check(t, client.EndTransaction(harness.Context(t), kgo.TransactionEndTry(commit))); commit {
			keep(records)
		}
	}
	harness.Eventually(t, "compaction", func() error {
		if n := len(h.read("compacted")); n > 300 {
			return fmt.Errorf("%d records remain", n)
		}
		return nil
	})
	h.read("transactional") // Waits for the last marker.
}

func (h *handover) read(topic string) []*kgo.Record {
	written := h.written[topic]
	return consume(h.t, h.Cluster, topic, written[len(written)-1].Offset, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
}

func (h *handover) verify() {
	t := h.t
	for _, topic := range []string{"plain", "transactional"} {
		wantLines(t, fmt.Sprint(topic, " from ", h.Broker(1)), describe(h.read(topic)), describe(h.written[topic]))
	}
	newest := func(records []*kgo.Record) []string {
		byKey := map[string]string{}
		for i, line := range describe(records) {
			byKey[string(records[i].Key)] = line
		}
		return slices.Sorted(maps.Values(byKey))
	}
	wantLines(t, fmt.Sprint("compacted from ", h.Broker(1)), newest(h.read("compacted")), newest(h.written["compacted"]))

	plain, admin := h.written["plain"], h.Admin()
	defer admin.Close()
	for i := 0; i < len(plain); i += 53 {
		ms := plain[i].Timestamp.UnixMilli()
		want := plain[slices.IndexFunc(plain, func(r *kgo.Record) bool { return r.Timestamp.UnixMilli() >= ms })]
		listed, err := admin.ListOffsetsAfterMilli(harness.Context(t), ms, "plain")
		if harness.Check(t, err); listed["plain"][0].Offset != want.Offset {
			t.Fatalf("%s finds time %d at %+v, want offset %d", h.Broker(1), ms, listed["plain"][0], want.Offset)
		}
	}
	h.resend()
}

// resend repeats the last batch, as its producer would, and expects it to be recognised.
func (h *handover) resend() {
	t, b := h.t, h.Broker(1)
	stored := batches(t, b.PartitionDir("plain", 0))
	last := stored[len(stored)-1]
	again := slices.Clone(last)
	clear(again[:8])
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.TimeoutMillis = -1, 30_000
	request.Topics = []kmsg.ProduceRequestTopic{{Topic: "plain", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: again}}}}
	reply, err := b.Request(harness.Context(t), request)
	harness.Check(t, err)
	answer := reply.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	if harness.Check(t, kerr.ErrorForCode(answer.ErrorCode)); answer.BaseOffset != last.FirstOffset() {
		t.Fatalf("%s put a resent batch at %d, though it is at %d", b, answer.BaseOffset, last.FirstOffset())
	}
}

// dump has Kafka's own tool read every kind of file.
func (h *handover) dump() {
	var names []string
	for topic := range h.written {
		for _, suffix := range []string{".log", ".index", ".timeindex", ".txnindex", ".snapshot"} {
			// The tool looks for an entry's time among a batch's records, and compaction may have left only its header.
			if topic != "compacted" || suffix != ".timeindex" {
				names = append(names, files(h.t, h.Broker(1).PartitionDir(topic, 0), suffix)...)
			}
		}
	}
	p := harness.Spawn(h.t, harness.Kafka39.Command(h.t, "kafka-dump-log", "--deep-iteration", "--files", strings.Join(names, ",")))
	output := p.Output()
	for _, bad := range []string{"isvalid: false", "Mismatches in", "timestamp mismatch", "out of order timestamp", "not found in the log", "invalid bytes", "Exception"} {
		// The tool holds the gaps of a compacted log against it, whoever wrote it, so those are not listed here.
		if strings.Contains(output+p.Stderr(), bad) {
			h.t.Fatalf("kafka-dump-log says %q:\n%s", bad, p.Stderr())
		}
	}
	for _, good := range []string{"endTxnMarker: ABORT", "lastStableOffset:", "currentTxnFirstOffset:", "compresscodec: zstd", "deleteHorizonMs: OptionalLong[", filepath.Base(names[0])} {
		if !strings.Contains(output, good) {
			h.t.Errorf("kafka-dump-log does not show %q", good)
		}
	}
}

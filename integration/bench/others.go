package main

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// otherLoads have no target, and run only when named.
var otherLoads = []load{
	{name: "zstd", brokers: 1, partitions: 4, turn: produce(shape{100, 300, codec(4, kgo.ZstdCompression())}, 5), about: "as lz4, with zstd"},
	{name: "gzip", brokers: 1, partitions: 4, turn: produce(shape{100, 300, codec(1, kgo.GzipCompression())}, 5), about: "as lz4, with gzip"},
	{name: "connections", brokers: 1, partitions: 4, turn: sharedPartitions(1000), about: "as single, over 1,000 connections"},
	{name: "transactions", brokers: 1, partitions: 4, turn: transactions,
		about: "4 franz-go producers, each committing transactions of 100 records of 100 bytes"},
	{name: "java-tools", brokers: 1, partitions: 4, turn: javaTools, cold: true,
		about: "kafka-producer-perf-test, then kafka-consumer-perf-test, with 5 million records of 100 bytes and their defaults; run it after a load that warms the JVM"},
}

var tlsLoad = load{name: "tls", brokers: 1, partitions: 4, turn: produce(defaultBatch, 5), about: "as default, over TLS 1.3"}

func codec(number int16, kind kgo.CompressionCodec) *wire.Codec {
	compressor, _ := kgo.DefaultCompressor(kind) // it knows both codecs
	return &wire.Codec{Number: number, Compress: func(data []byte) []byte {
		compressed, _ := compressor.Compress(new(bytes.Buffer), data)
		return compressed
	}}
}

// spread times work on many goroutines, and checks the topic's ends against the offsets it says it used.
func (t *turn) spread(workers int, work func(worker int, deadline time.Time) (records, offsets int64, err error)) []figure {
	var records, offsets atomic.Int64
	for _, end := range t.EndOffsets(t.topic) {
		offsets.Add(end)
	}
	var group errgroup.Group
	t.quiet()
	cpuBefore, start := t.cpu(), time.Now()
	for worker := range workers {
		group.Go(func() error {
			r, o, err := work(worker, start.Add(t.length))
			records.Add(r)
			offsets.Add(o)
			return err
		})
	}
	harness.Check(t.t, group.Wait())
	figures := rates(float64(records.Load()), time.Since(start), t.cpu()-cpuBefore)
	harness.Eventually(t.t, "every acknowledged record", func() error {
		missing := offsets.Load()
		for _, end := range t.EndOffsets(t.topic) {
			missing -= end
		}
		if missing != 0 {
			return fmt.Errorf("%d are missing", missing)
		}
		return nil
	})
	return figures
}

// sharedPartitions has that many producers write single records, each with one request in flight.
func sharedPartitions(producers int) func(*turn) []figure {
	return func(t *turn) []figure {
		batch, clients := shape{100, 1, nil}.encode(), make([]*client, producers)
		for i := range clients {
			clients[i] = t.newClient(i%t.partitions, batch)
			clients[i].sharesPartition = true
			defer clients[i].Close()
			harness.Check(t.t, clients[i].write(1, 1, time.Now().Add(harness.Patience)))
		}
		return t.spread(len(clients), func(worker int, deadline time.Time) (records, _ int64, err error) {
			c := clients[worker]
			before := c.written
			err = c.write(1, math.MaxInt, deadline)
			return c.written - before, c.written - before, err
		})
	}
}

func transactions(t *turn) []figure {
	const size = 100
	ctx, producers := harness.Context(t.t), make([]*kgo.Client, t.partitions)
	for i := range producers {
		producers[i] = t.Client(kgo.TransactionalID(fmt.Sprint("bench-", i)), kgo.RecordPartitioner(kgo.ManualPartitioner()),
			kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
		defer producers[i].Close()
		harness.Eventually(t.t, "a producer id", func() error {
			_, _, err := producers[i].ProducerID(ctx)
			return err
		})
	}
	return t.spread(len(producers), func(worker int, deadline time.Time) (records, offsets int64, err error) {
		for ; err == nil && time.Now().Before(deadline); records, offsets = records+size, offsets+size+1 { // and the marker
			err = commit(ctx, producers[worker], t.topic, int32(worker), size)
		}
		return records, offsets, err
	})
}

func commit(ctx context.Context, producer *kgo.Client, topic string, partition int32, size int) error {
	if err := producer.BeginTransaction(); err != nil {
		return err
	}
	records, value := make([]*kgo.Record, size), make([]byte, 100)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Partition: partition, Value: value}
	}
	if err := producer.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	return producer.EndTransaction(ctx, kgo.TryCommit)
}

func coldReads(t *turn) []figure {
	var clients []*client
	readers := t.partitions / 2
	for p := range t.partitions {
		if p >= readers {
			clients = append(clients, t.newClient(p, defaultBatch.encode()))
			continue
		}
		c := t.newClient(p, bulkBatch.encode())
		harness.Check(t.t, c.write(5, turnBytes/2/readers/len(c.batch), time.Now().Add(harness.Patience)))
		harness.Check(t.t, dropFromCache(t.Brokers[0].PartitionDir(t.topic, c.partition)))
		clients = append(clients, c)
	}
	t.quiet()
	var reading, read, written atomic.Int64
	reading.Store(int64(readers))
	start := time.Now()
	t.each(clients, func(c *client) (err error) {
		if int(c.partition) < readers {
			defer reading.Add(-1)
			read.Add(c.written)
			return c.readAll(false)
		}
		for err == nil && reading.Load() > 0 {
			err = c.write(5, 100, start.Add(harness.Patience))
		}
		written.Add(c.written)
		return err
	})
	wall := time.Since(start).Seconds()
	t.verify(clients)
	return []figure{{readPerSecond, float64(read.Load()) / wall}, {"records/s written", float64(written.Load()) / wall}}
}

var (
	producerSummary = regexp.MustCompile(`(?m)^(\d+) records sent, ([\d.]+) records/sec.*99\.9th`)
	consumerSummary = regexp.MustCompile(`(?m), (\d+), [\d.]+, \d+, \d+, [\d.]+, ([\d.]+)$`)
)

func javaTools(t *turn) (figures []figure) {
	const records = 5_000_000
	run := func(role string, summary *regexp.Regexp, args ...string) {
		cmd := harness.Kafka39.Command(t.t, "kafka-"+role+"-perf-test", append(args, "--topic", t.topic)...)
		// The launchers' own flags are for a quick start, not for speed.
		cmd.Env = append(cmd.Environ(), "KAFKA_JVM_PERFORMANCE_OPTS=-server")
		t.quiet()
		before := t.cpu()
		out := harness.Run(t.t, cmd)
		cpu, found := t.cpu()-before, summary.FindStringSubmatch(out)
		if found == nil || found[1] != strconv.Itoa(records) {
			t.t.Fatalf("the %s did not move %d records:\n%s", role, records, out)
		}
		rate, err := strconv.ParseFloat(found[2], 64)
		harness.Check(t.t, err)
		figures = append(figures, figure{role + ": " + perSecond, rate}, figure{role + ": " + perCPUSecond, records / cpu.Seconds()})
	}
	run("producer", producerSummary, "--num-records", strconv.Itoa(records), "--record-size", "100", "--throughput", "-1",
		"--producer-props", "bootstrap.servers="+t.Bootstrap())
	run("consumer", consumerSummary, "--messages", strconv.Itoa(records), "--bootstrap-server", t.Bootstrap())
	return figures
}

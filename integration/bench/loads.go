package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"

	"github.com/pierrec/lz4/v4"

	"github.com/klamm/klamm/integration/internal/wire"
)

// load is one kind of work. Unless it says otherwise, each connection has a partition to itself.
type load struct {
	name, about         string
	brokers, partitions int
	turn                func(*turn) []figure // the first figure tells when warming is done
	settings            []string             // of the topic
	cold                bool                 // nothing to warm
}

var loads = []load{
	{name: "single", brokers: 1, partitions: 16, turn: produce(shape{100, 1, nil}, 1),
		about: "100-byte records, one a batch, 16 connections with 1 request in flight"},
	{name: "default", brokers: 1, partitions: 4, turn: produce(defaultBatch, 5),
		about: "100-byte records in 16 KiB batches, 4 connections with 5 requests in flight"},
	{name: "lz4", brokers: 1, partitions: 4, turn: produce(shape{100, 300, &lz4Codec}, 5),
		about: "100-byte records, 300 a batch, LZ4, 4 connections with 5 requests in flight"},
	{name: "bulk", brokers: 1, partitions: 4, turn: produce(bulkBatch, 5),
		about: "1 kB records, 500 a batch, 4 connections with 5 requests in flight"},
	{name: "consume", brokers: 1, partitions: 4, turn: consume,
		about: "1 kB records from the page cache in 1 MiB fetches, 4 connections"},
	{name: "cold", brokers: 1, partitions: 4, turn: coldReads,
		about: "two connections read 512 MiB that was dropped from the page cache, while two write default batches"},
	{name: "start", brokers: 1, partitions: 1, turn: restart, cold: true,
		about: "from starting the process, after a clean stop, to the first acknowledged write"},
	{name: replicatedLoad, brokers: 3, partitions: 6, turn: produce(defaultBatch, 5),
		about: "the default batches to three brokers with 3 replicas, 6 connections; CPU is that of all three"},
	{name: "latency", brokers: 3, partitions: 1, turn: latency,
		about: "one record from a producer to a waiting consumer, with 3 replicas"},
	{name: "synced", brokers: 3, partitions: 1, turn: sharedPartitions(32), settings: []string{"flush.messages=1"},
		about: "32 producers write single records to one partition with 3 replicas and flush.messages=1"},
	{name: steadyLoad, brokers: 3, partitions: 6, settings: []string{fmt.Sprint("segment.bytes=", steadySegmentBytes)}},
}

const replicatedLoad = "replicated"

func namesOf(loads []load) (names []string) {
	for _, l := range loads {
		names = append(names, l.name)
	}
	return names
}

// The loads that have targets run by default.
var (
	usualNames = append(namesOf(loads), partitionsLoad, "topics", "groups", "segments", "producers", machineLoad)
	otherNames = append(namesOf(otherLoads), tlsLoad.name, "scale")
)

// shape describes a batch.
type shape struct {
	valueBytes, records int
	codec               *wire.Codec
}

var (
	defaultBatch = shape{100, 148, nil} // the most that fit the Java producer's 16 KiB
	bulkBatch    = shape{1000, 500, nil}
)

// encode fills the batch with text that compresses as application events do.
func (s shape) encode() []byte {
	random := rand.New(rand.NewPCG(1, 1))
	actions := []string{"view", "search", "add-to-cart", "checkout", "log-in"}
	values := make([][]byte, s.records)
	for i := range values {
		for len(values[i]) < s.valueBytes {
			values[i] = fmt.Appendf(values[i], `{"user":%d,"action":%q,"session":"%x","ms":%d}`,
				random.IntN(1e6), actions[random.IntN(len(actions))], random.Uint32(), random.IntN(1e3))
		}
		values[i] = values[i][:s.valueBytes]
	}
	return wire.CompressedBatch(s.codec, wire.NoProducer, -1, values...)
}

// lz4Codec uses the Java producer's block size.
var lz4Codec = wire.Codec{Number: 3, Compress: func(data []byte) []byte {
	var frame bytes.Buffer
	writer := lz4.NewWriter(&frame)
	// Writing to memory cannot fail, and the brokers check the result.
	_ = writer.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))
	_, _ = writer.Write(data)
	_ = writer.Close()
	return frame.Bytes()
}}

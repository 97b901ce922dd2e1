package wire

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The requests below are about one partition, at versions that Kafka 2.8 serves too.

// AnyEpoch asks a broker not to check the leader epoch.
const AnyEpoch int32 = -1

// Produce writes one batch, and lets the broker wait up to timeout for its followers.
func Produce(topic string, partition int32, acks int16, timeout time.Duration, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 9, Acks: acks, TimeoutMillis: int32(timeout.Milliseconds()),
		Topics: []kmsg.ProduceRequestTopic{{Topic: topic,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}}}}
}

// Produced is the partition's part of the reply to Produce.
func Produced(response kmsg.Response) kmsg.ProduceResponseTopicPartition {
	return response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
}

// Fetch reads up to 1 MiB as a consumer, waiting up to wait for the first byte.
func Fetch(topic string, partition, leaderEpoch int32, offset int64, wait time.Duration) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.CurrentLeaderEpoch, p.FetchOffset, p.PartitionMaxBytes = partition, leaderEpoch, offset, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MinBytes, request.MaxBytes, request.MaxWaitMillis = 12, 1, 1<<20, int32(wait.Milliseconds())
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return request
}

// Fetched is the partition's part of the reply to Fetch.
func Fetched(response kmsg.Response) kmsg.FetchResponseTopicPartition {
	fetch := response.(*kmsg.FetchResponse)
	if fetch.ErrorCode != 0 {
		return kmsg.FetchResponseTopicPartition{ErrorCode: fetch.ErrorCode}
	}
	return fetch.Topics[0].Partitions[0]
}

var decompressor = kgo.DefaultDecompressor()

// Records checks the CRCs of what was fetched and returns the records from offset on.
func Records(fetched kmsg.FetchResponseTopicPartition, offset int64) ([]*kgo.Record, error) {
	partition, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: offset}, &fetched, decompressor, nil)
	return partition.Records, partition.Err
}

// LatestOffset asks for the high watermark.
func LatestOffset(topic string, partition, leaderEpoch int32) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{Version: 6, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: topic,
		Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: leaderEpoch, Timestamp: -1}}}}}
}

// Listed is the partition's part of the reply to LatestOffset.
func Listed(response kmsg.Response) kmsg.ListOffsetsResponseTopicPartition {
	return response.(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
}

// Metadata asks about one topic, without creating it.
func Metadata(topic string) *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Version: 11, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
}

// Producer is an idempotent producer's identity.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoProducer marks a batch that is not idempotent; its sequence is -1.
var NoProducer = Producer{-1, -1}

// NewProducer asks the broker for a producer id.
func (c *Conn) NewProducer() (Producer, error) {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.Version = 4
	response, err := c.Do(request)
	if err != nil {
		return NoProducer, err
	}
	reply := response.(*kmsg.InitProducerIDResponse)
	if err := kerr.ErrorForCode(reply.ErrorCode); err != nil {
		return NoProducer, fmt.Errorf("ask %s for a producer id: %w", c.addr, err)
	}
	return Producer{reply.ProducerID, reply.ProducerEpoch}, nil
}

// Batch encodes values as one uncompressed record batch.
func Batch(producer Producer, sequence int32, values ...[]byte) []byte {
	return CompressedBatch(nil, producer, sequence, values...)
}

// Codec is a compression and its number in a batch's attributes.
type Codec struct {
	Number   int16
	Compress func([]byte) []byte
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// CompressedBatch is Batch with a codec, or with none if that is nil.
func CompressedBatch(codec *Codec, producer Producer, sequence int32, values ...[]byte) []byte {
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: producer.ID, ProducerEpoch: producer.Epoch, FirstSequence: sequence,
		NumRecords: int32(len(values)), LastOffsetDelta: int32(len(values) - 1),
	}
	for i, value := range values {
		record := kmsg.Record{OffsetDelta: int32(i), Value: value}
		record.Length = int32(len(record.AppendTo(nil)) - 1) // less the one byte of a zero length
		batch.Records = record.AppendTo(batch.Records)
	}
	if codec != nil {
		batch.Attributes, batch.Records = codec.Number, codec.Compress(batch.Records)
	}
	encoded := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(encoded[8:], uint32(len(encoded)-12))
	binary.BigEndian.PutUint32(encoded[17:], crc32.Checksum(encoded[21:], castagnoli))
	return encoded
}

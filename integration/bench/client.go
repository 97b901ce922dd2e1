package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/bits"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/logfile"
	"github.com/klamm/klamm/integration/internal/wire"
)

// Where a batch has these fields. The checksum covers all that follows it.
const crcAt, attributesAt, producerIDAt, producerEpochAt, sequenceAt, recordCountAt = 17, 21, 43, 51, 53, 57

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// client is an idempotent producer, or a consumer, of one partition. It sends one batch over and over, and
// changes only its sequence and checksum while it is timed.
type client struct {
	*wire.Conn
	topic     string
	partition int32
	// sharesPartition says that others write there too, so that it cannot know its offsets.
	sharesPartition bool
	request         *kmsg.ProduceRequest
	frame           []byte
	batch           logfile.Batch // inside frame
	// crc is the checksum with sequence 0. A CRC is linear, so each bit of a sequence flips a fixed set of its bits.
	crc           uint32
	crcFlips      [31]uint32
	sent, written int64 // records, and those acknowledged
}

func (t *turn) newClient(partition int, batch []byte) *client {
	c := &client{Conn: t.dial(partition), topic: t.topic, partition: int32(partition)}
	c.request = wire.Produce(t.topic, c.partition, -1, harness.Patience, batch)
	c.frame = wire.Encode(c.request)
	c.batch = c.frame[bytes.LastIndex(c.frame, batch):][:len(batch)]
	var producer wire.Producer
	harness.Eventually(t.t, "a producer id", func() (err error) {
		producer, err = c.NewProducer()
		return err
	})
	c.become(producer)
	for bit := range c.crcFlips {
		c.crcFlips[bit] = c.checksumWith(1<<bit) ^ c.crc
	}
	return c
}

func (t *turn) dial(partition int) *wire.Conn {
	conn := wire.New(t.leader(partition).SecureAddr(), harness.Patience)
	conn.TLS = t.tls
	return conn
}

// consumerOf returns a client that reads what the producer writes, on a connection of its own.
func (t *turn) consumerOf(producer *client) *client {
	return &client{Conn: t.dial(int(producer.partition)), topic: t.topic, partition: producer.partition, batch: bytes.Clone(producer.batch)}
}

// become makes the next batch the first of that producer.
func (c *client) become(producer wire.Producer) {
	binary.BigEndian.PutUint64(c.batch[producerIDAt:], uint64(producer.ID))
	binary.BigEndian.PutUint16(c.batch[producerEpochAt:], uint16(producer.Epoch))
	c.crc, c.sent = c.checksumWith(0), 0
}

func (c *client) checksumWith(sequence uint32) uint32 {
	binary.BigEndian.PutUint32(c.batch[sequenceAt:], sequence)
	return crc32.Checksum(c.batch[attributesAt:], castagnoli)
}

// send sends the batch under the next sequence.
func (c *client) send() error {
	crc := c.crc
	for rest := uint32(c.sent); rest != 0; rest &= rest - 1 {
		crc ^= c.crcFlips[bits.TrailingZeros32(rest)]
	}
	binary.BigEndian.PutUint32(c.batch[crcAt:], crc)
	binary.BigEndian.PutUint32(c.batch[sequenceAt:], uint32(c.sent))
	c.sent += int64(c.batch.Records())
	return c.SendEncoded(c.frame)
}

// isOwn reports whether a fetched batch is what the partition's only producer sent for its offset.
func (c *client) isOwn(batch logfile.Batch) bool {
	return bytes.Equal(batch[attributesAt:sequenceAt], c.batch[attributesAt:sequenceAt]) && bytes.Equal(batch[recordCountAt:], c.batch[recordCountAt:]) &&
		int64(binary.BigEndian.Uint32(batch[sequenceAt:])) == batch.FirstOffset()
}

// write keeps requests in flight until it has sent the limit or time is up.
func (c *client) write(inFlight, limit int, deadline time.Time) error {
	for sent, answered := 0, 0; ; answered++ {
		for ; sent-answered < inFlight && sent < limit && time.Now().Before(deadline); sent++ {
			if err := c.send(); err != nil {
				return err
			}
		}
		if answered == sent {
			return nil
		}
		if err := c.acknowledgement(); err != nil {
			return err
		}
	}
}

func (c *client) acknowledgement() error {
	response, err := c.Receive(c.request)
	if err != nil {
		return err
	}
	reply := wire.Produced(response)
	if err := kerr.ErrorForCode(reply.ErrorCode); err != nil {
		return fmt.Errorf("produce to partition %d: %w", c.partition, err)
	}
	if reply.BaseOffset != c.written && !c.sharesPartition {
		return fmt.Errorf("partition %d gave offset %d when %d was due", c.partition, reply.BaseOffset, c.written)
	}
	c.written += int64(c.batch.Records())
	return nil
}

// readAll fetches the whole partition and counts its records. Comparing them
// with what was sent costs the client too much to do while timed.
func (c *client) readAll(compare bool) error {
	for next := int64(0); next < c.written; {
		response, err := c.Do(wire.Fetch(c.topic, c.partition, wire.AnyEpoch, next, 0))
		if err != nil {
			return err
		}
		if next, err = c.count(response, next, compare); err != nil {
			return err
		}
	}
	return nil
}

// count returns the offset after a fetch that must have brought records from next on.
func (c *client) count(response kmsg.Response, next int64, compare bool) (int64, error) {
	reply := wire.Fetched(response)
	batches := logfile.Split(reply.RecordBatches)
	if len(batches) == 0 {
		return 0, fmt.Errorf("partition %d gave nothing at offset %d, with error code %d", c.partition, next, reply.ErrorCode)
	}
	for _, batch := range batches {
		if batch.FirstOffset() != next || compare && !c.isOwn(batch) {
			return 0, fmt.Errorf("partition %d gave the wrong batch at offset %d", c.partition, next)
		}
		next = batch.NextOffset()
	}
	return next, nil
}

package compat

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Bits of a batch's attributes.
const (
	gzipped       = 1
	logAppendTime = 8
	transactional = 16
	control       = 32
)

// draft is a batch that a script may still spoil.
type draft struct {
	kmsg.RecordBatch
	records []kmsg.Record
	// trailer follows the records, inside the compression.
	trailer []byte
}

// newDraft holds count records, 10 ms apart from the given time on.
func newDraft(at int64, count int) *draft {
	d := &draft{RecordBatch: kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, FirstTimestamp: past + at, MaxTimestamp: past + at + 10*int64(count-1),
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: int32(count), LastOffsetDelta: int32(count - 1),
	}}
	for i := range count {
		d.records = append(d.records, kmsg.Record{
			OffsetDelta: int32(i), TimestampDelta64: 10 * int64(i), Key: []byte("key"), Value: fmt.Append(nil, "value ", at, " ", i),
		})
	}
	return d
}

func (d *draft) from(p producer, sequence int32) *draft {
	d.ProducerID, d.ProducerEpoch, d.FirstSequence = p.id, p.epoch, sequence
	return d
}

func (d *draft) with(attributes int16) *draft {
	d.Attributes |= attributes
	return d
}

var codecs = map[int16]kgo.CompressionCodec{1: kgo.GzipCompression(), 2: kgo.SnappyCompression(), 3: kgo.Lz4Compression(), 4: kgo.ZstdCompression()}

func (d *draft) encode() []byte {
	header := d.RecordBatch
	for _, r := range d.records {
		r.Length = int32(len(r.AppendTo(nil)) - 1) // less the one byte of a zero length
		header.Records = r.AppendTo(header.Records)
	}
	header.Records = append(header.Records, d.trailer...)
	if codec, known := codecs[d.Attributes&7]; known {
		compressor, _ := kgo.DefaultCompressor(codec) // which fails only for an unknown codec
		header.Records, _ = compressor.Compress(new(bytes.Buffer), header.Records)
	}
	return sealed(header.AppendTo(nil))
}

// sealed fills in a batch's length and checksum.
func sealed(batch []byte) []byte {
	binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

// message is one record in format 0 or 1.
func message(magic, attributes int8, offset int64, value []byte) []byte {
	encoded := (&kmsg.MessageV0{Offset: offset, Attributes: attributes, Key: []byte("key"), Value: value}).AppendTo(nil)
	if magic == 1 {
		encoded = (&kmsg.MessageV1{Offset: offset, Magic: 1, Attributes: attributes, Timestamp: past + offset, Key: []byte("key"), Value: value}).AppendTo(nil)
	}
	binary.BigEndian.PutUint32(encoded[8:], uint32(len(encoded)-12))
	binary.BigEndian.PutUint32(encoded[12:], crc32.ChecksumIEEE(encoded[16:]))
	return encoded
}

func messageSet(magic int8) []byte {
	return slices.Concat(message(magic, 0, 0, []byte("old")), message(magic, 0, 1, []byte("older")))
}

func gzippedMessageSet(magic int8) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(messageSet(magic)) // a buffer cannot fail
	_ = w.Close()
	return message(magic, gzipped, 1, packed.Bytes())
}

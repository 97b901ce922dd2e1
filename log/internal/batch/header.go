// Package batch reads, checks and builds record batches in Kafka's three
// message formats. No input makes it panic or allocate without bound.
//
// It does no I/O and reads no clock, and its functions are safe for concurrent use.
//
// A batch of format 2, by byte position:
//
//	 0 base offset    8 length        12 leader epoch   16 magic   17 CRC-32C
//	21 attributes    23 last delta    27 base time      35 max time
//	43 producer id   51 epoch         53 base sequence  57 count   61 records
//
// The checksum covers byte 21 onwards. Formats 0 and 1 are in legacy.go.
package batch

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/klamm/klamm/log/internal/codec"
)

// HeaderSize is the size of a format 2 header, and enough to parse any format.
const HeaderSize = 61

// MagicAt is the position of the format number in every format.
const MagicAt = 16

const (
	lengthAt, epochAt, crcAt, attributesAt, lastDeltaAt = 8, 12, 17, 21, 23
	baseTimeAt, maxTimeAt, producerAt, producerEpochAt  = 27, 35, 43, 51
	sequenceAt, countAt                                 = 53, 57
	prefixSize                                          = 12 // Offset and length.
)

// Bits of a batch's attributes.
const (
	codecMask         = 0x07
	FlagLogAppendTime = 0x08
	FlagTransactional = 0x10
	FlagControl       = 0x20
	// FlagDeleteHorizon means that BaseTimestamp is when compaction may drop tombstones and markers (KIP-534).
	FlagDeleteHorizon = 0x40
)

// ErrShort means that the bytes end before the batch does. It wraps ErrCorrupt.
var ErrShort = fmt.Errorf("%w: it is cut short", ErrCorrupt)

var (
	big        = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Header describes a batch. A message of format 0 or 1 is a batch too: it has
// no producer or epoch, and both offsets are that of its last record.
type Header struct {
	BaseOffset, LastOffset      int64
	BaseTimestamp, MaxTimestamp int64
	ProducerID                  int64
	Size                        int // The whole batch, header included.
	LeaderEpoch                 int32
	BaseSequence, Count         int32
	CRC                         uint32
	ProducerEpoch, Attributes   int16
	Magic                       int8
}

// Parse reads the header at the start of b, which need not hold the whole batch.
func (h *Header) Parse(b []byte) error {
	if len(b) <= MagicAt {
		return ErrShort
	}
	length := int32(big.Uint32(b[lengthAt:]))
	h.Magic, h.Size = int8(b[MagicAt]), prefixSize+int(length)
	h.BaseOffset = int64(big.Uint64(b))
	switch {
	case h.Magic == 0 || h.Magic == 1:
		return h.parseLegacy(b)
	case h.Magic != 2:
		return fmt.Errorf("%w: unknown message format %d", ErrCorrupt, h.Magic)
	case h.Size < HeaderSize:
		return fmt.Errorf("%w: length %d is less than a header", ErrCorrupt, length)
	case len(b) < HeaderSize:
		return ErrShort
	}
	h.LeaderEpoch = int32(big.Uint32(b[epochAt:]))
	h.CRC = big.Uint32(b[crcAt:])
	h.Attributes = int16(big.Uint16(b[attributesAt:]))
	h.LastOffset = h.BaseOffset + int64(int32(big.Uint32(b[lastDeltaAt:])))
	h.BaseTimestamp = int64(big.Uint64(b[baseTimeAt:]))
	h.MaxTimestamp = int64(big.Uint64(b[maxTimeAt:]))
	h.ProducerID = int64(big.Uint64(b[producerAt:]))
	h.ProducerEpoch = int16(big.Uint16(b[producerEpochAt:]))
	h.BaseSequence = int32(big.Uint32(b[sequenceAt:]))
	h.Count = int32(big.Uint32(b[countAt:]))
	return nil
}

// ParseWhole reads the header at the start of b and checks the batch's checksum.
func (h *Header) ParseWhole(b []byte) error {
	if err := h.Parse(b); err != nil {
		return err
	}
	if h.Size > len(b) {
		return ErrShort
	}
	from, table := h.Checksummed()
	return h.CheckCRC(crc32.Checksum(b[from:h.Size], table))
}

// Checksummed returns where the checksummed bytes begin, and the polynomial.
func (h *Header) Checksummed() (from int, table *crc32.Table) {
	if h.Magic < 2 {
		return MagicAt, crc32.IEEETable
	}
	return attributesAt, castagnoli
}

// CheckCRC compares a computed checksum with the stored one.
func (h *Header) CheckCRC(sum uint32) error {
	if sum != h.CRC {
		return fmt.Errorf("%w: stored checksum %08x, computed %08x", ErrCorrupt, h.CRC, sum)
	}
	return nil
}

// Codec returns the batch's compression type.
func (h *Header) Codec() codec.Codec { return codec.Codec(h.Attributes & codecMask) }

// Has reports whether an attribute flag is set.
func (h *Header) Has(flag int16) bool { return h.Attributes&flag != 0 }

// LastSequence returns the sequence number of the last offset. Sequences wrap to zero.
func (h *Header) LastSequence() int32 {
	if h.BaseSequence < 0 {
		return -1
	}
	return int32((int64(h.BaseSequence) + h.LastOffset - h.BaseOffset) & math.MaxInt32)
}

// WriteHeaderAndCRC writes h over the header of the format 2 batch b, with b's size and checksum.
func (h *Header) WriteHeaderAndCRC(b []byte) {
	h.Magic, h.Size = 2, len(b)
	big.PutUint64(b, uint64(h.BaseOffset))
	big.PutUint32(b[lengthAt:], uint32(len(b)-prefixSize))
	big.PutUint32(b[epochAt:], uint32(h.LeaderEpoch))
	b[MagicAt] = 2
	big.PutUint16(b[attributesAt:], uint16(h.Attributes))
	big.PutUint32(b[lastDeltaAt:], uint32(h.LastOffset-h.BaseOffset))
	big.PutUint64(b[baseTimeAt:], uint64(h.BaseTimestamp))
	big.PutUint64(b[maxTimeAt:], uint64(h.MaxTimestamp))
	big.PutUint64(b[producerAt:], uint64(h.ProducerID))
	big.PutUint16(b[producerEpochAt:], uint16(h.ProducerEpoch))
	big.PutUint32(b[sequenceAt:], uint32(h.BaseSequence))
	big.PutUint32(b[countAt:], uint32(h.Count))
	h.CRC = crc32.Checksum(b[attributesAt:], castagnoli)
	big.PutUint32(b[crcAt:], h.CRC)
}

// SetOffsetAndEpoch gives the format 2 batch b its offset and epoch, which lie outside the checksum.
func (h *Header) SetOffsetAndEpoch(b []byte, baseOffset int64, leaderEpoch int32) {
	h.LastOffset += baseOffset - h.BaseOffset
	h.BaseOffset, h.LeaderEpoch = baseOffset, leaderEpoch
	big.PutUint64(b, uint64(baseOffset))
	big.PutUint32(b[epochAt:], uint32(leaderEpoch))
}

// HasCompactedRecords reports whether compaction has removed records from the batch.
func (h *Header) HasCompactedRecords() bool {
	return h.Magic == 2 && int64(h.Count) <= h.LastOffset-h.BaseOffset
}

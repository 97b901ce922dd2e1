package wire

import "encoding/binary"

// Positions in a record batch. Older message formats share the length and the magic.
const (
	batchLengthAt   = 8
	batchEpochAt    = 12
	batchMagicAt    = 16
	batchFlagsAt    = 22 // the low byte of the attributes
	batchProducerAt = 43
	batchSequenceAt = 53
	batchHeaderSize = 61
)

// BatchProducer returns the producer id and first sequence that a batch claims,
// or false if it has none. It validates nothing: that is the log's job.
func BatchProducer(batch []byte) (producerID int64, sequence int32, ok bool) {
	if len(batch) < batchHeaderSize || batch[batchMagicAt] != 2 {
		return 0, 0, false
	}
	producerID = int64(binary.BigEndian.Uint64(batch[batchProducerAt:]))
	return producerID, int32(binary.BigEndian.Uint32(batch[batchSequenceAt:])), producerID >= 0
}

// BatchIsTransactional reports whether a batch claims to belong to a transaction.
func BatchIsTransactional(batch []byte) bool {
	const transactional = 0x10
	return len(batch) >= batchHeaderSize && batch[batchMagicAt] == 2 && batch[batchFlagsAt]&transactional != 0
}

// BatchesThroughEpoch cuts records before the first batch of a later leader epoch.
func BatchesThroughEpoch(records []byte, leaderEpoch int32) []byte {
	for at := 0; len(records)-at > batchMagicAt; {
		batch := records[at:]
		if batch[batchMagicAt] == 2 && int32(binary.BigEndian.Uint32(batch[batchEpochAt:])) > leaderEpoch {
			return records[:at]
		}
		at += batchEpochAt + int(binary.BigEndian.Uint32(batch[batchLengthAt:]))
	}
	return records
}

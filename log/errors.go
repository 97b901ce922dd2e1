package log

import (
	"errors"

	"github.com/klamm/klamm/log/internal/logdir"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/producer"
)

// Errors to test for with errors.Is. The returned error names the cause.
var (
	// ErrOffsetOutOfRange is an offset below the log's start or above its end.
	ErrOffsetOutOfRange = errors.New("offset is out of range")
	// ErrCorruptBatch is a bad checksum or length, on the wire or on disk.
	ErrCorruptBatch = batch.ErrCorrupt
	// ErrInvalidRecord is an intact batch that breaks a rule.
	ErrInvalidRecord = batch.ErrInvalidRecord
	// ErrBatchTooLarge is a batch above max.message.bytes, or one that decompresses to an excessive size.
	ErrBatchTooLarge = batch.ErrTooLarge
	// ErrBatchExceedsSegment is an append above segment.bytes.
	ErrBatchExceedsSegment = errors.New("record batch is larger than a segment")
	// ErrInvalidTimestamp is a timestamp outside the topic's bounds.
	ErrInvalidTimestamp = batch.ErrInvalidTimestamp
	// ErrUnsupportedCompression is a codec that the request's version cannot carry.
	ErrUnsupportedCompression = batch.ErrUnsupportedCompression
	// ErrOutOfOrderSequence is a gap in an idempotent producer's sequence.
	ErrOutOfOrderSequence = producer.ErrOutOfOrderSequence
	// ErrStaleProducerEpoch is a write by a producer that has been replaced.
	ErrStaleProducerEpoch = producer.ErrStaleEpoch
	// ErrInvalidTransactionState is a plain write by a producer with an open transaction.
	ErrInvalidTransactionState = producer.ErrInvalidTransactionState
	// ErrCoordinatorFenced is a marker from a transaction coordinator that has been replaced.
	ErrCoordinatorFenced = producer.ErrCoordinatorFenced
	// ErrInconsistentTopicID means the folder belongs to another topic of the same name.
	ErrInconsistentTopicID = errors.New("inconsistent topic id")
	// ErrStorage is any I/O failure, an offline dir or a full disk.
	ErrStorage = logdir.ErrStorage
	// ErrStalled is an ErrStorage that ends when the disk responds again.
	ErrStalled = logdir.ErrStalled
	// ErrUnknownDir is a path that is not one of the broker's log dirs.
	ErrUnknownDir = errors.New("not a log dir of this broker")
	// ErrClosed means the log was closed or deleted.
	ErrClosed = errors.New("log is closed")
)

// BadRecords returns the indexes of the records, the first 1,000 at most, that
// an error from Validate rejects (KIP-467). It is nil if the batch as a whole is at fault.
func BadRecords(err error) []int32 {
	if rejected, ok := errors.AsType[*batch.RecordsError](err); ok {
		return rejected.Records
	}
	return nil
}

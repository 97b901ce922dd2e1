// Package errcode maps Go errors to Kafka error codes. Handlers then translate a code that an older
// request version does not know. It holds no state, so it is safe for concurrent use.
package errcode

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/log"
)

// maxMessageBytes keeps a message that quotes its input inside the protocol's string limit.
const maxMessageBytes = 4096

var domain = []struct {
	cause error
	code  *kerr.Error
}{
	{log.ErrOffsetOutOfRange, kerr.OffsetOutOfRange},
	{log.ErrClosed, kerr.NotLeaderForPartition},
	{log.ErrStorage, kerr.KafkaStorageError},
	{log.ErrUnknownDir, kerr.LogDirNotFound},
	{log.ErrCorruptBatch, kerr.CorruptMessage},
	{log.ErrInvalidRecord, kerr.InvalidRecord},
	{log.ErrBatchTooLarge, kerr.MessageTooLarge},
	{log.ErrBatchExceedsSegment, kerr.RecordListTooLarge},
	{log.ErrInvalidTimestamp, kerr.InvalidTimestamp},
	{log.ErrUnsupportedCompression, kerr.UnsupportedCompressionType},
	{log.ErrOutOfOrderSequence, kerr.OutOfOrderSequenceNumber},
	{log.ErrStaleProducerEpoch, kerr.InvalidProducerEpoch},
	{log.ErrInvalidTransactionState, kerr.InvalidTxnState},
	{log.ErrCoordinatorFenced, kerr.TransactionCoordinatorFenced},
	{log.ErrInconsistentTopicID, kerr.InconsistentTopicID},
	{coordinator.ErrTopicExists, kerr.TopicAlreadyExists},
	{coordinator.ErrTopicDeleting, kerr.TopicAlreadyExists},
	{coordinator.ErrNoTopic, kerr.UnknownTopicOrPartition},
	{coordinator.ErrConflict, kerr.InvalidPartitions},
	{coordinator.ErrInvalidPath, kerr.InvalidRequest},
	{coordinator.ErrNeedsNewerProtocol, kerr.InvalidRequest},
	{coordinator.ErrTooLarge, kerr.InvalidRequest},
	{coordinator.ErrListFull, kerr.PolicyViolation},
	{coordinator.ErrUnavailable, kerr.RequestTimedOut},
	{context.DeadlineExceeded, kerr.RequestTimedOut},
	{context.Canceled, kerr.RequestTimedOut},
}

// explained is a code with a message of our own.
type explained struct {
	code    *kerr.Error
	message string
}

func (e *explained) Error() string { return e.message }
func (e *explained) Unwrap() error { return e.code }

// New returns an error that answers with code and the formatted message.
func New(code *kerr.Error, format string, args ...any) error {
	return &explained{code, fmt.Sprintf(format, args...)}
}

// Kafka returns the Kafka error that stands for a non-nil err.
func Kafka(err error) *kerr.Error {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code
	}
	for _, d := range domain {
		if errors.Is(err, d.cause) {
			return d.code
		}
	}
	return kerr.UnknownServerError
}

// Of returns the wire code for err, 0 for nil.
func Of(err error) int16 {
	if err == nil {
		return 0
	}
	return Kafka(err).Code
}

// Explain returns the wire code for err and the text for the reply's message field.
func Explain(err error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	text := err.Error()
	if len(text) > maxMessageBytes {
		text = strings.ToValidUTF8(text[:maxMessageBytes], "") + "..."
	}
	return Of(err), &text
}

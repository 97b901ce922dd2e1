package batch

import "errors"

// The ways in which bytes offered as records can be rejected.
var (
	ErrCorrupt                = errors.New("corrupt record batch")
	ErrInvalidRecord          = errors.New("invalid record")
	ErrTooLarge               = errors.New("record batch is too large")
	ErrInvalidTimestamp       = errors.New("timestamp is out of range")
	ErrUnsupportedCompression = errors.New("unsupported compression type")
)

// maxRejected bounds the records that a RecordsError lists.
const maxRejected = 1000

// RecordsError is an error caused by particular records of a batch (KIP-467).
type RecordsError struct {
	error
	// Records holds their indexes in the batch.
	Records []int32
}

// Unwrap returns the cause.
func (r *RecordsError) Unwrap() error { return r.error }

package batch

import "errors"

// The ways in which bytes offered as records can be refused.
var (
	ErrCorrupt                = errors.New("corrupt record batch")
	ErrInvalidRecord          = errors.New("invalid record")
	ErrTooLarge               = errors.New("record batch is too large")
	ErrInvalidTimestamp       = errors.New("timestamp is out of range")
	ErrUnsupportedCompression = errors.New("unsupported compression type")
)

// maxRefused bounds the records that a Refusal lists.
const maxRefused = 1000

// Refusal is an error that particular records of a batch are to blame for.
type Refusal struct {
	error
	// Records holds their indexes in the batch.
	Records []int32
}

// Unwrap returns the cause.
func (r *Refusal) Unwrap() error { return r.error }

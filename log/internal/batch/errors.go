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

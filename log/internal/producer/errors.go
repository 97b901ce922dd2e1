package producer

import "errors"

// The ways in which a producer's batch can be refused.
var (
	ErrOutOfOrderSequence      = errors.New("out of order sequence number")
	ErrStaleEpoch              = errors.New("stale producer epoch")
	ErrInvalidTransactionState = errors.New("invalid transaction state")
	ErrCoordinatorFenced       = errors.New("transaction coordinator is fenced")
)

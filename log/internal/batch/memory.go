package batch

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/klamm/klamm/log/internal/codec"
)

// commonBatchBytes is above what nearly every batch decompresses to.
const commonBatchBytes = maxPooledBytes

var (
	// decompressSlots bounds how many batches of the usual size are held decompressed at once.
	decompressSlots = make(chan struct{}, 2*runtime.GOMAXPROCS(0))
	// largeBatchMu admits one larger batch at a time, without using a slot.
	largeBatchMu sync.Mutex
	// largeScratch holds buffers that are never outgrown, since growing to such a size takes several times as much.
	largeScratch = sync.Pool{New: func() any { return new(make([]byte, 0, largeScratchBytes)) }}
)

// largeScratchBytes leaves room for the one block by which a codec may overshoot its limit.
const largeScratchBytes = MaxIncomingBytes + 8<<20

// inflatedError says that a batch decompresses to more than the limit it was tried with.
type inflatedError struct{ error }

func (e inflatedError) Unwrap() error { return e.error }

func errInflated(limit int) error {
	return inflatedError{fmt.Errorf("%w: it decompresses to more than %d bytes", ErrTooLarge, limit)}
}

// Validate checks what a producer sent and returns it as one batch of format 2
// at offset 0, described by h. Where it can, it works in place and returns b.
func (h *Header) Validate(b []byte, rules *Rules) ([]byte, error) {
	valid, err := h.validate(b, rules, commonBatchBytes)
	if err == nil {
		return valid, nil
	}
	if _, large := errors.AsType[inflatedError](err); !large {
		return nil, err
	}
	largeBatchMu.Lock()
	defer largeBatchMu.Unlock()
	return h.validate(b, rules, MaxIncomingBytes)
}

// needsSlot reports whether validating under that limit needs one of decompressSlots.
func (h *Header) needsSlot(limit int) bool {
	return limit == commonBatchBytes && (h.Magic < 2 || h.Codec() != codec.None)
}

package batch

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/klamm/klamm/log/internal/codec"
)

// usualBytes is above what nearly every batch decompresses to.
const usualBytes = maxPooledBytes

var (
	// inflating bounds how many batches of the usual size are held decompressed at once.
	inflating = make(chan struct{}, 2*runtime.GOMAXPROCS(0))
	// inflatingLarge lets larger ones take turns, so that they hold up no other.
	inflatingLarge sync.Mutex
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
	valid, err := h.validate(b, rules, usualBytes)
	if err == nil {
		return valid, nil
	}
	if _, large := errors.AsType[inflatedError](err); !large {
		return nil, err
	}
	inflatingLarge.Lock()
	defer inflatingLarge.Unlock()
	return h.validate(b, rules, MaxIncomingBytes)
}

// takesTurn reports whether validating under that limit needs a place in inflating.
func (h *Header) takesTurn(limit int) bool {
	return limit == usualBytes && (h.Magic < 2 || h.Codec() != codec.None)
}

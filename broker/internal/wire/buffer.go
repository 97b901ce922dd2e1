package wire

import (
	"math/bits"
	"sync"
)

const (
	smallestClass = 12 // 4 KiB
	largestClass  = 24 // 16 MiB; larger buffers are too rare to keep
)

var pools [largestClass + 1]sync.Pool

// Buffer is pooled memory with one owner at a time.
type Buffer struct {
	// Bytes is at least as long as was asked for. Its contents are undefined.
	Bytes []byte
}

// Borrow returns a buffer of at least size bytes.
func Borrow(size int) *Buffer {
	class := max(bits.Len(uint(max(size, 1)-1)), smallestClass)
	if class > largestClass {
		return &Buffer{make([]byte, size)}
	}
	if b, ok := pools[class].Get().(*Buffer); ok {
		return b
	}
	return &Buffer{make([]byte, 1<<class)}
}

// Return gives the buffer back. A nil buffer is allowed.
func (b *Buffer) Return() {
	if b != nil && len(b.Bytes) <= 1<<largestClass {
		pools[bits.TrailingZeros(uint(len(b.Bytes)))].Put(b)
	}
}

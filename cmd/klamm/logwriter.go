package main

import (
	"io"
	"slices"
	"sync"
	"time"
)

// logWriteTimeout is how long a log line may block the goroutine that wrote it.
const logWriteTimeout = time.Second

// droppingWriter drops log lines while an earlier write is blocked. The log may be on a stalled disk,
// and the broker must still be able to hand over its partitions.
type droppingWriter struct {
	out io.Writer

	mu sync.Mutex
	// blocked, if not nil, is closed when the write that exceeded logWriteTimeout returns.
	blocked chan struct{}
}

func (w *droppingWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.blocked != nil {
		select {
		case <-w.blocked:
			w.blocked = nil
		default:
			return len(line), nil
		}
	}
	written, own := make(chan struct{}), slices.Clone(line)
	go func() {
		defer close(written)
		_, _ = w.out.Write(own) // there is nowhere to report that
	}()
	select {
	case <-written:
	case <-time.After(logWriteTimeout):
		w.blocked = written
	}
	return len(line), nil
}

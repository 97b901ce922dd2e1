package main

import (
	"io"
	"slices"
	"sync"
	"time"
)

// logPatience is how long a line of the log may hold up the goroutine that wrote it.
const logPatience = time.Second

// impatientWriter drops lines while an earlier one hangs. The log may lie on the disk that has
// stalled, and the broker must still be able to hand over its partitions.
type impatientWriter struct {
	out io.Writer

	mu sync.Mutex
	// hanging, if not nil, is closed when the line that outlasted logPatience has been written.
	hanging chan struct{}
}

func (w *impatientWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.hanging != nil {
		select {
		case <-w.hanging:
			w.hanging = nil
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
	case <-time.After(logPatience):
		w.hanging = written
	}
	return len(line), nil
}

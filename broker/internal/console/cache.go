package console

import (
	"context"
	"sync"
	"time"
)

const minFresh, maxFresh = 250 * time.Millisecond, 5 * time.Second

// cached is a view that all requests share. The longer it took to build, the longer it is kept.
type cached[T any] struct {
	build func(context.Context) T

	mu    sync.Mutex
	value T
	stale time.Time
}

func (s *cached[T]) get(ctx context.Context) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	if began := time.Now(); began.After(s.stale) {
		// A browser that disconnects must not cancel the work for the others.
		s.value = s.build(context.WithoutCancel(ctx))
		s.stale = time.Now().Add(min(max(4*time.Since(began), minFresh), maxFresh))
	}
	return s.value
}

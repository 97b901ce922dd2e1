package console

import (
	"context"
	"sync"
	"time"
)

const minFresh, maxFresh = 250 * time.Millisecond, 5 * time.Second

// shared is a view that all watchers get, and that is kept longer the more it cost.
type shared[T any] struct {
	find func(context.Context) T

	mu    sync.Mutex
	value T
	stale time.Time
}

func (s *shared[T]) get(ctx context.Context) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	if began := time.Now(); began.After(s.stale) {
		// One watcher who leaves must not spoil the view for the others.
		s.value = s.find(context.WithoutCancel(ctx))
		s.stale = time.Now().Add(min(max(4*time.Since(began), minFresh), maxFresh))
	}
	return s.value
}

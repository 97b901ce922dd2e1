package journal

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// Shard is a coordinator's state for one partition of its topic, during one term as its leader.
type Shard interface {
	comparable
	// Load replays the partition. It runs on a goroutine of its own, and returns early after Resign.
	Load()
	// Resign ends the term, and may be called again. It must not wait for a disk. The shard
	// begins no append afterwards, and the next one's Load must wait for any that is under way.
	Resign()
}

// Shards holds each partition's latest shard, also after it has resigned, and owns the coordinator's goroutines.
type Shards[S Shard] struct {
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	// changing orders elections and resignations. Lookups do not wait for it.
	changing sync.Mutex
	mu       sync.RWMutex
	latest   map[int32]S
}

// NewShards returns a set that leads no partition yet.
func NewShards[S Shard]() *Shards[S] {
	s := &Shards[S]{latest: map[int32]S{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Context ends with Close.
func (s *Shards[S]) Context() context.Context { return s.ctx }

// Go runs work that Close waits for.
func (s *Shards[S]) Go(work func()) { s.workers.Go(work) }

// Replace asks next for a partition's shard, given the latest one or the zero value. If that is
// another, the old one resigns and then the new one loads. After Close it does nothing.
func (s *Shards[S]) Replace(partition int32, next func(latest S) S) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	old := s.Get(partition)
	shard := next(old)
	if shard == old {
		return
	}
	s.mu.Lock()
	s.latest[partition] = shard
	s.mu.Unlock()
	resign(old)
	s.Go(shard.Load)
}

// Resign ends the term of a partition's shard, if it has one.
func (s *Shards[S]) Resign(partition int32) {
	s.changing.Lock()
	defer s.changing.Unlock()
	resign(s.Get(partition))
}

func resign[S Shard](shard S) {
	var none S
	if shard != none {
		shard.Resign()
	}
}

// Get returns a partition's latest shard, or the zero value.
func (s *Shards[S]) Get(partition int32) S {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.latest[partition]
}

// All returns every partition's latest shard.
func (s *Shards[S]) All() []S {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.latest))
}

// Close resigns every shard, and waits for all goroutines.
func (s *Shards[S]) Close() {
	s.changing.Lock()
	s.cancel()
	for _, shard := range s.All() {
		shard.Resign()
	}
	s.changing.Unlock()
	s.workers.Wait()
}

package sched

import (
	"context"
	"sync"
	"sync/atomic"
)

// Group is a sync.WaitGroup. Its zero value is ready for use.
type Group struct {
	mu      sync.Mutex
	running int
	// idle is closed when running next falls to zero.
	idle chan struct{}
}

// Go runs a task on the Scheduler of ctx.
func (g *Group) Go(ctx context.Context, task func()) {
	g.mu.Lock()
	if g.running == 0 {
		g.idle = make(chan struct{})
	}
	g.running++
	g.mu.Unlock()
	Of(ctx).Go(func() {
		defer g.done()
		task()
	})
}

func (g *Group) done() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	if g.running == 0 {
		close(g.idle)
	}
}

// Wait returns once every task has, even after ctx has ended.
func (g *Group) Wait(ctx context.Context) {
	g.mu.Lock()
	idle := g.idle
	g.mu.Unlock()
	if idle != nil {
		Await(ctx, idle)
	}
}

// Each runs do for 0 to n-1, at most limit at a time. The first error ends the
// context of the others, and is returned after all have.
func Each(ctx context.Context, n, limit int, do func(ctx context.Context, i int) error) error {
	if n == 1 {
		return do(ctx, 0)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var workers Group
	var next atomic.Int64
	var failure atomic.Pointer[error]
	for range min(n, limit) {
		workers.Go(ctx, func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := do(ctx, i); err != nil && failure.CompareAndSwap(nil, &err) {
					cancel()
				}
			}
		})
	}
	workers.Wait(ctx)
	if err := failure.Load(); err != nil {
		return *err
	}
	return nil
}

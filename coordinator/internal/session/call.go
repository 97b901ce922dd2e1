package session

import (
	"context"

	"github.com/klamm/klamm/coordinator/sched"
)

// call runs one library call once the session is trusted.
func call[T any](ctx context.Context, s *Session, do func() (T, error)) (T, error) {
	ctx, cancel := s.sched.WithTimeout(ctx, s.Timeout())
	defer cancel()
	if !s.await(ctx, s.trusted) {
		var zero T
		return zero, s.gaveUp(ctx)
	}
	if limit, limited := ctx.Value(callLimit{}).(sched.Semaphore); limited {
		if !limit.Acquire(ctx) {
			var zero T
			return zero, s.gaveUp(ctx)
		}
		defer limit.Release()
	}
	return callUntrusted(ctx, s, do)
}

type callLimit struct{}

// WithCallLimit returns a context whose calls each hold a slot of limit, so that they leave the session room for others.
func WithCallLimit(ctx context.Context, limit sched.Semaphore) context.Context {
	return context.WithValue(ctx, callLimit{}, limit)
}

// callUntrusted runs the call, which knows no deadline, on a goroutine that can be left behind.
func callUntrusted[T any](ctx context.Context, s *Session, do func() (T, error)) (T, error) {
	var zero T
	if ctx.Err() != nil {
		return zero, s.gaveUp(ctx)
	}
	// Waiting here keeps calls out of the library's queue, where they would outlive their deadline.
	if err := s.AwaitConnected(ctx); err != nil {
		return zero, err
	}
	if !s.slots.Acquire(ctx) {
		return zero, s.gaveUp(ctx)
	}
	var value T
	var err error
	done := make(chan struct{})
	s.monitor.sent()
	s.sched.Go(func() {
		sent := s.sched.Now()
		value, err = do()
		if s.observer != nil {
			s.observer.Returned(s.sched.Now().Sub(sent))
		}
		s.monitor.returned(!unanswered(err))
		s.slots.Release()
		close(done)
	})
	if !s.await(ctx, done) {
		return zero, s.gaveUp(ctx)
	}
	return value, translate(err)
}

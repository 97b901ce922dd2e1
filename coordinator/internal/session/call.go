package session

import "context"

// call runs one library call once the session is trusted.
func call[T any](ctx context.Context, s *Session, do func() (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout())
	defer cancel()
	select {
	case <-s.trusted:
		return callUntrusted(ctx, s, do)
	case <-ctx.Done():
	case <-s.life.Done():
	}
	var zero T
	return zero, s.gaveUp(ctx)
}

// callUntrusted runs the call, which knows no deadline, on a goroutine that can be left behind.
func callUntrusted[T any](ctx context.Context, s *Session, do func() (T, error)) (T, error) {
	type outcome struct {
		value T
		err   error
	}
	var zero T
	if ctx.Err() != nil {
		return zero, s.gaveUp(ctx)
	}
	// Waiting here keeps calls out of the library's queue, where they would outlive their deadline.
	if err := s.AwaitConnected(ctx); err != nil {
		return zero, err
	}
	select {
	case s.slots <- struct{}{}:
	case <-ctx.Done():
		return zero, s.gaveUp(ctx)
	}
	done := make(chan outcome, 1)
	s.monitor.sent()
	go func() {
		value, err := do()
		s.monitor.returned(!unanswered(err))
		<-s.slots
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, translate(o.err)
	case <-ctx.Done():
	case <-s.life.Done():
	}
	return zero, s.gaveUp(ctx)
}

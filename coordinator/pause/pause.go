// Package pause is a sleep that a context can end. Anyone may call it.
package pause

import (
	"context"
	"time"
)

// For waits that long, and reports whether ctx is still alive.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

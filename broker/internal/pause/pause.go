// Package pause is a sleep that a context can end. Anyone may call it.
package pause

import (
	"context"
	"time"
)

// For waits that long, and reports false if ctx ended first.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Package pause is a sleep that a context can end. Anyone may call it.
package pause

import (
	"context"
	"time"

	"github.com/klamm/klamm/coordinator/sched"
)

// For waits that long, and reports whether ctx is still alive.
func For(ctx context.Context, d time.Duration) bool {
	return sched.Sleep(ctx, d)
}

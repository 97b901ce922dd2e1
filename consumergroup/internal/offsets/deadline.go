package offsets

import (
	"context"
	"errors"
	"time"
)

// deadlineSteps is how many deadlines a ledger gives out within one timeout.
// Writes share them, because a timer for each shows in profiles.
const deadlineSteps = 64

type sharedDeadline struct {
	at  time.Time
	ctx context.Context
}

// deadline returns a context that ends with the ledger, or after the timeout
// and at most a step more. The caller holds l.mu.
func (l *Ledger) deadline() context.Context {
	if due := time.Now().Add(l.options.Timeout); l.latest.at.Before(due) {
		ctx, cancel := context.WithCancelCause(l.life)
		l.latest = sharedDeadline{due.Add(l.options.Timeout / deadlineSteps), ctx}
		time.AfterFunc(time.Until(l.latest.at), func() { cancel(errTimeout) })
	}
	return l.latest.ctx
}

// overdue says why a write is no longer waited for, or is nil.
func (w *Write) overdue() error {
	err := context.Cause(w.deadline)
	if errors.Is(err, context.Canceled) {
		return ErrClosed
	}
	return err
}

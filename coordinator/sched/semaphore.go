package sched

import "context"

// Semaphore admits a bounded number of holders, who may wait while they hold it.
type Semaphore chan struct{}

// NewSemaphore returns one for so many holders.
func NewSemaphore(holders int) Semaphore {
	s := make(Semaphore, holders)
	for range holders {
		s.Release()
	}
	return s
}

// Acquire reports false if ctx ends first.
func (s Semaphore) Acquire(ctx context.Context) bool {
	select {
	case <-s:
		return true
	default:
		return Wait(ctx, Forever, s) == 0
	}
}

// Release follows a successful Acquire.
func (s Semaphore) Release() { s <- struct{}{} }

package sched

import (
	"context"
	"time"
)

// goRuntime is the Scheduler of a real broker.
type goRuntime struct{}

func (goRuntime) Now() time.Time { return time.Now() }
func (goRuntime) Go(task func()) { go task() }

func (goRuntime) AfterFunc(d time.Duration, do func()) func() bool { return time.AfterFunc(d, do).Stop }

func (goRuntime) OnDone(ctx context.Context, do func()) func() bool {
	return context.AfterFunc(ctx, do)
}

func (goRuntime) WithTimeout(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, d)
}

func (goRuntime) Wait(ctx context.Context, timeout time.Duration, signals [maxSignals]<-chan struct{}) int {
	var expired <-chan time.Time
	if timeout != Forever {
		timer := time.NewTimer(timeout)
		defer timer.Stop()
		expired = timer.C
	}
	select {
	case <-signals[0]:
		return 0
	case <-signals[1]:
		return 1
	case <-signals[2]:
		return 2
	case <-signals[3]:
		return 3
	case <-signals[4]:
		return 4
	case <-expired:
		return TimedOut
	case <-ctx.Done():
		return Canceled
	}
}

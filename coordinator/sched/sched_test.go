package sched

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitSaysWhatEndedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := WithTimeout(t.Context(), time.Minute)
		defer cancel()
		signal := make(chan struct{}, 1)
		Signal(signal)
		Signal(signal)
		got := [...]int{Wait(ctx, time.Second, nil, signal), Wait(ctx, time.Second, nil, signal), Wait(ctx, Forever, signal)}
		if want := [...]int{1, TimedOut, Canceled}; got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestEachKeepsItsLimitAndReturnsTheFirstError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running, calls atomic.Int32
		first := errors.New("first")
		err := Each(t.Context(), 20, 3, func(ctx context.Context, i int) error {
			calls.Add(1)
			defer running.Add(-1)
			if running.Add(1) > 3 {
				t.Error("too many at once")
			}
			if !Sleep(ctx, time.Duration(i+1)*time.Second) || i != 7 {
				return ctx.Err()
			}
			return first
		})
		if !errors.Is(err, first) || calls.Load() != 20 || running.Load() != 0 {
			t.Errorf("%v after %d calls, with %d running", err, calls.Load(), running.Load())
		}
	})
}

func TestAFullQueueLosesNoSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, queue := t.Context(), NewQueue[int](2)
		var senders Group
		for i := range 100 {
			senders.Go(ctx, func() { queue.Send(ctx, i, nil) })
		}
		sum := 0
		for Wait(ctx, time.Second, queue.Ready()) == 0 {
			sum += queue.Take()
			queue.Drain(func(i int) { sum += i })
		}
		senders.Wait(ctx)
		if sum != 4950 {
			t.Errorf("the items add up to %d", sum)
		}
	})
}

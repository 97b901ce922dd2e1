package background

import (
	"context"
	"sync"
	"time"
)

// Variable holds the settings of a job, which may change while it runs. It is safe for concurrent use.
type Variable[T comparable] struct {
	scheduler *Scheduler

	mu    sync.Mutex
	value T
	// current ends when value is replaced, or the scheduler stops.
	current context.Context
	end     context.CancelFunc
}

// NewVariable returns a Variable for a job of that scheduler.
func NewVariable[T comparable](s *Scheduler, value T) *Variable[T] {
	v := &Variable[T]{scheduler: s, value: value}
	v.current, v.end = context.WithCancel(s.ctx)
	return v
}

// Set replaces the value. If it differs, the job's run or pause is cut short, and a new run begins.
func (v *Variable[T]) Set(value T) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if value != v.value {
		v.end()
		v.value = value
		v.current, v.end = context.WithCancel(v.scheduler.ctx)
	}
}

func (v *Variable[T]) get() (context.Context, T) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.current, v.value
}

// Every is Scheduler.Every for a job that depends on the value. The job's context ends when that changes.
func (v *Variable[T]) Every(pause func(T) time.Duration, job func(context.Context, T)) {
	current, value := v.get()
	run := func() {
		current, value = v.get()
		job(current, value)
	}
	v.scheduler.add(run, func() bool { return sleep(v.scheduler.ctx, pause(value), current.Done()) })
}

package sim

import (
	"context"
	"iter"
	"runtime/debug"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/sched"
)

// scheduler is the sched.Scheduler of one process. Its goroutines are coroutines, which
// run one at a time and in a fixed order, until each waits for something that has not happened.
type scheduler struct {
	p       *process
	tasks   []*task
	current *task
	// spare coroutines keep the stacks that they have grown.
	spare   []*task
	watches []*doneWatch
	killed  bool
}

type task struct {
	resume func() (struct{}, bool)
	stop   func()
	yield  func(struct{}) bool
	// work is nil once it has returned.
	work func()

	// These describe the present wait. waits counts them, so that the timer of an earlier one does nothing.
	signals  [5]<-chan struct{}
	canceled <-chan struct{}
	waits    int
	due      bool
	result   int
}

type doneWatch struct {
	ctx  context.Context
	do   func()
	over bool
}

// killed is the panic that unwinds the coroutines of a dead process.
type killed struct{}

func (s *scheduler) Now() time.Time { return s.p.w.clock() }

func (s *scheduler) Go(work func()) {
	if s.killed {
		return
	}
	var t *task
	if last := len(s.spare) - 1; last >= 0 {
		t, s.spare = s.spare[last], s.spare[:last]
	} else {
		t = s.newTask()
	}
	t.work, t.due, t.signals, t.canceled = work, true, [5]<-chan struct{}{}, nil
	s.tasks = append(s.tasks, t)
}

func (s *scheduler) newTask() *task {
	t := &task{}
	t.resume, t.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			switch failure := recover().(type) {
			case nil, killed:
			case *Violation:
				panic(failure)
			default:
				s.p.w.violate(NoPanic, "%v\n%s", failure, debug.Stack())
			}
		}()
		t.yield = yield
		for more := true; more; more = yield(struct{}{}) {
			t.work()
			t.work = nil
		}
	})
	return t
}

func (s *scheduler) AfterFunc(d time.Duration, do func()) (stop func() bool) {
	over := false
	s.p.w.after(d, func() {
		if over {
			return
		}
		s.p.Run(func() {
			if !over {
				over = true
				do()
			}
		})
	})
	return func() (stopped bool) {
		stopped, over = !over, true
		return stopped
	}
}

func (s *scheduler) OnDone(ctx context.Context, do func()) (stop func() bool) {
	watch := &doneWatch{ctx: ctx, do: do}
	s.watches = append(s.watches, watch)
	return func() (stopped bool) {
		stopped, watch.over = !watch.over, true
		return stopped
	}
}

func (s *scheduler) WithTimeout(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := s.AfterFunc(d, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (s *scheduler) Wait(ctx context.Context, timeout time.Duration, signals [5]<-chan struct{}) int {
	if s.killed {
		panic(killed{})
	}
	t := s.current
	t.signals, t.canceled, t.due = signals, ctx.Done(), false
	if !t.poll() {
		if waits := t.waits; timeout != sched.Forever {
			s.p.w.after(max(timeout, time.Microsecond), func() {
				if t.waits == waits {
					s.p.Run(func() { t.due = t.due || t.waits == waits })
				}
			})
		}
		if !t.yield(struct{}{}) {
			panic(killed{})
		}
	}
	t.waits++
	return t.result
}

// poll reports whether the wait is over. Like a select it favours no case, but it takes them in turn.
func (t *task) poll() bool {
	for n := range len(t.signals) + 1 {
		i, signal := (t.waits+n)%(len(t.signals)+1), t.canceled
		t.result = sched.Canceled
		if i < len(t.signals) {
			t.result, signal = i, t.signals[i]
		}
		if signal != nil {
			select {
			case <-signal:
				return true
			default:
			}
		}
	}
	t.result = sched.TimedOut
	return t.due
}

// runUntilBlocked runs the coroutines until all wait.
func (s *scheduler) runUntilBlocked() {
	for progress := true; progress; {
		progress = false
		s.watches = slices.DeleteFunc(s.watches, func(watch *doneWatch) bool { return watch.over })
		for _, watch := range s.watches {
			if !watch.over && watch.ctx.Err() != nil {
				watch.over, progress = true, true
				watch.do()
			}
		}
		for i := 0; i < len(s.tasks); i++ {
			t := s.tasks[i]
			if !t.poll() {
				continue
			}
			s.current, progress = t, true
			t.resume()
			if t.work == nil {
				s.tasks, s.spare = slices.Delete(s.tasks, i, i+1), append(s.spare, t)
				i--
			}
		}
	}
}

// kill ends every coroutine where it waits. It must not be called from one.
func (s *scheduler) kill() {
	s.killed = true
	for _, t := range slices.Concat(s.tasks, s.spare) {
		t.stop()
	}
	s.tasks, s.spare = nil, nil
}

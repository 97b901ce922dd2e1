package background

import (
	"math"
	"slices"
	"sync"
)

// Queue is a set of tasks, each due at a time in Unix milliseconds. The zero value is empty.
type Queue[T comparable] struct {
	mu       sync.Mutex
	tasks    []T // In order of arrival, so that runs can be replayed.
	due      map[T]int64
	earliest int64         // The earliest due time, if there are tasks.
	wake     chan struct{} // Signalled when earliest decreases.
}

// Add schedules a task. A task that is already queued keeps the earlier of the two times.
func (q *Queue[T]) Add(task T, due int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.due == nil {
		q.due, q.earliest = map[T]int64{}, math.MaxInt64
	}
	if previous, known := q.due[task]; known {
		due = min(due, previous)
	} else {
		q.tasks = append(q.tasks, task)
	}
	q.setDue(task, due)
}

func (q *Queue[T]) setDue(task T, due int64) {
	q.due[task] = due
	if due < q.earliest {
		q.earliest = due
		select {
		case q.wake <- struct{}{}:
		default:
		}
	}
}

// MakeDue makes the matching tasks due at once.
func (q *Queue[T]) MakeDue(match func(T) bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, task := range q.tasks {
		if match(task) {
			q.setDue(task, 0)
		}
	}
}

// Take removes and returns the tasks that are due.
func (q *Queue[T]) Take(now int64) (due []T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if now < q.earliest {
		return nil
	}
	q.earliest = math.MaxInt64
	q.tasks = slices.DeleteFunc(q.tasks, func(task T) bool {
		if at := q.due[task]; at > now {
			q.earliest = min(q.earliest, at)
			return false
		}
		delete(q.due, task)
		due = append(due, task)
		return true
	})
	return due
}

// next returns when the first task is due, and a channel that is signalled if that becomes sooner.
func (q *Queue[T]) next() (due int64, sooner <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.wake == nil {
		q.wake = make(chan struct{}, 1)
	}
	if len(q.tasks) == 0 {
		return math.MaxInt64, q.wake
	}
	return q.earliest, q.wake
}

package log

import (
	"math"
	"slices"
	"sync"
)

// agenda is a set of tasks, each due at a time in Unix milliseconds.
type agenda[T comparable] struct {
	mu     sync.Mutex
	tasks  []T // In order of arrival, so that runs can be replayed.
	due    map[T]int64
	first  int64         // The earliest time due, if there are tasks.
	signal chan struct{} // Told when first falls.
}

// add schedules a task, or moves it forward.
func (a *agenda[T]) add(task T, due int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.due == nil {
		a.due, a.first = map[T]int64{}, math.MaxInt64
	}
	if previous, known := a.due[task]; known {
		due = min(due, previous)
	} else {
		a.tasks = append(a.tasks, task)
	}
	a.setDue(task, due)
}

func (a *agenda[T]) setDue(task T, due int64) {
	if a.due[task] = due; due < a.first {
		a.first = due
		select {
		case a.signal <- struct{}{}:
		default:
		}
	}
}

// hasten makes the matching tasks due at once.
func (a *agenda[T]) hasten(match func(T) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, task := range a.tasks {
		if match(task) {
			a.setDue(task, 0)
		}
	}
}

// take removes and returns the tasks that are due.
func (a *agenda[T]) take(now int64) (due []T) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if now < a.first {
		return nil
	}
	a.first = math.MaxInt64
	a.tasks = slices.DeleteFunc(a.tasks, func(task T) bool {
		if at := a.due[task]; at > now {
			a.first = min(a.first, at)
			return false
		}
		delete(a.due, task)
		due = append(due, task)
		return true
	})
	return due
}

// next returns when the first task is due, and a channel that is told if that changes.
func (a *agenda[T]) next() (due int64, sooner <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.signal == nil {
		a.signal = make(chan struct{}, 1)
	}
	if len(a.tasks) == 0 {
		return math.MaxInt64, a.signal
	}
	return a.first, a.signal
}

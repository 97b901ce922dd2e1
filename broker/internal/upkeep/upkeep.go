// Package upkeep looks after what a SASL mechanism fetches from elsewhere, such as an issuer's keys.
//
// A listener builds its mechanisms anew whenever a setting or a file changes, and also to try settings
// out. So a mechanism starts no loop of its own. It puts a Task in the Set of that build, or hands on the
// previous build's, and Run serves only the tasks that are in force.
//
// A Set belongs to the goroutine that builds it, and is read-only afterwards. A Task is safe for
// concurrent use.
package upkeep

import (
	"context"
	"maps"
	"slices"
	"time"
)

const interval = time.Second

// Task is something that must be kept fresh. Its dynamic type must be comparable.
type Task interface {
	// Maintain starts whatever is due and reports trouble. It does not wait for I/O.
	Maintain()
	// Check does the work now, and returns what is wrong.
	Check(context.Context) error
	// Stop ends the work in progress and withdraws the reports.
	Stop()
}

// Set holds the tasks of one build of a listener, by name. A nil Set holds nothing and drops what it is given.
type Set struct {
	previous, tasks map[string]Task
}

// Next returns an empty Set for the build that follows this one.
func (s *Set) Next() *Set {
	next := &Set{tasks: map[string]Task{}}
	if s != nil {
		next.previous = s.tasks
	}
	return next
}

// Previous returns the previous build's task of that name, or nil.
func (s *Set) Previous(name string) Task {
	if s == nil {
		return nil
	}
	return s.previous[name]
}

// Put adds a task, which may be the previous one.
func (s *Set) Put(name string, task Task) {
	if s != nil {
		s.tasks[name] = task
	}
}

// Tasks returns the tasks in the order of their names.
func (s *Set) Tasks() (tasks []Task) {
	if s != nil {
		for _, name := range slices.Sorted(maps.Keys(s.tasks)) {
			tasks = append(tasks, s.tasks[name])
		}
	}
	return tasks
}

// Run maintains the tasks in force, at once and then each second, until ctx ends. It stops each one that
// is no longer in force, and at the end all.
func Run(ctx context.Context, inForce func() []Task) {
	var running []Task
	replace := func(next []Task) {
		for _, task := range running {
			if !slices.Contains(next, task) {
				task.Stop()
			}
		}
		running = next
	}
	defer replace(nil)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		replace(inForce())
		for _, task := range running {
			task.Maintain()
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

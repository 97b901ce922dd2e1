package sched

import "context"

// Queue is a buffered channel that Wait can wait for. It has one receiver.
type Queue[T any] struct {
	items chan T
	// ready holds a value for each item, and taken wakes a sender that found the queue full.
	ready, taken chan struct{}
}

// NewQueue returns a queue with room for so many items.
func NewQueue[T any](capacity int) *Queue[T] {
	return &Queue[T]{make(chan T, capacity), make(chan struct{}, capacity), make(chan struct{}, 1)}
}

// TrySend adds an item if there is room.
func (q *Queue[T]) TrySend(item T) bool {
	select {
	case q.items <- item:
		q.ready <- struct{}{}
		return true
	default:
		return false
	}
}

// Send waits for room. It gives up when ctx ends or abort is closed.
func (q *Queue[T]) Send(ctx context.Context, item T, abort <-chan struct{}) bool {
	for !q.TrySend(item) {
		if Wait(ctx, Forever, q.taken, abort) != 0 {
			return false
		}
	}
	if len(q.items) < cap(q.items) {
		Signal(q.taken) // several items may have been taken on one signal
	}
	return true
}

// Ready is the signal to wait for. Each value received from it must be followed by one Take.
func (q *Queue[T]) Ready() <-chan struct{} { return q.ready }

// Take returns the oldest item.
func (q *Queue[T]) Take() T {
	defer Signal(q.taken)
	return <-q.items
}

// Drain takes the items that are ready, without waiting.
func (q *Queue[T]) Drain(use func(T)) {
	for len(q.ready) > 0 {
		<-q.ready
		use(q.Take())
	}
}

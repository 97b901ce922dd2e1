package coordinator

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/klamm/klamm/coordinator/internal/session"
)

// ZooKeeper serves a session's pings in line with its writes, so these two
// bound how long a storm of commits can hold a ping up: tens of milliseconds.
const (
	maxMultisInFlight = 2
	maxMultiOps       = 2000
)

// worthOverlapping is how many operations must wait before a multi leaves beside
// another. Fewer cost ZooKeeper less as part of the next.
const worthOverlapping = 500

// multiMerger joins the multis that arrive while others are in flight into one.
// ZooKeeper's cost is mostly per request, so that is worth tenfold under load,
// while a lone multi leaves at once.
type multiMerger struct {
	life context.Context

	mu      sync.Mutex
	queue   []*multiJob // each has a caller waiting, which bounds it
	queued  int         // operations
	senders int
}

type multiJob struct {
	ctx     context.Context
	session *session.Session
	ops     []session.Op
	bytes   int
	done    chan error
}

// apply runs ops atomically. An *OpError's index counts within ops.
func (m *multiMerger) apply(ctx context.Context, s *session.Session, ops []session.Op) error {
	job := &multiJob{ctx: ctx, session: s, ops: ops, done: make(chan error, 1)}
	for _, op := range ops {
		job.bytes += s.Size(op)
	}
	m.mu.Lock()
	m.queue, m.queued = append(m.queue, job), m.queued+len(ops)
	if m.senders == 0 || (m.senders < maxMultisInFlight && m.queued >= worthOverlapping) {
		m.senders++
		go m.drain()
	}
	m.mu.Unlock()
	select {
	case err := <-job.done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
}

func (m *multiMerger) drain() {
	for jobs := m.next(); len(jobs) > 0; jobs = m.next() {
		m.send(jobs)
	}
}

// next takes as many jobs as fit in one multi. With none, the sender
// retires; the last one does so only when the queue is empty.
func (m *multiMerger) next() []*multiJob {
	m.mu.Lock()
	defer m.mu.Unlock()
	var jobs []*multiJob
	for ops, bytes := 0, 0; len(m.queue) > 0 && (m.senders == 1 || ops > 0 || m.queued >= worthOverlapping); {
		job := m.queue[0]
		if len(jobs) > 0 && (ops+len(job.ops) > maxMultiOps || bytes+job.bytes > session.BatchBytes || job.session != jobs[0].session) {
			break
		}
		m.queue[0], m.queue, m.queued = nil, m.queue[1:], m.queued-len(job.ops)
		if job.ctx.Err() == nil {
			jobs, ops, bytes = append(jobs, job), ops+len(job.ops), bytes+job.bytes
		}
	}
	if len(jobs) == 0 {
		m.senders--
	}
	return jobs
}

func (m *multiMerger) send(jobs []*multiJob) {
	count := 0
	for _, job := range jobs {
		count += len(job.ops)
	}
	ops := make([]session.Op, 0, count)
	for _, job := range jobs {
		ops = append(ops, job.ops...)
	}
	_, err := jobs[0].session.Multi(m.life, ops...)
	if _, blamed := errors.AsType[*session.OpError](err); blamed && len(jobs) > 1 {
		// ZooKeeper names only the first culprit, and an ISR change makes many at once.
		_ = session.Each(m.life, len(jobs), func(_ context.Context, i int) error {
			m.send(jobs[i : i+1])
			return nil
		})
		return
	}
	for _, job := range jobs {
		job.done <- err
	}
}

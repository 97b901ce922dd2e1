package coordinator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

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
const worthOverlapping = 1000

// A multi of floodOps operations shows a busy broker, where the way back through the client
// and the journal takes several times as long as the multi. Lighter loads would only lose time.
const floodOps, floodPatience = 250, 3

// maxHold bounds how long a multi waits for company.
const maxHold = 10 * time.Millisecond

// multiMerger joins the multis that arrive while others are in flight into one.
// ZooKeeper's cost is mostly per request, so that is worth tenfold under load,
// while a lone multi leaves at once.
type multiMerger struct {
	life context.Context
	// filled tells a sender that holds to look again.
	filled chan struct{}

	mu      sync.Mutex
	queue   []*multiJob // each has a caller waiting, which bounds it
	queued  int         // operations
	senders int
	// crowd is how many jobs the next multi can expect, until crowdGone.
	crowd     int
	crowdGone time.Time
}

func newMultiMerger(life context.Context) *multiMerger {
	return &multiMerger{life: life, filled: make(chan struct{}, 1)}
}

type multiJob struct {
	ctx          context.Context
	session      *session.Session
	guard, ops   []session.Op
	count, bytes int
	done         chan error
}

// apply runs guard and then ops, atomically. An *OpError's index counts through both.
func (m *multiMerger) apply(ctx context.Context, s *session.Session, guard, ops []session.Op) error {
	job := &multiJob{ctx: ctx, session: s, guard: guard, ops: ops, count: len(guard) + len(ops), done: make(chan error, 1)}
	for _, run := range [][]session.Op{guard, ops} {
		for _, op := range run {
			job.bytes += s.Size(op)
		}
	}
	if m.enqueue(job) {
		go m.drain()
	}
	select {
	case err := <-job.done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
	}
}

// enqueue reports whether the caller must start a sender.
func (m *multiMerger) enqueue(job *multiJob) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queue, m.queued = append(m.queue, job), m.queued+job.count
	if m.crowdIsIn() {
		select {
		case m.filled <- struct{}{}:
		default:
		}
	}
	needed := m.senders == 0 || (m.senders < maxMultisInFlight && m.queued >= worthOverlapping)
	if needed {
		m.senders++
	}
	return needed
}

func (m *multiMerger) drain() {
	for jobs := m.next(); len(jobs) > 0; jobs = m.next() {
		began := time.Now()
		m.send(jobs)
		m.expectCrowd(jobs, time.Since(began))
	}
}

// expectCrowd follows a multi. Those it answered may be back soon, and waiting
// for them for as long as it took costs less than a multi of their own.
func (m *multiMerger) expectCrowd(answered []*multiJob, took time.Duration) {
	ops, patience := 0, took
	for _, job := range answered {
		ops += job.count
	}
	if ops >= floodOps {
		patience *= floodPatience
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.crowd, m.crowdGone = len(answered)+len(m.queue), time.Now().Add(min(patience, maxHold))
}

func (m *multiMerger) crowdIsIn() bool {
	return len(m.queue) >= m.crowd || m.queued >= worthOverlapping
}

// hold has the only sender wait for the crowd. It lets go of m.mu meanwhile.
func (m *multiMerger) hold() {
	for m.senders == 1 && len(m.queue) > 0 && !m.crowdIsIn() && time.Until(m.crowdGone) > 0 {
		timer := time.NewTimer(time.Until(m.crowdGone))
		m.mu.Unlock()
		select {
		case <-m.filled:
		case <-timer.C:
		}
		timer.Stop()
		m.mu.Lock()
	}
}

// next takes as many jobs as fit in one multi. With none, the sender
// retires; the last one does so only when the queue is empty.
func (m *multiMerger) next() []*multiJob {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hold()
	var jobs []*multiJob
	for ops, bytes := 0, 0; len(m.queue) > 0 && (m.senders == 1 || ops > 0 || m.queued >= worthOverlapping); {
		job := m.queue[0]
		if len(jobs) > 0 && (ops+job.count > maxMultiOps || bytes+job.bytes > session.BatchBytes || job.session != jobs[0].session) {
			break
		}
		m.queue[0], m.queue, m.queued = nil, m.queue[1:], m.queued-job.count
		if job.ctx.Err() == nil {
			jobs, ops, bytes = append(jobs, job), ops+job.count, bytes+job.bytes
		}
	}
	if len(jobs) == 0 {
		m.senders--
	}
	return jobs
}

func (m *multiMerger) send(jobs []*multiJob) {
	runs := make([][]session.Op, 0, 2*len(jobs))
	for _, job := range jobs {
		runs = append(runs, job.guard, job.ops)
	}
	_, err := jobs[0].session.Multi(m.life, slices.Concat(runs...)...)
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

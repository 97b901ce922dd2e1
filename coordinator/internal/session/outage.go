package session

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/klamm/klamm/coordinator/sched"
)

// OutagePatience is how long ZooKeeper may leave calls unanswered, or be out of reach,
// before it counts as away. The election of a new ZooKeeper leader mostly takes less.
const OutagePatience = 2 * time.Second

var errOutage = fmt.Errorf("%w: it has not answered for %v", ErrUnavailable, OutagePatience)

// outageMonitor tells a ZooKeeper that is away from one that is only busy: a busy one
// keeps answering. The library notices a frozen server only after two thirds of the session timeout.
type outageMonitor struct {
	sched sched.Scheduler

	mu sync.Mutex
	// waiting counts the calls inside the library.
	waiting int
	offline bool
	// connections counts the times that a session came online.
	connections uint64
	// silentSince is the last answer, or when the wait for one began.
	silentSince time.Time
	timing      bool
	// answering ends when an outage begins, and over when it ends.
	answering context.Context
	begin     context.CancelCauseFunc
	over      chan struct{}
}

func newOutageMonitor(scheduler sched.Scheduler) *outageMonitor {
	m := &outageMonitor{sched: scheduler, over: make(chan struct{})}
	m.answering, m.begin = context.WithCancelCause(context.Background())
	return m
}

func (m *outageMonitor) sent() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expectAnswer()
	m.waiting++
}

func (m *outageMonitor) returned(answered bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waiting--
	if answered && !m.offline {
		m.heard()
	}
}

func (m *outageMonitor) setOffline(offline bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if offline {
		m.expectAnswer()
	} else {
		m.connections++
		m.heard()
	}
	m.offline = offline
}

func (m *outageMonitor) expectAnswer() {
	if m.waiting == 0 && !m.offline {
		m.silentSince = m.sched.Now()
	}
	m.checkIn(OutagePatience)
}

func (m *outageMonitor) heard() {
	m.silentSince = m.sched.Now()
	if m.answering.Err() != nil {
		close(m.over)
		m.over = make(chan struct{})
		m.answering, m.begin = context.WithCancelCause(context.Background())
		m.checkIn(OutagePatience)
	}
}

func (m *outageMonitor) checkIn(d time.Duration) {
	if !m.timing {
		m.timing = true
		m.sched.AfterFunc(d, m.check)
	}
}

func (m *outageMonitor) check() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.timing = false
	switch left := OutagePatience - m.sched.Now().Sub(m.silentSince); {
	case m.waiting == 0 && !m.offline:
	case left > 0:
		m.checkIn(left)
	default:
		m.begin(errOutage)
	}
}

// Outage returns a context that has ended if ZooKeeper is away, or ends when it next
// is, and a channel that is closed once that outage is over.
func (k *Keeper) Outage() (answering context.Context, over <-chan struct{}) {
	k.monitor.mu.Lock()
	defer k.monitor.mu.Unlock()
	return k.monitor.answering, k.monitor.over
}

// UntilUnavailable returns a context that also ends when ZooKeeper is unavailable.
func (k *Keeper) UntilUnavailable(ctx context.Context) (context.Context, context.CancelFunc) {
	answering, _ := k.Outage()
	ctx, cancel := context.WithCancelCause(ctx)
	unbind := k.monitor.sched.OnDone(answering, func() { cancel(errOutage) })
	if answering.Err() != nil {
		cancel(errOutage)
	}
	return ctx, func() { unbind(); cancel(nil) }
}

// Connections rises with each connection, before anything is read through it. ZooKeeper can go back in time only between two.
func (k *Keeper) Connections() uint64 {
	k.monitor.mu.Lock()
	defer k.monitor.mu.Unlock()
	return k.monitor.connections
}

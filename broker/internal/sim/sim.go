//go:build sim

// Package sim runs a cluster on one goroutine, on a clock, network and disks
// that a seed controls, so that a seed replays a run exactly.
//
// The planner, the replica manager, partitions, the ISR rules, the metadata
// cache and the log are the real ones. ZooKeeper, and the goroutines that carry
// messages between those parts, are modelled here. A run injects faults while
// producers write, heals everything, and demands that the cluster settle. The
// checker watches throughout. Runs share nothing and may go on concurrently.
package sim

import (
	"container/heap"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/klamm/klamm/log"
)

const (
	topic = "t"

	sessionTimeout = 1500 * time.Millisecond
	maxLag         = 800 * time.Millisecond
	requestTimeout = 400 * time.Millisecond
	faultyPeriod   = 12 * time.Second
	// settlingPeriod is how long a healed cluster may take to settle.
	settlingPeriod = 30 * time.Second
)

var topicID = [16]byte{1}

// Bug is a defect that the simulator can put back, to show that the checker catches it.
type Bug int

// The bugs are made by tampering with what the real code is given.
const (
	NoBug Bug = iota
	// TruncateToHighWatermark has a restarted broker cut its logs to their high watermarks.
	TruncateToHighWatermark
	// StaleReplicaJoins hides from the controller that a follower has restarted since it was found in sync.
	StaleReplicaJoins
	// UnfencedWrites lets a deposed controller write to ZooKeeper.
	UnfencedWrites
	// UnfencedCommands hides a request's controller epoch from the broker.
	UnfencedCommands
	// TrustLastReplica has brokers keep quiet about lost writes.
	TrustLastReplica
	// TrustLatestEpoch hides from the controller which replicas were the last to leave the ISR, and in which epochs they caught up.
	TrustLatestEpoch
	// TrustZooKeeper has brokers forget what they have seen when they restart, and never compare.
	TrustZooKeeper
	// TrustLeader has a follower drop whatever its leader lacks.
	TrustLeader
)

// Options describes one run.
type Options struct {
	Seed uint64
	Bug  Bug
	// Trace, if set, gets a line for each event of note.
	Trace io.Writer
}

// Report counts, by name, what a run has been through.
type Report map[string]int

// Violation is a broken invariant.
type Violation struct {
	Invariant Invariant
	At        time.Duration
	Detail    string
}

func (v *Violation) Error() string { return fmt.Sprintf("at %v, %s: %s", v.At, v.Invariant, v.Detail) }

// Run simulates one cluster. The error is a *Violation.
func Run(options Options) (report Report, err error) {
	w := &world{Options: options, random: rand.New(rand.NewPCG(options.Seed, 0)), report: Report{}}
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case *Violation:
			err = failure
		default:
			err = &Violation{NoPanic, w.now, fmt.Sprintf("%v\n%s", failure, debug.Stack())}
		}
		report = w.report
	}()
	w.build()
	w.injectFaults()
	w.runUntil(faultyPeriod)
	w.heal()
	w.awaitSettled()
	w.outlastFault()
	return w.report, nil
}

// world is the clock and everything on it.
type world struct {
	Options
	random *rand.Rand
	report Report
	now    time.Duration
	agenda agenda
	serial int

	shape     shape
	network   network
	zooKeeper *zooKeeper
	machines  []*machine // by broker id
	producers []*producer
	checker   checker
	ambushed  *machine
	// reassignments counts those that have been asked for.
	reassignments int
}

// shape is the cluster that a seed has drawn.
type shape struct {
	brokers, partitions, replicas, minISR int
}

func (w *world) build() {
	w.shape = shape{brokers: 3 + w.random.IntN(3), partitions: 1 + w.random.IntN(2), replicas: pick(w, 3, 3, 3, 2), minISR: pick(w, 2, 2, 1)}
	w.network = newNetwork(w)
	w.zooKeeper = newZooKeeper(w)
	w.checker = newChecker(w)
	w.tracef("%+v", w.shape)
	for id := range int32(w.shape.brokers) {
		w.machines = append(w.machines, newMachine(w, id))
		w.machines[id].boot()
	}
	for index := range int32(w.shape.partitions) {
		for range 2 {
			w.producers = append(w.producers, startProducer(w, int64(len(w.producers)), index))
		}
	}
}

func (w *world) awaitSettled() {
	deadline := w.now + settlingPeriod
	for unsettled := w.checker.unsettled(); unsettled != ""; unsettled = w.checker.unsettled() {
		if w.now > deadline {
			w.violate(Settles, "%s", unsettled)
		}
		w.runUntil(w.now + 100*time.Millisecond)
	}
	w.checker.compareReplicas()
}

func (w *world) after(delay time.Duration, do func()) {
	w.serial++
	heap.Push(&w.agenda, event{w.now + delay, w.serial, do})
}

func (w *world) runUntil(end time.Duration) {
	for len(w.agenda) > 0 && w.agenda[0].at <= end {
		next := heap.Pop(&w.agenda).(event)
		w.now = next.at
		next.do()
	}
	w.now = end
}

func (w *world) clock() time.Time { return time.Unix(1_700_000_000, 0).Add(w.now) }

func (w *world) between(low, high time.Duration) time.Duration {
	return low + time.Duration(w.random.Int64N(int64(high-low)))
}

func (w *world) chance(p float64) bool { return w.random.Float64() < p }

func pick[T any](w *world, among ...T) T { return among[w.random.IntN(len(among))] }

func (w *world) tracef(format string, args ...any) {
	if w.Trace != nil {
		fmt.Fprintf(w.Trace, "%9.4f %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

// violate ends the run. It unwinds to Run, since it is called from deep inside events.
func (w *world) violate(invariant Invariant, format string, args ...any) {
	panic(&Violation{invariant, w.now, fmt.Sprintf(format, args...)})
}

// must is for calls that have no reason to fail, since no disk here is full or failing. One may be stalled.
func (w *world) must(err error) {
	if err != nil && !errors.Is(err, log.ErrStalled) {
		w.violate(NoPanic, "%v\n%s", err, debug.Stack())
	}
}

type event struct {
	at     time.Duration
	serial int
	do     func()
}

// agenda is a heap. Events of the same instant keep their order.
type agenda []event

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(e any)   { *a = append(*a, e.(event)) }

func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || (a[i].at == a[j].at && a[i].serial < a[j].serial)
}

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

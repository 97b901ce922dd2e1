// Package sim runs a cluster on one goroutine, on a clock, network and disks
// that a seed controls, so that a seed replays a run exactly.
//
// The ZooKeeper session, membership, the controller, followers, the leader's end of Fetch,
// replicas and the log are the production code. The ZooKeeper server, the network and disks are
// modelled, and so is the wiring that package broker does, with the senders of ISR changes
// and repairs. A run injects faults while producers write, heals everything, and demands that
// the cluster settle. The checker watches throughout. Runs share nothing and may go on concurrently.
package sim

import (
	"container/heap"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/klamm/klamm/coordinator/coordinatortest"
	"github.com/klamm/klamm/log"
)

const (
	topic = "t"

	sessionTimeout = 1500 * time.Millisecond
	maxLag         = 800 * time.Millisecond
	requestTimeout = 400 * time.Millisecond
	slowestFlush   = 60 * time.Millisecond
	faultyPeriod   = 12 * time.Second
	// settlingPeriod is how long a healed cluster may take to settle.
	settlingPeriod = 30 * time.Second
)

var topicID = [16]byte{1}

// Options describes one run.
type Options struct {
	Seed uint64
	// Faults names the only ones to inject. If it is nil the seed chooses.
	Faults []string
	// Flush sets flush.messages=1, and lets all machines lose power at once.
	Flush bool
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
		for _, m := range w.machines {
			if m.process != nil {
				m.process.end()
			}
		}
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
	zooKeeper *coordinatortest.Ensemble
	machines  []*machine // by broker id
	producers []*producer
	checker   checker
	ambushed  *machine
	// powerCutArmed is set from armPowerCut until the next acknowledgement.
	powerCutArmed bool
	// reassignments counts those that have been asked for.
	reassignments int
	scratchTopics byte
}

// shape is the cluster that a seed has drawn.
type shape struct {
	brokers, partitions, replicas, minISR int
	// retentionBytes is 0 where everything is kept.
	retentionBytes int64
}

func (w *world) build() {
	w.shape = shape{brokers: 3 + w.random.IntN(3), partitions: 1 + w.random.IntN(2), replicas: pick(w, 3, 3, 3, 2), minISR: pick(w, 2, 2, 1)}
	w.shape.retentionBytes = pick[int64](w, 0, 0, 1500)
	w.tracef("%+v", w.shape)
	w.network, w.checker = newNetwork(w), newChecker(w)
	w.zooKeeper = coordinatortest.NewEnsemble(w, sessionTimeout, w)
	var assignments []coordinatortest.Assignment
	for range w.shape.partitions {
		assignments = append(assignments, coordinatortest.Assignment{Replicas: w.drawReplicas()})
	}
	w.zooKeeper.CreateTopic(topic, topicID, assignments)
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

// Now and After implement coordinatortest.Clock.
func (w *world) Now() time.Duration { return w.now }

func (w *world) After(delay time.Duration, do func()) { w.after(delay, do) }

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
		_, file, line, _ := runtime.Caller(1)
		w.violate(NoPanic, "%s:%d: %v", path.Base(file), line, err)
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

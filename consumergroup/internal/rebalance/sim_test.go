package rebalance

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	seedCount = flag.Uint64("seeds", 500, "how many seeds the rebalance simulator runs")
	oneSeed   = flag.Uint64("seed", 0, "run only this seed of the rebalance simulator, and print its trace")
)

const (
	simPartitions       = 7
	simSession          = 6 * time.Second
	simRebalanceTimeout = 10 * time.Second
)

// world is one group, its clients, and a network, a journal and a coordinator
// that all fail. A seed decides everything.
type world struct {
	random *rand.Rand
	now    time.Time
	agenda []event // by time, then by order of scheduling
	faulty bool
	// loss is the chance that a fault strikes a message or a store.
	loss  float64
	bug   string
	trace func(format string, args ...any)

	config  Config
	group   *Group
	term    int
	timer   time.Time // as the coordinator last armed it
	tickets Ticket
	waiting map[Ticket]func(any)

	// unreplicated holds the stores on their way, oldest first.
	unreplicated []Store
	durable      *kmsg.GroupMetadataValue

	clients     []*client
	assignments int
	// committed holds, for each partition, the newest claim that a commit was admitted under.
	committed [simPartitions]claim
	failure   error
}

// claim orders a partition's owners: by assignment, then by member id, which
// here grows with every id handed out.
type claim struct {
	assignment int
	memberID   string
}

type event struct {
	at  time.Time
	run func()
}

func (w *world) failf(format string, args ...any) {
	if w.failure == nil {
		w.failure = fmt.Errorf(format, args...)
	}
}

func (w *world) after(d time.Duration, run func()) {
	at := w.now.Add(d)
	w.agenda = slices.Insert(w.agenda, sort.Search(len(w.agenda), func(i int) bool { return w.agenda[i].at.After(at) }), event{at, run})
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.random.Int64N(int64(d))) }

func (w *world) strikes() bool { return w.faulty && w.random.Float64() < w.loss }

// carry delivers a message soon, late or never.
func (w *world) carry(deliver func()) {
	switch {
	case w.strikes():
	case w.strikes():
		w.after(w.upTo(2*simSession), deliver)
	default:
		w.after(w.upTo(20*time.Millisecond), deliver)
	}
}

func (w *world) run(d time.Duration) {
	done := false
	w.after(d, func() { done = true })
	for !done && w.failure == nil {
		if !w.timer.IsZero() && !w.timer.After(w.agenda[0].at) {
			w.now = w.timer
			w.applyEffects(w.group.Tick(w.now))
			continue
		}
		next := w.agenda[0]
		w.agenda, w.now = w.agenda[1:], next.at
		next.run()
	}
}

func (w *world) ticket(reply func(any)) Ticket {
	w.tickets++
	w.waiting[w.tickets] = reply
	return w.tickets
}

func (w *world) answer(ticket Ticket, resp any) {
	reply := w.waiting[ticket]
	if reply == nil {
		w.failf("ticket %d was answered twice", ticket)
		return
	}
	delete(w.waiting, ticket)
	reply(resp)
}

func (w *world) reply(effects Effects) {
	for _, r := range effects.Joins {
		w.answer(r.Ticket, r.Response)
	}
	for _, r := range effects.Syncs {
		if assigned := r.Response.MemberAssignment; len(assigned) > 0 && !w.isDurable(assigned) {
			w.failf("assignment %q was handed out before the journal held it", assigned)
		}
		w.answer(r.Ticket, r.Response)
	}
}

// applyEffects does the coordinator's part, and checks the group after the step.
func (w *world) applyEffects(effects Effects) {
	w.reply(effects)
	for _, store := range effects.Stores {
		w.unreplicated = append(w.unreplicated, store)
		term := w.term
		delay := w.upTo(30 * time.Millisecond)
		if w.strikes() {
			delay = w.upTo(5 * time.Second)
		}
		w.after(delay, func() {
			if w.term == term {
				w.replicateOldest()
			}
		})
	}
	for _, report := range effects.Finished {
		if w.trace("rebalanced: %+v", report); report.Reason == "" || report.Took < 0 {
			w.failf("a rebalance ended without its cause: %+v", report)
		}
	}
	g := w.group
	w.timer = g.Deadline()
	switch {
	case !w.timer.IsZero() && w.timer.Before(w.now):
		w.failf("a deadline lies in the past")
	case g.state != Empty && w.timer.IsZero() && len(w.unreplicated) == 0:
		w.failf("the group is %v with nothing to move it on", g.state)
	case g.state == PreparingRebalance && w.now.Sub(g.stateSince) > 2*simRebalanceTimeout+w.config.InitialDelay && g.joined() > 0 && !w.faulty:
		w.failf("members have waited to join since %v", g.stateSince)
	}
}

// isDurable takes any journalled assignment at least as new: a failed store may be durable too.
func (w *world) isDurable(assigned []byte) bool {
	if w.durable == nil {
		return false
	}
	serial, _ := decodeShare(assigned)
	return w.durable.Generation > w.group.generation || slices.ContainsFunc(w.durable.Members, func(m kmsg.GroupMetadataValueMember) bool {
		stored, _ := decodeShare(m.Assignment)
		return stored >= serial
	})
}

func (w *world) replicateOldest() {
	store := w.unreplicated[0]
	w.unreplicated = w.unreplicated[1:]
	failed := w.strikes()
	if !failed || w.random.IntN(2) == 0 {
		w.journal(store)
	}
	code := int16(0)
	if failed && w.bug != "a failed store is reported as a success" {
		code = kerr.CoordinatorNotAvailable.Code
	}
	w.trace("store %d of generation %d: code %d", store.ID, store.Value.Generation, code)
	w.applyEffects(w.group.Stored(w.now, store.ID, code))
}

func (w *world) journal(store Store) {
	w.durable = new(kmsg.GroupMetadataValue)
	if err := w.durable.ReadFrom(store.Value.AppendTo(nil)); err != nil {
		w.failf("the journal record cannot be read back: %v", err)
	}
}

// failOver replaces the coordinator. Some of the stores under way survive.
func (w *world) failOver() {
	w.trace("the coordinator fails over")
	w.reply(w.group.Abandon(w.now, kerr.NotCoordinator.Code))
	if len(w.waiting) > 0 {
		w.failf("%d tickets were never answered", len(w.waiting))
	}
	for _, store := range w.unreplicated[:w.random.IntN(len(w.unreplicated)+1)] {
		w.journal(store)
	}
	w.unreplicated = nil
	w.term++
	var effects Effects
	if w.durable == nil || w.bug == "a new coordinator forgets the group" {
		w.group = New(w.config, w.now)
	} else {
		w.group, effects = Restore(w.config, w.now, w.durable)
	}
	w.applyEffects(effects)
}

func (w *world) admitCommit(who Committer, under claim, partitions []int) {
	if w.bug == "commits are not fenced by generation" {
		who.Generation = w.group.generation
	}
	if w.group.ValidateCommit(w.now, who) != 0 {
		return
	}
	for _, p := range partitions {
		last := w.committed[p]
		if under.assignment < last.assignment || (under.assignment == last.assignment && under.memberID < last.memberID) {
			w.failf("partition %d took a commit under %+v after one under %+v", p, under, last)
		}
		w.committed[p] = under
	}
}

func (w *world) live() (clients []*client) {
	for _, c := range w.clients {
		if !c.dead {
			clients = append(clients, c)
		}
	}
	return clients
}

func (w *world) disturb() {
	live := w.live()
	switch roll := w.random.IntN(10); {
	case roll == 0:
		w.failOver()
	case roll < 5 || len(live) == 0:
		if len(live) < 6 {
			w.startClient()
		}
	default:
		live[w.random.IntN(len(live))].suffer()
	}
}

// checkSettled demands a Stable group of exactly the live clients, with one owner for each partition.
func (w *world) checkSettled() {
	live := w.live()
	if w.group.state != Stable || len(w.group.members) != len(live) {
		w.failf("with %d live clients the group settled as %v with %d members", len(live), w.group.state, len(w.group.members))
	}
	var owned []int
	for _, c := range live {
		if owned = append(owned, c.owns...); c.generation != w.group.generation {
			w.failf("process %d is in generation %d, the group in %d", c.process, c.generation, w.group.generation)
		}
	}
	if slices.Sort(owned); len(owned) != simPartitions || len(slices.Compact(owned)) != simPartitions {
		w.failf("the partitions owned are %v", owned)
	}
}

func simulate(seed uint64, bug string, trace func(string)) error {
	random := rand.New(rand.NewPCG(seed, 0))
	w := &world{
		random: random, now: time.Unix(0, 0), faulty: true, loss: random.Float64() * 0.15, bug: bug, waiting: map[Ticket]func(any){},
		config: Config{InitialDelay: time.Duration(random.IntN(2)) * 3 * time.Second, MaxSize: []int{3, 100, 100}[random.IntN(3)]},
	}
	w.trace = func(format string, args ...any) {
		if trace != nil {
			trace(fmt.Sprintf("%8.3f ", float64(w.now.UnixMilli())/1000) + fmt.Sprintf(format, args...))
		}
	}
	w.group = New(w.config, w.now)
	pace := time.Second + w.upTo(15*time.Second)
	for range 40 {
		w.disturb()
		w.run(w.upTo(pace))
	}

	// Messages still under way may do harm for a while yet.
	w.trace("the faults end")
	w.faulty = false
	w.run(time.Minute)
	for _, c := range w.live()[min(len(w.live()), w.config.MaxSize):] {
		c.dead = true
	}
	if len(w.live()) == 0 {
		w.startClient()
	}
	w.run(2 * time.Minute)
	w.checkSettled()

	generation := w.group.generation
	w.failOver()
	w.run(3 * simSession)
	if w.checkSettled(); w.group.generation != generation {
		w.failf("a failover moved a healthy group from generation %d to %d", generation, w.group.generation)
	}

	for _, c := range w.live() {
		c.dead = true
	}
	w.run(time.Minute)
	if !w.group.Idle() || len(w.waiting) > 0 || len(w.group.support) > 0 || !w.timer.IsZero() {
		w.failf("with every client dead the group is %v, and %d tickets wait", w.group.state, len(w.waiting))
	}
	return w.failure
}

func TestSimulation(t *testing.T) {
	if *oneSeed != 0 {
		if err := simulate(*oneSeed, "", func(line string) { t.Log(line) }); err != nil {
			t.Fatal(err)
		}
		return
	}
	for seed := uint64(1); seed <= *seedCount; seed++ {
		if err := simulate(seed, "", nil); err != nil {
			t.Fatalf("%v\nreplay: go test ./consumergroup/internal/rebalance -run 'TestSimulation$' -seed %d", err, seed)
		}
	}
}

func TestSimulationReplaysFromItsSeed(t *testing.T) {
	var traces [2]strings.Builder
	for i := range traces {
		for seed := range uint64(10) {
			_ = simulate(seed, "", func(line string) { traces[i].WriteString(line) })
		}
	}
	if traces[0].Len() == 0 || traces[0].String() != traces[1].String() {
		t.Fatal("two runs of the same seeds differ")
	}
}

func TestSimulationCatchesPlantedBugs(t *testing.T) {
	for bug, symptom := range map[string]string{
		"a failed store is reported as a success": "before the journal held it",
		"commits are not fenced by generation":    "took a commit under",
		"a new coordinator forgets the group":     "moved a healthy group",
	} {
		for seed := uint64(1); ; seed++ {
			if err := simulate(seed, bug, nil); err != nil && strings.Contains(err.Error(), symptom) {
				break
			}
			if seed == 500 {
				t.Fatalf("no seed caught that %s", bug)
			}
		}
	}
}

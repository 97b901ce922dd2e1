package incremental

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"testing"
	"time"
)

var (
	seedCount = flag.Uint64("seeds", 150, "how many seeds the simulator of the consumer protocol runs")
	firstSeed = flag.Uint64("from", 1, "the first of those seeds")
	oneSeed   = flag.Uint64("seed", 0, "run only this seed of that simulator, and print its trace")
)

const (
	simHeartbeat        = time.Second
	simSession          = 8 * time.Second
	simRebalanceTimeout = 12 * time.Second
	// secretTopic may be described only by the principal world.insider.
	secretTopic = "secret"
)

// world is one group, its clients of both protocols, and a network, a journal and a coordinator that
// all fail. A seed decides everything.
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
	topics  []Topic
	insider string
	catalog *Catalog
	coordinator

	clients []*client
	// classicShare is the chance that a new client uses the classic protocol.
	classicShare float64
	// revocations lists who has given up what, since it was last cleared.
	revocations map[Partition]*client
	failure     error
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

// carry delivers a message soon, late, twice or never.
func (w *world) carry(deliver func()) {
	if w.strikes() {
		w.after(w.upTo(2*simSession), deliver)
	}
	if !w.strikes() {
		w.after(w.upTo(20*time.Millisecond), deliver)
	}
}

func (w *world) run(d time.Duration) {
	done := false
	w.after(d, func() { done = true })
	for !done && w.failure == nil {
		if !w.timer.IsZero() && !w.timer.After(w.agenda[0].at) {
			if w.timer.After(w.now) {
				w.now = w.timer
			}
			w.tick()
			continue
		}
		next := w.agenda[0]
		w.agenda, w.now = w.agenda[1:], next.at
		next.run()
	}
}

func (w *world) env() Env { return Env{Config: w.config, Now: w.now, Catalog: w.catalog} }

func (w *world) publishCatalog() {
	insider := w.insider
	w.catalog = NewCatalog(w.topics, func(c Client, topic string) bool {
		return topic != secretTopic || c.Principal == insider || w.bug == "patterns ignore ACLs"
	})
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
	switch roll := w.random.IntN(14); {
	case roll < 2:
		w.failOver()
	case roll == 2:
		w.topics[w.random.IntN(len(w.topics))].Partitions++
		w.trace("a topic grows")
		w.publishCatalog()
	case roll == 3:
		w.insider = principals[w.random.IntN(len(principals))]
		w.trace("only %s may describe the secret", w.insider)
		w.publishCatalog()
	case roll == 4 && w.classicShare == 0: // a classic member cannot tell the new topic from the old
		t := &w.topics[w.random.IntN(len(w.topics))]
		t.ID[1]++
		t.Partitions = 1 + w.random.Int32N(5)
		w.trace("a topic is made again")
		w.publishCatalog()
	case roll < 9 || len(live) == 0:
		if len(live) < 6 {
			w.startClient(w.random.Float64() < w.classicShare)
		}
	default:
		live[w.random.IntN(len(live))].suffer()
	}
}

// checkSettled demands a Stable group of exactly the live clients, with one owner for each partition
// that any of them wants.
func (w *world) checkSettled() {
	live := w.live()
	if state, members := w.describe(); state != Stable || members != len(live) {
		w.failf("with %d live clients the group settled as %s with %d members", len(live), state, members)
	}
	for _, t := range w.topics {
		for index := range t.Partitions {
			wanted, owners := 0, 0
			for _, c := range live {
				if c.wants(t.Name) {
					wanted = 1
				}
				if contains(c.owned, Partition{t.ID, index}) {
					owners++
				}
			}
			if owners != wanted {
				w.failf("%s-%d settled with %d owners", t.Name, index, owners)
			}
		}
	}
}

// checkOnlyMovesRevoke runs a change in a healthy group, and wants no member of the consumer protocol
// to give up a partition that ends where it was.
func (w *world) checkOnlyMovesRevoke(change func()) {
	clear(w.revocations)
	change()
	w.run(3 * simSession)
	w.checkSettled()
	for _, p := range sorted(slices.Collect(maps.Keys(w.revocations))) {
		if c := w.revocations[p]; !c.dead && !c.classic && contains(c.owned, p) {
			w.failf("process %d revoked a partition that did not move", c.process)
		}
	}
}

func simulate(seed uint64, bug string, trace func(string)) error {
	random := rand.New(rand.NewPCG(seed, 0))
	w := &world{
		random: random, now: time.Unix(0, 0), faulty: true, loss: random.Float64() * 0.15, bug: bug,
		classicShare: []float64{0, 0, 0.5, 0.8}[random.IntN(4)], revocations: map[Partition]*client{},
		config: Config{
			SessionTimeout: simSession, HeartbeatInterval: simHeartbeat, AssignmentInterval: time.Duration(random.IntN(3)) * time.Second,
			MaxSize: 100, Assignors: [][]string{{"uniform", "range"}, {"range", "uniform"}}[random.IntN(2)],
		},
		topics: []Topic{{"orders", [16]byte{3}, 5}, {"refunds", [16]byte{1}, 3}, {secretTopic, [16]byte{2}, 2}},
	}
	w.trace = func(format string, args ...any) {
		if trace != nil && w.failure == nil {
			trace(fmt.Sprintf("%8.3f ", float64(w.now.UnixMilli())/1000) + fmt.Sprintf(format, args...))
		}
	}
	w.publishCatalog()
	w.startCoordinator()
	pace := time.Second + w.upTo(8*time.Second)
	for range 40 {
		w.disturb()
		w.run(w.upTo(pace))
	}

	// Messages still under way may do harm for a while yet.
	w.trace("the faults end")
	w.faulty = false
	w.run(time.Minute)
	if len(w.live()) == 0 {
		w.startClient(false)
	}
	w.run(30 * time.Second)
	w.checkSettled()
	for _, c := range w.live() {
		c.excused, c.stuck = false, false
	}

	w.checkOnlyMovesRevoke(func() { w.startClient(false) })
	w.checkOnlyMovesRevoke(func() { w.startClient(false) })
	w.checkOnlyMovesRevoke(func() { w.live()[0].leave() })
	if w.failure != nil {
		return w.failure
	}
	epoch := w.group.epoch
	w.checkOnlyMovesRevoke(w.failOver)
	if w.group == nil || w.group.epoch != epoch || len(w.revocations) > 0 {
		w.failf("a failover moved a healthy group on from epoch %d", epoch)
	}

	for _, c := range w.live() {
		c.dead = true
	}
	w.run(time.Minute)
	w.checkNothingLeft()
	return w.failure
}

func TestSimulation(t *testing.T) {
	if *oneSeed != 0 {
		if err := simulate(*oneSeed, "", func(line string) { t.Log(line) }); err != nil {
			t.Fatal(err)
		}
		return
	}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		if err := simulate(seed, "", nil); err != nil {
			t.Fatalf("%v\nreplay: go test ./consumergroup/internal/incremental -run 'TestSimulation$' -seed %d", err, seed)
		}
	}
}

func TestSimulationReplaysFromItsSeed(t *testing.T) {
	var traces [2]strings.Builder
	for i := range traces {
		for seed := range uint64(20) {
			_ = simulate(seed, "", func(line string) { traces[i].WriteString(line) })
		}
	}
	if traces[0].String() != traces[1].String() {
		t.Fatal("two runs of the same seeds differ")
	}
	for _, event := range []string{"changes to the consumer protocol", "changes to the classic protocol", "fails over", "pauses", "gets stuck", "made again"} {
		if !strings.Contains(traces[0].String(), event) {
			t.Errorf("in no run is there a line with %q", event)
		}
	}
}

func TestSimulationCatchesPlantedBugs(t *testing.T) {
	for bug, symptom := range map[string]string{
		"replies do not wait for the journal":      "before the journal held it",
		"a heartbeat without a list owns nothing":  "owned twice",
		"a late heartbeat has the current epoch":   "owned twice",
		"an older connection is served":            "owned twice",
		"a new coordinator forgets the members":    "was fenced",
		"patterns ignore ACLs":                     "may not describe",
		"a member may take for ever to revoke":     "settled as Reconciling",
		"every rebalance starts from no partition": "did not move",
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

package main

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
)

const sessionTimeout = 1500 * time.Millisecond

// copiesAhead is how many rounds before a rewind begin with a copy of ZooKeeper. Those of earlier rewinds serve too.
const copiesAhead = 3

// settings shrink the timeouts, so that a fault of a second or two trips them.
var settings = map[string]string{
	"min.insync.replicas":                     "2",
	"zookeeper.session.timeout.ms":            fmt.Sprint(sessionTimeout.Milliseconds()),
	"zookeeper.connection.timeout.ms":         "120000",
	"klamm.silence.timeout.ms":                "900",
	"klamm.disk.stall.timeout.ms":             "1000",
	"replica.lag.time.max.ms":                 "800",
	"replica.fetch.wait.max.ms":               "200",
	"replica.fetch.backoff.ms":                "100",
	"leader.imbalance.check.interval.seconds": "3",
	"controlled.shutdown.retry.backoff.ms":    "200",
}

// groupSettings let a group of KIP-848 go on soon after a member is killed.
var groupSettings = map[string]string{
	"group.consumer.session.timeout.ms":        "2000",
	"group.consumer.min.session.timeout.ms":    "2000",
	"group.consumer.heartbeat.interval.ms":     "200",
	"group.consumer.min.heartbeat.interval.ms": "200",
	"group.consumer.assignment.interval.ms":    "200",
}

func withGroupSettings(settings map[string]string) map[string]string {
	all := maps.Clone(groupSettings)
	maps.Copy(all, settings)
	return all
}

func run(t harness.T, o options) {
	t.Logf("seed %d: %d faults against %v", o.seed, o.count, o.brokers)
	c := harness.Start(t, harness.Options{Brokers: o.brokers, JavaRelease: o.java, ZooKeepers: 3, Settings: withGroupSettings(settings), Proxied: true})
	var running []workload
	for _, start := range workloads {
		running = append(running, start(t, c))
	}
	injected := 0
	var copies []harness.ZooKeeperCopy
	rounds := plan(o)
	for i, r := range rounds {
		if slices.ContainsFunc(rounds[i:min(i+copiesAhead, len(rounds))], round.rewinds) {
			copies = append(copies[max(0, len(copies)-2*copiesAhead):], c.ZooKeeper.Copy())
		}
		outlast := len(r.steps) == 1 && r.steps[0].fault.outlasted && !slices.Contains(o.brokers, harness.Java)
		if r.losesData() || outlast {
			c.WaitHealthy()
		}
		s := newStage(t, c)
		s.copies = copies
		for n, step := range r.steps {
			injected++
			s.last = n == len(r.steps)-1
			s.inject(injected, step)
			select {
			case <-time.After(step.hold):
			case <-t.Context().Done():
				t.Fatalf("interrupted")
			}
		}
		if outlast {
			s.logf("writes must resume")
			running[0].WaitForProgress()
		}
		s.heal()
		if r.settle {
			if s.waitHealthy(); s.damaged {
				c.WaitVerified(ledgerTopic)
			}
			for _, w := range running {
				w.WaitForProgress()
			}
		}
		if t.Failed() {
			return
		}
	}
	c.WaitForBrokers()
	for _, w := range running {
		w.Verify()
	}
}

// stage is the cluster during one round, with what it takes to heal it.
type stage struct {
	*harness.Cluster
	t harness.T

	// Roles are read before the first fault, since ZooKeeper may be away later.
	controller     *harness.Broker
	leaders        []*harness.Broker
	ensembleLeader int

	// copies are what ZooKeeper may go back to.
	copies []harness.ZooKeeperCopy
	// last says that no later fault of this round needs a running broker.
	last bool

	struck []*harness.Broker // each broker takes one fault a round
	// damaged says that a file has damage which may be yet to be found.
	damaged bool
	// undo ends faults. later completes those that need ZooKeeper and the network to work.
	undo, later []func()
	stopping    []*harness.Broker
	starting    []*harness.Broker
}

func newStage(t harness.T, c *harness.Cluster) *stage {
	s := &stage{Cluster: c, t: t, ensembleLeader: c.ZooKeeper.Leader(), controller: c.Controller()}
	for partition := range int32(ledgerPartitions) {
		s.leaders = append(s.leaders, c.Leader(ledgerTopic, partition))
	}
	return s
}

func (s *stage) inject(number int, step step) {
	var victim *harness.Broker
	target := "the ensemble"
	if !step.fault.ensemble {
		victim = s.pickVictim(step)
		if target = victim.String(); victim == s.controller {
			target += ", the controller"
		}
	}
	s.logf("fault %d: %s %s", number, step.fault.name, target)
	step.fault.inject(s, victim, step.choice)
}

func (s *stage) pickVictim(step step) (victim *harness.Broker) {
	switch step.role {
	case theController:
		victim = s.controller
	case aLeader:
		victim = s.leaders[step.choice%len(s.leaders)]
	}
	if spared := s.Others(s.struck...); !slices.Contains(spared, victim) {
		victim = spared[step.choice%len(spared)]
	}
	s.struck = append(s.struck, victim)
	return victim
}

func (s *stage) peers(b *harness.Broker) []int32 { return harness.IDs(s.Others(b)) }

func (s *stage) launch(b *harness.Broker) {
	b.Launch()
	s.starting = append(s.starting, b)
}

// heal ends every fault and returns once all brokers serve. It restarts only
// those that a fault stopped.
func (s *stage) heal() {
	s.logf("healing")
	for _, undo := range s.undo {
		undo()
	}
	s.Network.HealAll()
	s.ZooKeeper.StartAll()
	for _, complete := range s.later {
		complete()
	}
	for _, b := range s.stopping {
		b.WaitStopped()
	}
	for _, b := range s.Brokers {
		if b.CheckAlive(); !b.Running() {
			s.launch(b)
		}
	}
	for _, b := range s.starting {
		b.WaitStarted()
	}
}

// logf stamps a line with the time, to match it with the brokers' logs.
func (s *stage) logf(format string, args ...any) {
	s.t.Logf("%s %s", time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

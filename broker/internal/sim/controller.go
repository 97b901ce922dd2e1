//go:build sim

package sim

import (
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/rewind"
)

// controller is the loop around the real planner: decide, write, and only then send.
type controller struct {
	*process
	term    int32
	owner   *session
	planner *coordinator.SimPlanner
	// seen is the zxid of the last observation, or -1 if the planner has had none.
	seen     int64
	history  rewind.History
	tasks    []task
	busy     bool
	outboxes map[int32][]coordinator.SimMessage
}

type task struct {
	decide func(*coordinator.SimPlanner) coordinator.SimEffects
	// done is set for a request, which is answered only if the epoch still holds.
	done func(committed bool)
}

func startController(p *process, term int32) *controller {
	w := p.w
	w.tracef("broker %d is controller %d", p.id, term)
	c := &controller{process: p, term: term, owner: p.session, seen: -1, outboxes: map[int32][]coordinator.SimMessage{}}
	c.planner = coordinator.NewSimPlanner(coordinator.SimConfig{
		ControllerID: p.id, ControllerEpoch: term, UncleanElection: func(string) bool { return false },
		MinISR:            func(string, int) int { return w.shape.minISR },
		RebalanceInterval: pick(w, 0, 700*time.Millisecond, 3*time.Second),
	}, w.clock())
	p.after(0, c.poll)
	return c
}

func (c *controller) resigned() bool { return c == nil || c.controller != c }

// poll notices what watches and the timer would.
func (c *controller) poll() {
	if c.resigned() || c.busy || !c.online() {
		return
	}
	w := c.w
	if z := w.zooKeeper; c.seen != z.zxid {
		if c.seen < 0 && !c.resumeHistory() {
			return
		}
		c.seen = z.zxid
		o := c.observation()
		c.perform(task{decide: func(p *coordinator.SimPlanner) coordinator.SimEffects { return p.Observe(w.clock(), o) }})
	} else if due := c.planner.NextTick(); !due.IsZero() && !due.After(w.clock()) {
		c.perform(task{decide: func(p *coordinator.SimPlanner) coordinator.SimEffects { return p.Tick(w.clock()) }})
	}
}

// resumeHistory reports false if the controller is deposed.
func (c *controller) resumeHistory() bool {
	z, own := c.w.zooKeeper, c.history.Latest()
	if c.owner.expired || z.controllerEpoch != c.term {
		c.controller = nil
		return false
	}
	if own.Term == 0 || z.history.Latest().Term != own.Term || !z.history.Covers(own) {
		z.history = z.history.Begin(c.w.random.Uint64() | 1)
	}
	c.history = z.history
	return true
}

func (c *controller) observation() coordinator.SimObservation {
	z := c.w.zooKeeper
	o := z.observe()
	if o.FailedDirs = z.failedDirs; z.controllerEpoch == c.term {
		z.failedDirs = nil
	}
	if c.w.Bug == TrustLatestEpoch {
		c.planner = c.planner.Restart(c.w.clock())
		for _, state := range o.Topics[0].States {
			state.LastISRMembers.Brokers = nil
		}
	}
	if c.w.Bug == StaleReplicaJoins { // as in Kafka, nothing is done about a follower that is in no ISR
		o.Losses = slices.DeleteFunc(o.Losses, func(loss coordinator.SimLoss) bool {
			for _, state := range z.states {
				if slices.Contains(state.ISR, loss.Broker) {
					return false
				}
			}
			delete(z.losses, loss.Broker)
			return true
		})
	}
	return o
}

func (c *controller) submit(t task) {
	if c.resigned() {
		if t.done != nil {
			t.done(false)
		}
		return
	}
	c.tasks = append(c.tasks, t)
	c.next()
}

func (c *controller) next() {
	if c.seen < 0 {
		c.poll()
	} else if !c.busy && !c.resigned() && len(c.tasks) > 0 {
		t := c.tasks[0]
		c.tasks = c.tasks[1:]
		c.perform(t)
	}
}

func (c *controller) perform(t task) {
	effects := t.decide(c.planner)
	for _, warning := range effects.Warnings {
		c.w.tracef("controller %d: %s", c.term, warning)
	}
	writes := c.w.zooKeeper.writesOf(effects)
	for i, do := range writes {
		writes[i] = func() bool {
			z := c.w.zooKeeper
			if z.history.Count != c.history.Count && c.w.Bug != UnfencedWrites || !do() {
				return false
			}
			z.history.Count++
			c.history.Count++
			return true
		}
	}
	if len(writes) == 0 && t.done != nil {
		writes = []write{func() bool { return true }}
	}
	c.busy = true
	c.commit(writes, func(committed bool) {
		c.busy = false
		if committed {
			c.send(effects.Messages)
		} else {
			c.w.report["controller reloads"]++
			c.planner, c.seen = c.planner.Restart(c.w.clock()), -1
		}
		if t.done != nil {
			t.done(committed)
		}
		c.next()
	})
}

// commit sends one write at a time. It or its reply may be lost, and it may land after its sender has died.
func (c *controller) commit(writes []write, done func(committed bool)) {
	if len(writes) == 0 {
		done(true)
		return
	}
	w, z := c.w, c.w.zooKeeper
	sent := c.online() && !w.chance(w.network.loss)
	w.after(w.network.latency(), func() {
		deposed := sent && !c.owner.expired && z.controllerEpoch != c.term && w.Bug != UnfencedWrites
		applied := sent && !c.owner.expired && !deposed && writes[0]()
		if deposed {
			w.report["deposed controller's writes refused"]++
		}
		c.after(w.network.latency(), func() {
			switch {
			case c.resigned():
			case deposed:
				c.controller = nil
			case applied && c.online() && !w.chance(w.network.loss):
				c.commit(writes[1:], done)
			default:
				done(false)
			}
		})
	})
}

func (c *controller) send(messages []coordinator.SimMessage) {
	c.planner.Stamp(messages, c.history)
	for _, m := range messages {
		if c.outboxes[m.Broker] = append(c.outboxes[m.Broker], m); len(c.outboxes[m.Broker]) == 1 {
			c.deliver(m.Broker)
		}
	}
}

// deliver works through a broker's outbox, one message at a time.
func (c *controller) deliver(to int32) {
	if c.resigned() || len(c.outboxes[to]) == 0 {
		return
	}
	w, m := c.w, c.outboxes[to][0]
	proceed := func() {
		c.outboxes[to] = c.outboxes[to][1:]
		c.deliver(to)
	}
	if b, _ := c.planner.Broker(to); c.seen >= 0 && b.Epoch != m.BrokerEpoch {
		proceed()
		return
	}
	w.network.call(c, to, func(at *process, reply func(func())) {
		var answer task
		if m.Request == nil {
			ends := at.showLogs(m)
			answer.decide = func(p *coordinator.SimPlanner) coordinator.SimEffects { return p.OnLogEnds(w.clock(), m, ends) }
		} else {
			response := at.obey(m.Request, c.term)
			if response == nil {
				return
			}
			answer.decide = func(p *coordinator.SimPlanner) coordinator.SimEffects { return p.OnResponse(w.clock(), m, response) }
		}
		reply(func() {
			proceed()
			c.submit(answer)
		})
	}, func() { c.after(50*time.Millisecond, func() { c.deliver(to) }) })
}

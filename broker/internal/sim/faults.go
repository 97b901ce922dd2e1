package sim

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A fault strikes a machine on which a process runs, and reports whether it did anything.
type fault struct {
	name   string
	strike func(w *world, m *machine) bool
}

var faults = []fault{
	{"kill", func(w *world, m *machine) bool { return w.crash(m, nothingLost) }},
	{"kill all", (*world).killAll},
	{"power loss", func(w *world, m *machine) bool { return w.crash(m, unsyncedLost) }},
	{"disk loss", func(w *world, m *machine) bool { return w.crash(m, diskLost) }},
	{"loss of a joining replica", (*world).ambushJoiner},
	{"loss of the last replica", (*world).wipeLastStanding},
	{"leader that nobody hears of", (*world).passLeadershipUnseen},
	{"clean restart", (*world).restart},
	{"freeze", (*world).freeze},
	{"one-way cut", (*world).cutOneWay},
	{"isolation", (*world).isolate},
	{"cut link", (*world).cutLink},
	{"stalled disk", (*world).stallDisk},
	{"stalled links", (*world).stall},
	{"cut from ZooKeeper", (*world).cutFromZooKeeper},
	{"session expiry", (*world).expireSession},
	{"mistaken eviction", (*world).evictLive},
	{"preferred election", (*world).electPreferred},
	{"reassignment", (*world).reassign},
	{"damaged file", (*world).damageFile},
	{"older copy of a disk", (*world).restoreOlderCopy},
	{"topic deletion", (*world).deleteOrCreate},
	{"copy of ZooKeeper", (*world).copyZooKeeper},
}

const powerLossName = "power loss everywhere"

// powerLossEverywhere is only survivable with flush.messages=1.
var powerLossEverywhere = fault{powerLossName, (*world).armPowerCut}

// injectFaults draws this run's kinds of fault and their pace, since a mix of everything hides what a few would find.
func (w *world) injectFaults() {
	menu := make([]fault, 2+w.random.IntN(7))
	for i := range menu {
		menu[i] = pick(w, faults...)
	}
	if w.chance(0.3) {
		menu = append(menu, faults[len(faults)-1])
	}
	if w.Faults != nil {
		menu = slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !slices.Contains(w.Faults, f.name) })
	}
	if w.Flush {
		menu = append(menu, powerLossEverywhere)
	}
	pace := pick(w, 300*time.Millisecond, 800*time.Millisecond, 2*time.Second)
	for at := w.between(0, time.Second); at < faultyPeriod; at += w.between(0, pace) {
		w.after(at, func() {
			if f, m := pick(w, menu...), w.victim(); m.process != nil && f.strike(w, m) {
				w.tracef("FAULT %s, broker %d", f.name, m.id)
				w.report[f.name]++
			}
		})
	}
}

// victim favours leaders and the controller.
func (w *world) victim() *machine {
	controller, elected := w.znodes().Controller()
	switch state, exists := w.znodes().State(topic, w.drawPartition()); {
	case exists && state.Leader >= 0 && w.chance(0.35):
		return w.machines[state.Leader]
	case elected && w.chance(0.25):
		return w.machines[controller]
	}
	return pick(w, w.machines...)
}

func (w *world) drawPartition() int32 { return w.random.Int32N(int32(w.shape.partitions)) }

// outage is as often shorter as longer than the timeouts.
func (w *world) outage() time.Duration {
	return w.between(0, pick(w, 100*time.Millisecond, maxLag, 3*sessionTimeout))
}

func (w *world) crash(m *machine, lost damage) bool {
	if m.process == nil || (lost != nothingLost && !w.checker.survivable(m.id)) {
		return false
	}
	m.dark = w.chance(0.5)
	m.crash(lost)
	w.after(w.outage(), m.boot)
	return true
}

func (w *world) killAll(*machine) bool {
	for _, m := range w.machines {
		w.crash(m, nothingLost)
	}
	return true
}

// armPowerCut has the power go right after the next acknowledgement, when a flush that came too late would show.
func (w *world) armPowerCut(*machine) bool {
	w.powerCutArmed = true
	return false
}

// cutAllPower takes all that is not synced from every machine that runs.
func (w *world) cutAllPower() {
	if w.hasStaleCopy() || w.checker.doubtfulBelow > 0 || w.now >= faultyPeriod {
		return // what the brokers hold in memory may be all that tells of an older copy
	}
	w.tracef("FAULT %s", powerLossName)
	w.report[powerLossName]++
	for _, m := range w.machines {
		if m.process != nil {
			m.dark = w.chance(0.5)
			m.crash(unsyncedLost)
			w.after(w.outage(), m.boot)
		}
	}
}

func (w *world) restart(m *machine) bool {
	p := m.process
	if p.replicas == nil || p.stopping {
		return false
	}
	p.stopping = true
	p.Run(p.shutDown)
	return true
}

func (w *world) freeze(m *machine) bool {
	m.process.frozenUntil = w.now + w.outage()
	return true
}

func (w *world) cutOneWay(m *machine) bool {
	other := pick(w, w.machines...).id
	w.network.cutUntil[pick(w, link{m.id, other}, link{other, m.id})] = w.now + w.outage()
	return true
}

func (w *world) isolate(m *machine) bool {
	until := w.now + w.outage()
	for _, other := range w.machines {
		if other != m {
			w.network.cutUntil[link{m.id, other.id}], w.network.cutUntil[link{other.id, m.id}] = until, until
		}
	}
	return true
}

// stall holds back what a broker sends or is sent, and releases each link at a time of its own.
func (w *world) stall(m *machine) bool {
	for _, other := range w.machines {
		w.network.stalledUntil[pick(w, link{m.id, other.id}, link{other.id, m.id})] = w.now + w.outage()
	}
	return true
}

func (w *world) cutFromZooKeeper(m *machine) bool {
	m.offlineUntil = w.now + w.outage()
	return true
}

func (w *world) expireSession(m *machine) bool { return w.zooKeeper.ExpireSession(m.id) }
func (w *world) evictLive(m *machine) bool     { return w.zooKeeper.Evict(m.id) }

func (w *world) electPreferred(m *machine) bool {
	return operate(m.process, &kmsg.ElectLeadersRequest{})
}

// reassign starts, redirects or cancels a move.
func (w *world) reassign(m *machine) bool {
	w.reassignments++
	if w.hasStaleCopy() {
		return false // new replicas could commit with it before any other refuses
	}
	move := kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: w.drawPartition()}
	if w.chance(0.8) {
		move.Replicas = w.drawReplicas()
	}
	request := &kmsg.AlterPartitionAssignmentsRequest{
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{move}}},
	}
	return operate(m.process, request)
}

// operate is an operator's request, made through any broker.
func operate(through *process, request kmsg.Request) bool {
	through.Run(func() { askController(through, request, func(kmsg.Response) {}) })
	return true
}

// heal ends every fault. It restarts no process that is running.
func (w *world) heal() {
	w.tracef("healing")
	w.ambushed = nil
	w.network.heal()
	for _, m := range w.machines {
		m.offlineUntil = 0
		m.boot()
	}
}

package sim

import (
	"time"

	"github.com/klamm/klamm/coordinator/coordinatortest"
)

// zooKeeperLink is a process's network to ZooKeeper.
type zooKeeperLink struct{ *process }

func (l zooKeeperLink) Reachable() bool        { return l.process.process == l.process && l.online() }
func (l zooKeeperLink) Latency() time.Duration { return l.w.network.latency() }
func (l zooKeeperLink) Drops() bool            { return l.w.chance(l.w.network.loss) }
func (l zooKeeperLink) Quick() bool            { return l.w.chance(0.9) }

func (l zooKeeperLink) HeartbeatInterval() time.Duration {
	return l.w.between(5*time.Millisecond, 150*time.Millisecond)
}

func (w *world) znodes() coordinatortest.Znodes { return w.zooKeeper.Znodes() }

// state is zero for a partition that has none yet.
func (w *world) state(index int32) coordinatortest.State {
	state, _ := w.znodes().State(topic, index)
	return state
}

func (w *world) assignments() []coordinatortest.Assignment {
	_, partitions := w.znodes().Topic(topic)
	return partitions
}

func (w *world) drawReplicas() (replicas []int32) {
	for _, id := range w.random.Perm(w.shape.brokers)[:w.shape.replicas] {
		replicas = append(replicas, int32(id))
	}
	return replicas
}

// StateWritten implements coordinatortest.Observer, as do the methods below.
func (w *world) StateWritten(name string, index int32, old, next coordinatortest.State) {
	shown := next
	shown.IncompleteLeader = nil // its address would differ in a replay
	w.tracef("zookeeper: %s-%d is %+v", name, index, shown)
	if name == topic {
		w.checker.stateWritten(index, old, next)
	}
}

func (w *world) AssignmentWritten(name string) {
	_, partitions := w.znodes().Topic(name)
	w.tracef("zookeeper: %s is on %v", name, partitions)
	if name == topic && w.now > 0 {
		w.report["assignments written"]++
	}
}

func (w *world) RecoveryStarted(generation int32) {
	w.tracef("zookeeper: generation %d starts", generation)
	w.report["rewinds noticed"]++
	w.checker.doubtfulBelow = max(generation, w.checker.highestEpoch+1)
}

func (w *world) RegistrationChanged(broker int32, registered bool) {
	w.tracef("zookeeper: broker %d is registered: %v, with lost writes: %v", broker, registered, w.znodes().HasLoss(broker))
}

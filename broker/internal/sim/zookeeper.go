//go:build sim

package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/rewind"
)

// zooKeeper models the znodes that replication depends on, their versions, and the sessions that own some of them.
type zooKeeper struct {
	w *world
	// zxid counts changes, and so serves for broker epochs and for watches.
	zxid          int64
	registrations map[int32]registration
	losses        map[int32]int32
	// failedDirs are the notices that no controller has read yet.
	failedDirs      []int32
	seat            *session
	controllerEpoch int32
	assignments     []coordinator.SimAssignment
	topicVersion    int32
	dropped         map[int32]map[int32]int32
	states          map[int32]coordinator.SimState
	history         rewind.History
	rewind          coordinator.SimRewind
}

type session struct {
	broker        int32
	opened, heard time.Duration
	expired       bool
}

type registration struct {
	owner       *session
	epoch       int64
	suspectedBy []int32
}

func newZooKeeper(w *world) *zooKeeper {
	z := &zooKeeper{w: w, registrations: map[int32]registration{}, losses: map[int32]int32{}, states: map[int32]coordinator.SimState{}}
	for range w.shape.partitions {
		z.assignments = append(z.assignments, coordinator.SimAssignment{Replicas: z.drawReplicas()})
	}
	return z
}

func (z *zooKeeper) drawReplicas() (replicas []int32) {
	for _, id := range z.w.random.Perm(z.w.shape.brokers)[:z.w.shape.replicas] {
		replicas = append(replicas, int32(id))
	}
	return replicas
}

func (z *zooKeeper) open(broker int32) *session {
	s := &session{broker: broker, opened: z.w.now, heard: z.w.now}
	var watch func()
	watch = func() {
		if left := s.heard + sessionTimeout - z.w.now; left > 0 && !s.expired {
			z.w.after(left, watch)
		} else {
			z.expire(s)
		}
	}
	watch()
	return s
}

func (z *zooKeeper) expire(s *session) {
	s.expired = true
	z.evict(s)
}

// evict removes a session's znodes. The session itself may live on, and write.
func (z *zooKeeper) evict(s *session) {
	if z.registrations[s.broker].owner == s {
		z.w.tracef("zookeeper: broker %d is gone", s.broker)
		delete(z.registrations, s.broker)
		z.zxid++
	}
	if z.seat == s {
		z.seat = nil
	}
}

// register replaces any predecessor's znodes.
func (z *zooKeeper) register(s *session, lost bool) int64 {
	if z.seat != nil && z.seat.broker == s.broker && z.seat != s {
		z.seat = nil
	}
	z.zxid++
	z.registrations[s.broker] = registration{owner: s, epoch: z.zxid}
	if lost {
		z.losses[s.broker]++
	}
	z.w.tracef("zookeeper: broker %d registers with epoch %d, lost writes: %v", s.broker, z.zxid, lost)
	return z.zxid
}

func (z *zooKeeper) observe() coordinator.SimObservation {
	o := coordinator.SimObservation{BrokersRead: true, Rewind: new(z.rewind)}
	for _, id := range slices.Sorted(maps.Keys(z.registrations)) {
		o.Brokers = append(o.Brokers, coordinator.SimBroker{ID: id, Epoch: z.registrations[id].epoch, Klamm: true, ReportsInventory: true, FailsOverFast: true})
	}
	for _, id := range slices.Sorted(maps.Keys(z.losses)) {
		o.Losses = append(o.Losses, coordinator.SimLoss{Broker: id, Version: z.losses[id]})
	}
	t := coordinator.SimTopic{Name: topic, Version: z.topicVersion, States: map[int32]*coordinator.SimState{}}
	t.ID, t.Partitions, t.Dropped = topicID, z.assignments, z.dropped
	for index, state := range z.states {
		t.States[index] = &state
	}
	o.Topics = []coordinator.SimTopic{t}
	return o
}

// write is one conditional change, which reports whether its version matched.
type write func() bool

// writesOf lists a step's writes in order. Any of them may be the last to be applied, as if each had a multi of its own.
func (z *zooKeeper) writesOf(effects coordinator.SimEffects) (writes []write) {
	for _, w := range effects.Writes.States {
		writes = append(writes, func() bool {
			old, exists := z.states[w.Partition]
			if exists != (w.State.PartitionEpoch > 0) || (exists && old.PartitionEpoch != w.State.PartitionEpoch-1) {
				return false
			}
			z.states[w.Partition] = w.State
			z.w.tracef("zookeeper: partition %d is %+v", w.Partition, w.State)
			z.w.checker.stateWritten(w.Partition, old, w.State)
			return true
		})
	}
	for _, w := range effects.Writes.Dropped {
		writes = append(writes, func() bool {
			z.dropped = w.Brokers
			z.w.tracef("zookeeper: to be deleted are %v", z.dropped)
			return true
		})
	}
	for _, w := range effects.Writes.Topics {
		writes = append(writes, func() bool {
			if z.topicVersion != w.Version {
				return false
			}
			z.assignments, z.topicVersion = w.Partitions, w.Version+1
			z.w.tracef("zookeeper: assignments are %v", z.assignments)
			z.w.report["assignments written"]++
			return true
		})
	}
	for _, loss := range effects.Writes.HandledLosses {
		writes = append(writes, func() bool {
			if z.losses[loss.Broker] != loss.Version {
				return false
			}
			delete(z.losses, loss.Broker)
			return true
		})
	}
	if w := effects.Writes.Rewind; w != nil {
		writes = append(writes, func() bool {
			if z.rewind.Version != w.Version || z.rewind.Generation != w.Generation {
				return false
			}
			z.rewind = coordinator.SimRewind{Record: w.Record, Version: w.Version + 1}
			return true
		})
	}
	return writes
}

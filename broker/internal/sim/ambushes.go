package sim

import (
	"slices"
	"time"

	"github.com/klamm/klamm/broker/internal/isr"
	"github.com/klamm/klamm/coordinator/coordinatortest"
)

// The faults here wait for their moment, which chance alone would seldom hit.

// once calls do as soon as the partition's state satisfies reached, if that is soon.
func (w *world) once(index int32, reached func(coordinatortest.State) bool, do func(coordinatortest.State)) {
	deadline := min(w.now+3*time.Second, faultyPeriod-100*time.Millisecond)
	var look func()
	look = func() {
		if state, exists := w.znodes().State(topic, index); w.now < deadline && exists && state.Leader >= 0 && reached(state) {
			do(state)
		} else if w.now < deadline {
			w.after(10*time.Millisecond, look)
		}
	}
	look()
}

// takeDown crashes a machine for that long, and has it evicted at once.
func (w *world) takeDown(m *machine, lost damage, outage time.Duration) {
	if m.process == nil || w.now >= faultyPeriod || (lost != nothingLost && !w.checker.survivable(m.id)) {
		return
	}
	w.tracef("FAULT broker %d is taken down with damage %d", m.id, lost)
	w.evictLive(m)
	m.crash(lost)
	w.after(outage, m.boot)
}

// ambushJoiner restarts a broker, and arms joining.
func (w *world) ambushJoiner(m *machine) bool {
	w.ambushed = m
	return w.crash(m, nothingLost)
}

// joining is told of each proposal. It holds up the one that would take the ambushed broker back, and meanwhile replaces its disk.
func (w *world) joining(leader *process, members []isr.Member) {
	m := w.ambushed
	if m == nil || m.process == nil || m == leader.machine || members[len(members)-1].ID != m.id || !w.checker.survivable(m.id) {
		return
	}
	w.ambushed = nil
	w.tracef("FAULT broker %d loses its disk as it joins", m.id)
	w.network.stalledUntil[link{leader.id, leader.metadata.Image().Controller}] = w.now + w.between(0, time.Second)
	w.network.stalledUntil[link{m.id, leader.id}] = w.now + w.between(0, 2*time.Second)
	m.crash(diskLost)
	w.after(w.between(0, 100*time.Millisecond), m.boot)
}

func (w *world) wipeLastStanding(*machine) bool {
	w.wipeLeaderOf(w.drawPartition())
	return true
}

// wipeLeaderOf takes a leader's followers down, and damages its disk once they have left the ISR.
func (w *world) wipeLeaderOf(index int32) {
	w.once(index, func(state coordinatortest.State) bool { return len(state.ISR) > 1 }, func(state coordinatortest.State) {
		w.after(w.between(0, 30*time.Millisecond), func() {
			for _, id := range state.ISR {
				if id != state.Leader {
					w.takeDown(w.machines[id], nothingLost, w.between(0, time.Second))
				}
			}
			w.once(index, func(state coordinatortest.State) bool { return len(state.ISR) == 1 }, func(state coordinatortest.State) {
				w.takeDown(w.machines[state.Leader], pick(w, unsyncedLost, diskLost), w.outage())
			})
		})
	})
}

// passLeadershipUnseen has a lagging follower lead an epoch that nobody copies.
// While it is away the others commit what it lacks, and then their leader loses it.
func (w *world) passLeadershipUnseen(*machine) bool {
	index := w.drawPartition()
	state, replicas := w.state(index), w.assignments()[index].Replicas
	heir := slices.IndexFunc(replicas, func(id int32) bool { return id != state.Leader && slices.Contains(state.ISR, id) })
	if heir < 0 || state.Leader < 0 {
		return false
	}
	brief := w.machines[replicas[heir]]
	for _, id := range replicas {
		if id != brief.id {
			w.network.cutUntil[link{brief.id, id}] = w.now + 2*maxLag
		}
	}
	w.after(w.between(0, maxLag/2), func() {
		w.takeDown(w.machines[state.Leader], nothingLost, w.between(0, 200*time.Millisecond))
		w.once(index, func(coordinatortest.State) bool {
			return brief.process != nil && brief.process.hasWrittenAsLeader(index)
		}, func(coordinatortest.State) {
			w.takeDown(brief, nothingLost, w.between(0, 3*time.Second))
			w.once(index, func(state coordinatortest.State) bool { return state.Leader != brief.id }, func(coordinatortest.State) { w.wipeLeaderOf(index) })
		})
	})
	return true
}

func (p *process) hasWrittenAsLeader(index int32) bool {
	r := p.replica(index)
	if r == nil || !r.Leading() {
		return false
	}
	_, epoch := r.Leader()
	return r.Log().EpochForOffset(r.Log().EndOffset()-1) == epoch
}

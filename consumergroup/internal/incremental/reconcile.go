package incremental

import (
	"slices"
	"time"
)

// hold is a member's claim on a partition.
type hold struct {
	member *member
	// since is the member epoch from which it may commit the partition's offset.
	since int32
	// releasedBy is the entry that journals its release, or 0. Until that is replicated the hold stays.
	releasedBy Seq
}

// report is what a request says that its member owns.
type report struct {
	// given is false if the request does not say.
	given bool
	owned []Partition // sorted
}

// mayOwnAny reports whether the member may still be consuming one of these partitions.
func (r report) mayOwnAny(partitions []Partition) bool {
	return slices.ContainsFunc(partitions, func(p Partition) bool { return !r.given || contains(r.owned, p) })
}

func (g *Group) reconciled(m *member) bool {
	return m.epoch == g.targetEpoch && !m.waiting && len(m.revoking) == 0
}

// reconcile moves a member one step towards its target. It must first give up what is no longer in
// it, and keeps its epoch meanwhile. Then it gets the target's epoch, and each of the target's
// partitions as that becomes free.
func (g *Group) reconcile(now time.Time, m *member, r report) {
	if len(m.revoking) > 0 && !r.mayOwnAny(m.revoking) {
		g.release(m, m.revoking)
		m.revoking, m.due, m.waiting = nil, time.Time{}, true
	}
	g.withdrawUnsubscribed(now, m, r)
	if len(m.revoking) > 0 || g.reconciled(m) {
		return
	}
	g.withdraw(now, m, r, func(p Partition) bool { return contains(m.target, p) })
	if len(m.revoking) > 0 {
		return
	}

	var granted []Partition
	waiting := false
	for _, p := range m.target {
		switch h, held := g.holds[p]; {
		case h.member == m && h.releasedBy == 0:
		case held && h.member != m, !m.mayOwn(p):
			waiting = true
		default:
			g.holds[p], granted = hold{member: m, since: g.targetEpoch}, append(granted, p)
		}
	}
	if len(granted) == 0 && m.waiting == waiting && m.epoch == g.targetEpoch {
		return
	}
	if len(granted) > 0 {
		m.assigned, m.grantEpoch = sorted(slices.Concat(m.assigned, granted)), g.targetEpoch
		g.out.MembersChanged = true
	}
	if m.epoch != g.targetEpoch {
		m.previousEpoch, m.epoch, m.confirmed = m.epoch, g.targetEpoch, false
	}
	m.waiting = waiting
	g.touch(m)
}

// withdrawUnsubscribed takes back the partitions of topics that the member no longer subscribes to or
// may no longer describe, without waiting for a new target.
func (g *Group) withdrawUnsubscribed(now time.Time, m *member, r report) {
	if m.topicsChanged {
		m.topicsChanged = false
		g.withdraw(now, m, r, m.mayOwn)
	}
}

// withdraw cuts a member's assignment down to the partitions that pass keep.
func (g *Group) withdraw(now time.Time, m *member, r report, keep func(Partition) bool) {
	kept, dropped := split(m.assigned, keep)
	if len(dropped) == 0 {
		return
	}
	m.assigned, m.waiting = kept, true
	if !r.mayOwnAny(dropped) {
		g.release(m, dropped)
		return
	}
	m.revoking = sorted(slices.Concat(m.revoking, dropped))
	g.touch(m)
	g.expectProgress(now, m)
}

// release frees partitions for other members, as soon as the journal shows that m has lost them.
func (g *Group) release(m *member, partitions []Partition) {
	e := g.touch(m)
	e.released = append(e.released, partitions...)
	for _, p := range partitions {
		g.holds[p] = hold{member: m, releasedBy: e.seq}
	}
	g.out.MembersChanged = true
}

// blocked reports whether another member holds part of m's target.
func (g *Group) blocked(m *member) bool {
	return slices.ContainsFunc(m.target, func(p Partition) bool {
		h, held := g.holds[p]
		return held && h.member != m
	})
}

// pause frees what a static member was giving up, and keeps the rest for its return.
func (g *Group) pause(m *member) {
	g.release(m, m.revoking)
	m.revoking, m.due, m.paused = nil, time.Time{}, true
}

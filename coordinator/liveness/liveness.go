// Package liveness is the failure detector behind fast failover. It decides when a broker should
// suspect a peer, and when it should consider itself isolated.
//
// Brokers ping each other. One that gets no response raises a suspicion in ZooKeeper, which a live
// suspect answers there. If enough peers agree and the suspect does not answer within GraceTicks, its
// registration is removed without waiting for its session to expire.
//
// The package is pure, and counts time in ticks. A frozen or starved process misses ticks, so it does
// not mistake its own pause for the silence of others. A View is for one goroutine at a time. The
// package is not a public API.
package liveness

import (
	"maps"
	"slices"
)

// These are numbers of ticks.
const (
	// TimeoutTicks is how long a broker may be silent before its registration is removed. It sets the length of a tick.
	TimeoutTicks = 12
	// PingEvery is the pause between two pings of a peer.
	PingEvery = 2
	// GraceTicks is how long a suspect has to answer through ZooKeeper.
	GraceTicks = TimeoutTicks - suspectAfter
	// SuspectEvery is the pause before a suspect that has answered is asked again.
	SuspectEvery = 8

	suspectAfter        = 6
	recentResponseTicks = PingEvery + 1
	isolateAfter        = 10
	// suspicionTTL exceeds SuspectEvery. badLinkAfter exceeds the time that an isolated broker takes to deregister.
	suspicionTTL = 16
	badLinkAfter = 8
)

type peer struct {
	// ticksSincePingResponse is the ticks since its last response to a ping. unreachable is the ticks since it then answered
	// through ZooKeeper, or 0.
	ticksSincePingResponse, ticksSinceZooKeeperAnswer int
}

// View is one broker's view of its connectivity to its peers.
type View struct {
	peers map[int32]*peer
	// suspectedBy holds the age of each peer's last suspicion of this broker.
	suspectedBy map[int32]int
	// ticksSuspected counts the consecutive ticks in which some peer has suspected this broker.
	ticksSuspected int
	isolated       bool
}

// NewView returns a view without peers.
func NewView() *View { return &View{peers: map[int32]*peer{}, suspectedBy: map[int32]int{}} }

// Add starts afresh with a peer that is to be pinged.
func (v *View) Add(id int32) { v.peers[id] = &peer{} }

// Remove forgets a peer.
func (v *View) Remove(id int32) { delete(v.peers, id) }

// OnPingResponse notes the answer to a ping.
func (v *View) OnPingResponse(id int32) {
	if v.peers[id] != nil {
		v.peers[id], v.isolated = &peer{}, false
	}
}

// OnZooKeeperResponse notes that a suspect has answered through ZooKeeper.
func (v *View) OnZooKeeperResponse(id int32) {
	if p := v.peers[id]; p != nil {
		p.ticksSinceZooKeeperAnswer = max(p.ticksSinceZooKeeperAnswer, 1)
	}
}

// OnSuspectedBy notes that these peers have asked through ZooKeeper whether this broker is alive.
func (v *View) OnSuspectedBy(ids []int32) {
	for _, id := range ids {
		v.suspectedBy[id] = 0
	}
}

// Tick advances time by one tick.
func (v *View) Tick() {
	allSilent := true
	for _, p := range v.peers {
		p.ticksSincePingResponse++
		if p.ticksSinceZooKeeperAnswer > 0 {
			p.ticksSinceZooKeeperAnswer++
		}
		allSilent = allSilent && p.ticksSincePingResponse >= isolateAfter
	}
	for id := range v.suspectedBy {
		v.suspectedBy[id]++
		if v.suspectedBy[id] > suspicionTTL {
			delete(v.suspectedBy, id)
		}
	}
	v.ticksSuspected++
	if len(v.suspectedBy) == 0 {
		v.ticksSuspected = 0
	}
	v.isolated = len(v.peers) >= 2 && (v.isolated || allSilent && len(v.suspectedBy) >= 2)
}

// TicksUntilSilent returns how many ticks must pass at least before a peer is Silent.
func (v *View) TicksUntilSilent(id int32) int {
	if v.peers[id] == nil {
		return 0
	}
	return max(suspectAfter-v.peers[id].ticksSincePingResponse, 0)
}

// Silent reports whether a peer has left its pings unanswered for too long.
func (v *View) Silent(id int32) bool {
	return v.peers[id] != nil && v.peers[id].ticksSincePingResponse >= suspectAfter
}

// Suspects reports whether to raise a suspicion of a peer. A broker that hears from none of several
// peers suspects none, since the fault is probably its own.
func (v *View) Suspects(id int32) bool {
	hearsAnother := slices.ContainsFunc(slices.Collect(maps.Values(v.peers)), func(p *peer) bool { return p.ticksSincePingResponse <= recentResponseTicks })
	return v.Silent(id) && (hearsAnother || len(v.peers) == 1)
}

// SuspicionsNeeded is how many brokers must agree before one is removed: two, or one in a cluster of two.
func (v *View) SuspicionsNeeded() int { return min(2, len(v.peers)) }

// Isolated reports whether this broker should leave the cluster until a peer responds again. It is
// isolated if no peer responds and at least two peers suspect it.
func (v *View) Isolated() bool { return v.isolated }

// SuspectedBySeveral reports whether several peers are unable to reach this broker, which makes it the worst choice of controller.
func (v *View) SuspectedBySeveral() bool { return len(v.suspectedBy) >= 2 }

// HasBadLink reports whether this broker and a live peer cannot reach each other, so that a third would make a better controller.
func (v *View) HasBadLink() bool {
	return len(v.peers) >= 2 && (v.ticksSuspected > badLinkAfter+suspicionTTL ||
		slices.ContainsFunc(slices.Collect(maps.Values(v.peers)), func(p *peer) bool { return p.ticksSinceZooKeeperAnswer > badLinkAfter }))
}

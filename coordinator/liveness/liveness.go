// Package liveness decides what one broker makes of its peers' silence. It is pure, and counts
// time in ticks. A ticker drops those that a frozen or starved process misses, so that a
// broker does not take its own pause for the silence of others.
//
// A View is for one goroutine at a time.
package liveness

import (
	"maps"
	"slices"
)

// These are numbers of ticks.
const (
	// Timeout is the silence that costs a broker its registration. It sets the length of a tick.
	Timeout = 12
	// PingEvery is the pause between two pings of a peer.
	PingEvery = 2
	// Grace is how long a suspect has to answer through ZooKeeper.
	Grace = Timeout - suspectAfter
	// SuspectEvery is the pause before a suspect that has answered is asked again.
	SuspectEvery = 8

	suspectAfter = 6
	recently     = PingEvery + 1
	isolateAfter = 10
	// suspicionTTL outlasts SuspectEvery, and badLinkAfter the time that an isolated broker takes to leave.
	suspicionTTL = 16
	badLinkAfter = 8
)

type peer struct {
	// quiet counts from its last answer to a ping, and unreachable from when it then answered through ZooKeeper, or is 0.
	quiet, unreachable int
}

// View is what a broker knows of its links.
type View struct {
	peers map[int32]*peer
	// suspectedBy holds the age of each peer's last suspicion of this broker.
	suspectedBy map[int32]int
	// suspected counts the ticks for which there has always been one.
	suspected int
	isolated  bool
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
		p.unreachable = max(p.unreachable, 1)
	}
}

// SuspectedBy notes that these peers have asked through ZooKeeper whether this broker is alive.
func (v *View) SuspectedBy(ids []int32) {
	for _, id := range ids {
		v.suspectedBy[id] = 0
	}
}

// Tick lets time pass.
func (v *View) Tick() {
	allSilent := true
	for _, p := range v.peers {
		p.quiet++
		if p.unreachable > 0 {
			p.unreachable++
		}
		allSilent = allSilent && p.quiet >= isolateAfter
	}
	for id := range v.suspectedBy {
		v.suspectedBy[id]++
		if v.suspectedBy[id] > suspicionTTL {
			delete(v.suspectedBy, id)
		}
	}
	v.suspected++
	if len(v.suspectedBy) == 0 {
		v.suspected = 0
	}
	v.isolated = len(v.peers) >= 2 && (v.isolated || allSilent && len(v.suspectedBy) >= 2)
}

// Silent reports whether a peer has left its pings unanswered for too long.
func (v *View) Silent(id int32) bool { return v.peers[id] != nil && v.peers[id].quiet >= suspectAfter }

// Suspects reports whether to ask a peer through ZooKeeper. A broker that hears none of several peers has its own view to blame.
func (v *View) Suspects(id int32) bool {
	hearsAnother := slices.ContainsFunc(slices.Collect(maps.Values(v.peers)), func(p *peer) bool { return p.quiet <= recently })
	return v.Silent(id) && (hearsAnother || len(v.peers) == 1)
}

// SuspicionsNeeded is how many brokers must agree before one is removed: two, wherever there are two.
func (v *View) SuspicionsNeeded() int { return min(2, len(v.peers)) }

// Isolated reports whether this broker should leave the cluster until it hears a peer again:
// it hears none, while two that do hear others cannot reach it.
func (v *View) Isolated() bool { return v.isolated }

// Unreachable reports whether several peers are unable to reach this broker, which makes it the worst choice of controller.
func (v *View) Unreachable() bool { return len(v.suspectedBy) >= 2 }

// HasBadLink reports whether this broker and a live peer cannot reach each other, so that a third would make a better controller.
func (v *View) HasBadLink() bool {
	return len(v.peers) >= 2 && (v.suspected > badLinkAfter+suspicionTTL ||
		slices.ContainsFunc(slices.Collect(maps.Values(v.peers)), func(p *peer) bool { return p.unreachable > badLinkAfter }))
}

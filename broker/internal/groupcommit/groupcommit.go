// Package groupcommit decides when the appends to a leader with flush.messages=1 go to its disk and its followers.
//
// A round takes some appends from there to the high watermark, at the cost of one sync on each replica. If each round
// began as soon as it could, producers that wait for their acknowledgements would split into two groups, and each write
// would wait for the other group's round and then for its own. So a round begins once the producers that the last one
// acknowledged have written again. PostgreSQL's commit_delay and ext4's max_batch_time wait for the same reason.
//
// Other producers do not come back in step, and waiting only delays them. So when more than about one wait in
// nine is in vain there is a pause in which nothing is held, and it doubles while waits keep failing.
//
// No append is held for longer than maxRound plus maxWait. A Gatherer decides when, and never whether, a write is
// synced or acknowledged. It reads no clock, and is not safe for concurrent use.
package groupcommit

import (
	"slices"
	"time"
)

const (
	// maxRound is how long appends wait for the round before theirs, which a dead follower can hold up.
	maxRound = 20 * time.Millisecond
	// maxWait bounds the wait for acknowledged producers, which is otherwise twice as long as their round took.
	maxWait = 2 * time.Millisecond
	// maxCounted bounds the appends that are remembered, and so those that a round waits for.
	maxCounted = 1024
	// A wait that succeeds earns one credit, and one that fails costs failureCost. A debt brings a pause.
	maxCredit, failureCost = 32, 8
	minPause, maxPause     = 10 * time.Millisecond, time.Second
)

// Gatherer holds the appends of one leader epoch. The zero value is ready for use.
type Gatherer struct {
	// unacknowledged has the end offset of each append above the high watermark.
	unacknowledged []int64
	// While holding, the appends from the offset heldFrom on wait for the next round.
	holding  bool
	heldFrom int64
	// The next round begins when expected appends are unacknowledged again, or at the deadline.
	expected int
	deadline time.Duration

	// The last round is running until the high watermark has reached end.
	running bool
	end     int64
	began   time.Duration

	credit             int
	pause, pausedUntil time.Duration
}

// Held returns the first offset that must wait, and until when at most, if any must.
func (g *Gatherer) Held() (from int64, deadline time.Duration, holding bool) {
	return g.heldFrom, g.deadline, g.holding
}

// OnAppend takes an append of the offsets [from, end).
func (g *Gatherer) OnAppend(now time.Duration, from, end int64) {
	if len(g.unacknowledged) < maxCounted {
		g.unacknowledged = append(g.unacknowledged, end)
	}
	complete := !g.running && len(g.unacknowledged) >= g.expected
	switch {
	case !g.holding && (complete || now >= g.deadline || now < g.pausedUntil):
		g.Release(now, end)
	case !g.holding:
		g.holding, g.heldFrom = true, from
	case now >= g.deadline:
		g.OnDeadline(now, end)
	case complete:
		g.credit = min(g.credit+1, maxCredit)
		if g.credit == maxCredit {
			g.pause = 0
		}
		g.Release(now, end)
	}
}

// OnHighWatermark ends the running round if the high watermark has reached its end.
func (g *Gatherer) OnHighWatermark(now time.Duration, highWatermark int64) {
	if g.running && highWatermark >= g.end {
		g.running, g.expected, g.deadline = false, len(g.unacknowledged), now+min(2*(now-g.began), maxWait)
	}
	acknowledged, _ := slices.BinarySearch(g.unacknowledged, highWatermark+1)
	g.unacknowledged = slices.Delete(g.unacknowledged, 0, acknowledged)
}

// OnDeadline gives up the wait, when the deadline from Held has come. The log ends at end.
func (g *Gatherer) OnDeadline(now time.Duration, end int64) {
	g.credit -= failureCost
	if g.credit < 0 {
		g.credit, g.pause = 0, min(max(2*g.pause, minPause), maxPause)
		g.pausedUntil = now + g.pause
	}
	g.Release(now, end)
}

// Release begins a round with all that is held. The log ends at end.
func (g *Gatherer) Release(now time.Duration, end int64) {
	g.holding, g.running, g.end, g.began, g.deadline = false, true, end, now, now+maxRound
}

package offsets

import (
	"slices"
	"time"
)

// maxGather bounds how long commits are held back, even if ZooKeeper is away.
const maxGather = 30 * time.Millisecond

// crowd is the company that a commit can expect. Clients that commit in a loop are back
// soon after their answer, and an append or a multi costs much the same for one as for all.
type crowd struct {
	size  int
	until time.Time
}

// expectCrowd follows a round of the publisher. The wait that it allows is as long
// as that round took, so it is short unless the machine or ZooKeeper is busy.
func (l *Ledger) expectCrowd(round copyRound) {
	now := time.Now()
	l.crowd = crowd{size: len(l.queue), until: now.Add(now.Sub(round.began))}
	for _, w := range round.writes {
		if w.kind == kindChange && len(w.changes) > 0 { // not a barrier
			l.crowd.size++
		}
	}
}

// gather holds queued commits back while the publisher could not take them anyway, and
// then until the crowd is in. On an idle ledger nothing waits. It lets go of l.mu meanwhile.
func (l *Ledger) gather() {
	limit := time.Now().Add(maxGather)
	for len(l.queue) > 0 && l.life.Err() == nil && !slices.ContainsFunc(l.queue, (*Write).urgent) {
		wait := time.Until(limit)
		if !l.publishing {
			if wait = min(wait, time.Until(l.crowd.until)); len(l.queue) >= l.crowd.size {
				return
			}
		}
		if wait <= 0 {
			return
		}
		timer := time.NewTimer(wait)
		l.mu.Unlock()
		select {
		case <-l.stirred:
		case <-timer.C:
		case <-l.life.Done():
		}
		timer.Stop()
		l.mu.Lock()
	}
}

// urgent is true of what a rebalance, a transaction or an OffsetFetch waits for.
func (w *Write) urgent() bool { return w.kind >= kindMirror }

// stir has gather look again.
func (l *Ledger) stir() {
	select {
	case l.stirred <- struct{}{}:
	default:
	}
}

package partition

import (
	"time"

	"github.com/klamm/klamm/broker/internal/groupcommit"
	"github.com/klamm/klamm/log"
)

// gathering is the state of a leader that has had an append under flush.messages=1. See package groupcommit.
type gathering struct {
	groupcommit.Gatherer
	// timer is nil unless appends are held.
	timer *gatherTimer
}

type gatherTimer struct {
	deadline time.Duration
	stop     func() bool
}

// gatherAppend lets the followers and the flush have an append, now or with the next round. The caller holds mu.
func (p *Partition) gatherAppend(appended log.AppendInfo, allAcks bool) {
	gathers := allAcks && p.log.FlushesEveryAppend()
	if gathers && p.gathering == nil {
		p.gathering = new(gathering)
	}
	switch g := p.gathering; {
	case g == nil || appended.Duplicate:
	case gathers:
		g.OnAppend(p.broker.Now(), appended.FirstOffset, appended.LastOffset+1)
	default: // A write with acks=1 must not wait for the followers' round.
		g.Release(p.broker.Now(), appended.LastOffset+1)
	}
	if held := p.applyGathering(); !held {
		p.notify(Appended)
	}
}

// endRound tells the gatherer of a new high watermark. The caller holds mu.
func (p *Partition) endRound(highWatermark int64) {
	if p.gathering != nil {
		p.gathering.OnHighWatermark(p.broker.Now(), highWatermark)
		p.applyGathering()
	}
}

// applyGathering brings heldFrom and the timer in line with the gatherer. The caller holds mu.
func (p *Partition) applyGathering() (held bool) {
	g := p.gathering
	if g == nil {
		return false
	}
	from, deadline, held := g.Held()
	if g.timer != nil && (!held || g.timer.deadline != deadline) {
		g.timer.stop()
		g.timer = nil
	}
	if !held {
		p.heldFrom.Store(0)
		return false
	}
	p.heldFrom.Store(from)
	if g.timer == nil {
		timer := &gatherTimer{deadline: deadline}
		timer.stop, g.timer = p.broker.AfterFunc(deadline-p.broker.Now(), func() { p.onGatherDeadline(timer) }), timer
	}
	return true
}

func (p *Partition) onGatherDeadline(timer *gatherTimer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.gathering == nil || p.gathering.timer != timer {
		return
	}
	p.gathering.OnDeadline(p.broker.Now(), p.log.EndOffset())
	p.applyGathering()
	p.notify(Appended)
	p.maybeStartFlushes()
}

// stopGathering follows a change of role. A timer that is still running will find nothing to do. The caller holds mu.
func (p *Partition) stopGathering() {
	p.gathering = nil
	p.heldFrom.Store(0)
}

// isHeld reports whether the append at an offset waits for the next round.
func (p *Partition) isHeld(offset int64) bool {
	from := p.heldFrom.Load()
	return from > 0 && offset >= from
}

package partition

import (
	"context"
	"time"
)

// maybeStartFlushes has the leader's log flushed if flush.messages asks for it. The caller holds mu.
func (p *Partition) maybeStartFlushes() {
	if !p.flushing && p.mayFlush() {
		p.flushing = true
		p.flushErr.Store(nil)
		p.broker.OnFlushDue(p)
	}
}

// mayFlush reports whether a flush is due for more than the appends that wait for the next round.
func (p *Partition) mayFlush() bool { return p.log.FlushDue() && !p.isHeld(p.log.AcknowledgeableEnd()) }

// RunFlushes flushes the log until no flush is due, or one fails.
//
// This is group commit. The sync runs under no lock of the partition, so producers append and followers fetch
// meanwhile, and the next sync covers all that came during this one. After a failure the next append, fetch
// by a follower or check of the ISR tries again.
func (p *Partition) RunFlushes() {
	for again := true; again; {
		again = p.completeFlush(p.log.FlushIfDue())
	}
}

func (p *Partition) completeFlush(err error) (again bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// This is decided first, so that the waiters also hear of a flush that someone else has ended meanwhile.
	again = err == nil && p.mayFlush()
	if err != nil {
		p.flushErr.Store(new(err))
		p.notify(FlushFailed)
	} else {
		p.notify(Flushed)
	}
	p.maybeIncrementLeaderHW() // A flush can fail after its records are synced.
	p.flushing = again
	return again
}

// Written is Replicated for acks=1. It reports whether the leader has flushed a write, or need not.
func (p *Partition) Written(leaderEpoch int32, lastOffset int64) (bool, error) {
	return p.hasPassed(p.log.AcknowledgeableEnd(), leaderEpoch, lastOffset)
}

// AwaitWritten waits for Written until timeout fires or ctx ends.
func (p *Partition) AwaitWritten(ctx context.Context, timeout <-chan time.Time, leaderEpoch int32, lastOffset int64) error {
	return p.await(ctx, timeout, Flushed, func() (bool, error) { return p.Written(leaderEpoch, lastOffset) })
}

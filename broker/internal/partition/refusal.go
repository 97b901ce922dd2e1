package partition

import "errors"

// ErrRefused is a follower's answer to a leader that would have it drop committed records.
var ErrRefused = errors.New("the leader lacks committed records that this replica holds")

// Refusal is a truncation that a follower has not made. It stands until the leader changes, or until Yield.
type Refusal struct {
	Asked Position
	// From is the first offset that would go.
	From int64
	// RestartAt, if not 0, is the start of the leader's log, which lies beyond the end of ours.
	RestartAt int64
	// RecordEpoch is that of the last committed record.
	RecordEpoch int32
	// TooLate says that the leader has committed records that we lack, so that no appeal can save ours.
	TooLate bool
}

// truncate drops the records from an offset on, unless some of them are committed.
func (p *Partition) truncate(asked Position, to, leaderHighWatermark int64) error {
	if committed := p.log.HighWatermark(); max(to, p.log.StartOffset()) < committed {
		return p.refuse(Refusal{Asked: asked, From: to, RecordEpoch: p.log.EpochForOffset(committed - 1), TooLate: leaderHighWatermark > to})
	}
	if err := p.log.CheckTruncation(to); err != nil {
		return err
	}
	if p.host.CaughtUp.Lower(p.log, to) {
		return nil // the next fetch gets the same answer
	}
	return p.log.TruncateTo(to)
}

func (p *Partition) refuse(refusal Refusal) error {
	p.refusal.Store(&refusal)
	p.host.Refused(p)
	return ErrRefused
}

// Refusal returns the one that stands, or nil.
func (p *Partition) Refusal() *Refusal {
	if refusal := p.refusal.Load(); refusal != nil && p.standsAt(refusal.Asked) == nil {
		return refusal
	}
	return nil
}

// Yield drops the records after all. The caller has copied them aside.
func (p *Partition) Yield(refusal *Refusal) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	if err := p.standsAt(refusal.Asked); err != nil {
		return err
	}
	p.refusal.Store(nil)
	if refusal.RestartAt > 0 {
		return p.log.Reset(refusal.RestartAt)
	}
	p.host.CaughtUp.Lower(p.log, refusal.From)
	return p.log.TruncateTo(refusal.From)
}

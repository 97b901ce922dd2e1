package partition

import "errors"

// ErrTruncationRefused is a follower's answer to a leader that would have it drop committed records.
var ErrTruncationRefused = errors.New("the leader lacks committed records that this replica holds")

// RefusedTruncation is a truncation that a follower has not made. It stands until the leader changes, or until Yield.
type RefusedTruncation struct {
	Position Position
	// From is the first offset that would go.
	From int64
	// RestartAt, if not 0, is the start of the leader's log, which lies beyond the end of ours.
	RestartAt int64
	// RecordEpoch is that of the last committed record.
	RecordEpoch int32
	// LeaderCommittedPast says that the leader has committed records that we lack, so that no appeal can save ours.
	LeaderCommittedPast bool
}

// truncate drops the records from an offset on, unless some of them are committed.
func (p *Partition) truncate(requested Position, to, leaderHighWatermark int64) error {
	if committed := p.log.HighWatermark(); max(to, p.log.StartOffset()) < committed {
		return p.refuseTruncation(RefusedTruncation{Position: requested, From: to, RecordEpoch: p.log.EpochForOffset(committed - 1), LeaderCommittedPast: leaderHighWatermark > to})
	}
	if err := p.log.CheckTruncation(to); err != nil {
		return err
	}
	if p.host.CaughtUp.Lower(p.log, to) {
		return nil // the next fetch gets the same answer
	}
	return p.log.TruncateTo(to)
}

func (p *Partition) refuseTruncation(refused RefusedTruncation) error {
	p.refused.Store(&refused)
	p.host.OnRefusedTruncation(p)
	return ErrTruncationRefused
}

// RefusedTruncation returns the one that stands, or nil.
func (p *Partition) RefusedTruncation() *RefusedTruncation {
	if refused := p.refused.Load(); refused != nil && p.checkPosition(refused.Position) == nil {
		return refused
	}
	return nil
}

// ForceTruncation drops the records after all. The caller has copied them aside.
func (p *Partition) ForceTruncation(refused *RefusedTruncation) error {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	if err := p.checkPosition(refused.Position); err != nil {
		return err
	}
	p.refused.Store(nil)
	if refused.RestartAt > 0 {
		return p.log.Reset(refused.RestartAt)
	}
	p.host.CaughtUp.Lower(p.log, refused.From)
	return p.log.TruncateTo(refused.From)
}

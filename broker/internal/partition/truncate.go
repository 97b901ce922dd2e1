package partition

import "errors"

// ErrTruncationRefused means that following the leader would drop committed records from this replica.
var ErrTruncationRefused = errors.New("the leader lacks committed records that this replica holds")

// RefusedTruncation is a truncation below the high watermark that a follower did not carry out.
//
// Kafka's followers truncate whatever their leader lacks. Here the follower keeps the records, and
// package heal asks the controller to replace the leader. If that is denied or can no longer help, heal
// copies the records aside and calls ForceTruncation. A change of leader epoch ends the refusal too.
type RefusedTruncation struct {
	Position FetchPosition
	// From is the first offset that would be dropped.
	From int64
	// RestartAt, if not 0, is the start of the leader's log, which lies beyond the end of ours.
	RestartAt int64
	// RecordEpoch is the leader epoch of the last committed record.
	RecordEpoch int32
	// LeaderHasOtherCommittedRecords is set if the leader has committed records that this replica lacks, so that
	// making this replica the leader would lose those instead.
	LeaderHasOtherCommittedRecords bool
}

// maybeTruncate drops the records from an offset on, unless some of them are committed.
func (p *Partition) maybeTruncate(requested FetchPosition, to, leaderHighWatermark int64) error {
	if committed := p.log.HighWatermark(); max(to, p.log.StartOffset()) < committed {
		return p.refuseTruncation(RefusedTruncation{Position: requested, From: to, RecordEpoch: p.log.EpochForOffset(committed - 1), LeaderHasOtherCommittedRecords: leaderHighWatermark > to})
	}
	if err := p.log.CheckTruncation(to); err != nil {
		return err
	}
	mustSyncFirst := p.broker.ReachedEpochs.LowerOffset(p.log, to)
	if mustSyncFirst {
		return nil // truncate after the lowered offset is synced; the next fetch gets the same response
	}
	return p.log.TruncateTo(to)
}

func (p *Partition) refuseTruncation(refused RefusedTruncation) error {
	p.refused.Store(&refused)
	p.broker.OnRefusedTruncation(p)
	return ErrTruncationRefused
}

// RefusedTruncation returns the refusal that still applies to this replica's position, or nil.
func (p *Partition) RefusedTruncation() *RefusedTruncation {
	if refused := p.refused.Load(); refused != nil && p.checkPosition(refused.Position) == nil {
		return refused
	}
	return nil
}

// ForceTruncation carries out a refused truncation. The caller must have copied the records aside.
func (p *Partition) ForceTruncation(refused *RefusedTruncation) error {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	if err := p.checkPosition(refused.Position); err != nil {
		return err
	}
	p.refused.Store(nil)
	if refused.RestartAt > 0 {
		return p.log.TruncateFullyAndStartAt(refused.RestartAt)
	}
	p.broker.ReachedEpochs.LowerOffset(p.log, refused.From)
	return p.log.TruncateTo(refused.From)
}

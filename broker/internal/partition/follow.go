package partition

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/log"
)

// LeaderResponse is a leader's answer to a follower's fetch.
type LeaderResponse struct {
	Records       []byte
	HighWatermark int64
	StartOffset   int64
	Diverged      *EpochEnd
	// EpochStart is as in Fetched.
	EpochStart *int64
}

// Position returns where this replica stands as a follower.
func (p *Partition) Position() Position {
	p.mu.Lock()
	defer p.mu.Unlock()
	leaderEpoch := p.role.Load().leaderEpoch
	return Position{
		LeaderEpoch: leaderEpoch,
		CatchingUp:  p.caughtUpEpoch < leaderEpoch,
		Offset:      p.log.EndOffset(),
		LastEpoch:   p.log.LatestEpoch(),
		StartOffset: p.log.StartOffset(),
	}
}

// checkPosition refuses an answer to a question that this follower would no longer ask.
func (p *Partition) checkPosition(requested Position) error {
	r := p.role.Load()
	if r.closed != nil {
		return r.closed
	}
	now := p.Position()
	if r.leading || r.suspended || now.LeaderEpoch != requested.LeaderEpoch || now.Offset != requested.Offset || now.LastEpoch != requested.LastEpoch {
		return kerr.FencedLeaderEpoch
	}
	return nil
}

// Replicate applies the leader's answer to a fetch from the given position.
// The caller must sync the host's CaughtUp before the next fetch.
func (p *Partition) Replicate(requested Position, response LeaderResponse) error {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	if err := p.checkPosition(requested); err != nil {
		return err
	}
	if response.Diverged != nil {
		// The high watermark stays: what is left may still diverge in an earlier epoch.
		return p.truncate(requested, p.truncationPoint(*response.Diverged), response.HighWatermark)
	}
	if response.EpochStart != nil {
		p.mu.Lock()
		p.markCaughtUp(requested.LeaderEpoch, *response.EpochStart)
		p.mu.Unlock()
	}
	// A deposed leader may have refilled its file before the bytes left it.
	if records := log.BatchesThroughEpoch(response.Records, requested.LeaderEpoch); len(records) > 0 {
		if err := p.log.AppendAsFollower(records); err != nil {
			return err
		}
		p.traffic.add(ReplicationBytesIn, len(records))
	}
	if highWatermark := min(response.HighWatermark, p.log.EndOffset()); highWatermark > p.log.HighWatermark() {
		p.log.SetHighWatermark(highWatermark)
		p.mu.Lock()
		p.notify(Committed)
		p.mu.Unlock()
	}
	if start := min(response.StartOffset, p.log.HighWatermark()); start > p.log.DeletedBefore() {
		return p.log.AdvanceStartOffset(start)
	}
	return nil
}

func (p *Partition) markCaughtUp(leaderEpoch int32, start int64) {
	p.host.CaughtUp.Set(p.log, leaderEpoch, start)
	p.caughtUpEpoch = max(p.caughtUpEpoch, leaderEpoch)
}

// LastCompleteEpoch returns the last epoch in which this replica has caught up, led or been given a record, or -1.
func (p *Partition) LastCompleteEpoch() int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(p.caughtUpEpoch, p.log.LatestEpoch())
}

// truncationPoint is where the leader's epoch ends, in its log or in ours, whichever
// comes first. If we never had that epoch, the next fetch asks about an earlier one.
func (p *Partition) truncationPoint(leader EpochEnd) int64 {
	point := min(leader.EndOffset, p.log.EndOffset())
	if _, end := p.log.EndOffsetForEpoch(leader.Epoch); end >= 0 {
		point = min(point, end)
	}
	return point
}

// LeaderBounds is where a leader's log lies. Its records below DeletedBefore went by retention or DeleteRecords.
type LeaderBounds struct{ DeletedBefore, Start, End int64 }

// HandleOutOfRange brings a follower whose position was out of range back within the leader's log.
func (p *Partition) HandleOutOfRange(requested Position, leader LeaderBounds) error {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	if err := p.checkPosition(requested); err != nil {
		return err
	}
	switch from := max(leader.DeletedBefore, p.log.StartOffset()); {
	case leader.End < requested.Offset:
		return p.truncate(requested, leader.End, 0)
	case leader.Start <= requested.Offset:
		return nil
	case from < p.log.HighWatermark():
		return p.refuseTruncation(RefusedTruncation{Position: requested, From: from, RestartAt: leader.Start, LeaderCommittedPast: true})
	}
	return p.log.Reset(leader.Start)
}

// TruncateIfNoEpochs truncates a follower to its high watermark if its log is too old
// to have epochs, which leaves no other way to find where it diverges.
func (p *Partition) TruncateIfNoEpochs() error {
	if !p.log.LockUnlessStalled(&p.writeMu) {
		return log.ErrStalled
	}
	defer p.writeMu.Unlock()
	r := p.role.Load()
	if r.leading || r.closed != nil || p.log.LatestEpoch() >= 0 || p.log.HighWatermark() == p.log.EndOffset() {
		return nil
	}
	return p.log.TruncateTo(p.log.HighWatermark())
}

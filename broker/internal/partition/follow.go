package partition

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/log"
)

// LeaderResponse is one partition of the leader's response to a follower's fetch.
type LeaderResponse struct {
	Records        []byte
	HighWatermark  int64
	LogStartOffset int64
	DivergingEpoch *EpochEnd
	// EpochStart is as in FetchResult.
	EpochStart *int64
}

// FetchPosition returns the position from which this replica fetches next.
func (p *Partition) FetchPosition() FetchPosition {
	p.mu.Lock()
	defer p.mu.Unlock()
	leaderEpoch := p.role.Load().leaderEpoch
	return FetchPosition{
		LeaderEpoch:          leaderEpoch,
		EpochStartUnrecorded: p.reachedEpoch < leaderEpoch,
		Offset:               p.log.EndOffset(),
		LastFetchedEpoch:     p.log.LatestEpoch(),
		LogStartOffset:       p.log.StartOffset(),
	}
}

// checkPosition rejects a fetch response if the role, leader epoch or log end changed since the request.
func (p *Partition) checkPosition(requested FetchPosition) error {
	r := p.role.Load()
	if r.closedErr != nil {
		return r.closedErr
	}
	now := p.FetchPosition()
	if r.leading || r.suspended || now.LeaderEpoch != requested.LeaderEpoch || now.Offset != requested.Offset || now.LastFetchedEpoch != requested.LastFetchedEpoch {
		return kerr.FencedLeaderEpoch
	}
	return nil
}

// ApplyFetchResponse applies the leader's response to a fetch from the requested position: it truncates if the
// logs have diverged, and otherwise appends. Before the next fetch the caller must flush the log if
// that is due, and sync BrokerContext.ReachedEpochs.
func (p *Partition) ApplyFetchResponse(requested FetchPosition, response LeaderResponse) error {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	if err := p.checkPosition(requested); err != nil {
		return err
	}
	if response.DivergingEpoch != nil {
		// The high watermark stays: what is left may still diverge in an earlier epoch.
		return p.maybeTruncate(requested, p.truncationPoint(*response.DivergingEpoch), response.HighWatermark)
	}
	if response.EpochStart != nil {
		p.mu.Lock()
		p.recordReachedEpoch(requested.LeaderEpoch, *response.EpochStart)
		p.mu.Unlock()
	}
	// Drop batches of a later epoch. The sender may have lost leadership, truncated and appended again
	// before its sendfile ran.
	if records := log.BatchesThroughEpoch(response.Records, requested.LeaderEpoch); len(records) > 0 {
		if err := p.log.AppendAsFollower(records); err != nil {
			return err
		}
		p.traffic.add(ReplicationBytesIn, len(records))
	}
	p.behindLeader.Store(max(response.HighWatermark-p.log.EndOffset(), 0) + 1)
	if highWatermark := min(response.HighWatermark, p.log.EndOffset()); highWatermark > p.log.HighWatermark() {
		p.log.SetHighWatermark(highWatermark)
		p.mu.Lock()
		p.notify(HighWatermarkAdvanced)
		p.mu.Unlock()
	}
	if start := min(response.LogStartOffset, p.log.HighWatermark()); start > p.log.DeletedBefore() {
		return p.log.AdvanceStartOffset(start)
	}
	return nil
}

func (p *Partition) recordReachedEpoch(leaderEpoch int32, start int64) {
	p.broker.ReachedEpochs.Set(p.log, leaderEpoch, start)
	p.reachedEpoch = max(p.reachedEpoch, leaderEpoch)
}

// ElectionRankEpoch returns the last leader epoch in which this replica caught up, led or appended a
// record, or -1. The controller ranks replicas by it when the ISR is empty.
func (p *Partition) ElectionRankEpoch() int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(p.reachedEpoch, p.log.LatestEpoch())
}

// truncationPoint returns the end of the diverging epoch in the leader's log or in this one, whichever
// is lower (KIP-279). If this log lacks that epoch, the next fetch asks about an earlier one.
func (p *Partition) truncationPoint(leader EpochEnd) int64 {
	point := min(leader.EndOffset, p.log.EndOffset())
	if _, end := p.log.EndOffsetForEpoch(leader.Epoch); end >= 0 {
		point = min(point, end)
	}
	return point
}

// LeaderBounds is the offset range of a leader's log. Records below DeletedBefore were removed by
// retention or DeleteRecords.
type LeaderBounds struct{ DeletedBefore, Start, End int64 }

// HandleOutOfRange recovers a follower from OFFSET_OUT_OF_RANGE. It truncates to the leader's log end
// or restarts at the leader's log start, unless that would drop committed records that were never
// deleted.
func (p *Partition) HandleOutOfRange(requested FetchPosition, leader LeaderBounds) error {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	if err := p.checkPosition(requested); err != nil {
		return err
	}
	switch from := max(leader.DeletedBefore, p.log.StartOffset()); {
	case leader.End < requested.Offset:
		return p.maybeTruncate(requested, leader.End, 0)
	case leader.Start <= requested.Offset:
		return nil
	case from < p.log.HighWatermark():
		return p.refuseTruncation(RefusedTruncation{Position: requested, From: from, RestartAt: leader.Start, LeaderHasOtherCommittedRecords: true})
	}
	return p.log.TruncateFullyAndStartAt(leader.Start)
}

// TruncateIfNoEpochs truncates a follower to its high watermark if its log has no leader epochs, as
// Kafka did before KIP-101. There is no other way to find where such a log diverges.
func (p *Partition) TruncateIfNoEpochs() error {
	if !p.log.LockUnlessStalled(&p.writeMu) {
		return log.ErrStalled
	}
	defer p.writeMu.Unlock()
	r := p.role.Load()
	if r.leading || r.closedErr != nil || p.log.LatestEpoch() >= 0 || p.log.HighWatermark() == p.log.EndOffset() {
		return nil
	}
	return p.log.TruncateTo(p.log.HighWatermark())
}

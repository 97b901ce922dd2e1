package partition

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/isr"
)

// AlterPartitionResult is the controller's response to a proposal.
type AlterPartitionResult struct {
	ErrorCode      int16
	LeaderEpoch    int32
	PartitionEpoch int32
	ISR            []int32
}

// Adding counts the replicas that a reassignment is filling, and is 0 on a follower.
func (p *Partition) Adding() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tracker == nil {
		return 0
	}
	return p.tracker.Adding()
}

// ISR returns the in-sync replicas as the leader knows them, and nil on a follower.
func (p *Partition) ISR() []int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tracker == nil {
		return nil
	}
	return p.tracker.ISR()
}

// MinISR returns the effective min.insync.replicas on the leader, and 0 on a follower.
func (p *Partition) MinISR() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tracker == nil {
		return 0
	}
	return p.tracker.Minimum(p.minISR)
}

// InSyncFollowersWith returns the in-sync followers whose logs reach back to offset, and nil on a follower.
func (p *Partition) InSyncFollowersWith(offset int64) []int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tracker == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(p.tracker.ISR()), func(id int32) bool {
		start := p.tracker.StartOffset(id)
		return start == isr.Unknown || start > offset
	})
}

// Proposal returns the pending ISR change, or nil.
func (p *Partition) Proposal() *isr.Proposal {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tracker == nil {
		return nil
	}
	return p.tracker.Proposal()
}

// CompleteProposal applies the controller's response to a proposal, and reports whether to send the
// proposal again.
func (p *Partition) CompleteProposal(proposal *isr.Proposal, response AlterPartitionResult) (retry bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tracker == nil || p.tracker.Proposal() != proposal {
		return false
	}
	switch response.ErrorCode {
	case 0:
		if response.LeaderEpoch != proposal.LeaderEpoch {
			return false
		}
		p.commitISR(response.ISR, response.PartitionEpoch)
	case kerr.IneligibleReplica.Code, kerr.OperationNotAttempted.Code:
		p.tracker.Withdraw()
		p.advanceHighWatermark()
	case kerr.FencedLeaderEpoch.Code, kerr.InvalidUpdateVersion.Code, kerr.InvalidRequest.Code,
		kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code, kerr.NewLeaderElected.Code:
		// An earlier attempt may have succeeded, so the proposal stays pending until the next LeaderAndIsr.
		return false
	default:
		return true
	}
	return false
}

// commitISR adopts an ISR and notifies watchers at once, since no further write or fetch may come. That
// releases waiting producers, and re-examines a follower that caught up while it was being removed.
func (p *Partition) commitISR(isr []int32, partitionEpoch int32) {
	p.tracker.Commit(isr, partitionEpoch)
	p.advanceHighWatermark()
	p.notify(ISRChanged)
}

// Tick proposes to remove followers that have lagged for longer than replica.lag.time.max.ms. It also
// recomputes the high watermark, which stops waiting for lagging followers outside the ISR.
func (p *Partition) Tick() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tracker == nil {
		return
	}
	if p.tracker.MaybeShrink(p.host.Now(), p.log.EndOffset()) {
		p.host.OnProposal(p)
	}
	p.advanceHighWatermark()
}

// followerFetched records a follower's progress, which may expand the ISR and advance the high
// watermark. It reports whether the follower is in the ISR.
func (p *Partition) followerFetched(r *role, fetch isr.Fetch) (inSync bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.role.Load() != r {
		return false, kerr.NotLeaderForPartition
	}
	previousStart := p.tracker.StartOffset(fetch.Replica)
	if !p.tracker.OnFetch(p.host.Now(), fetch, p.log.EndOffset()) {
		// Either the LeaderAndIsr that adds this replica has not arrived, or the fetch is from before the
		// broker restarted.
		return false, kerr.UnknownLeaderEpoch
	}
	if p.tracker.MaybeExpand(fetch.Replica, p.log.HighWatermark(), p.host.Alive) {
		p.host.OnProposal(p)
	}
	p.advanceHighWatermark()
	if previousStart < fetch.StartOffset {
		p.notify(StartMoved)
	}
	return slices.Contains(p.tracker.ISR(), fetch.Replica), nil
}

func (p *Partition) advanceHighWatermark() {
	if p.tracker == nil {
		return
	}
	highWatermark := p.log.EndOffset()
	if p.tracker.HasFollowers() {
		highWatermark = p.tracker.HighWatermark(p.host.Now(), highWatermark, p.minISR, p.host.Alive)
	}
	if highWatermark > p.log.HighWatermark() {
		p.log.SetHighWatermark(highWatermark)
		p.notify(Committed)
	}
}

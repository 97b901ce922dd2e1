//go:build sim

package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/isr"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/log"
)

// Update starts a fetch loop for each replica that has a leader to follow and no loop yet.
func (p *process) Update(replicas []*partition.Partition) {
	for _, r := range replicas {
		if !p.following[r] {
			p.following[r] = true
			p.after(0, func() { p.fetch(r) })
		}
	}
}

func (p *process) fetch(r *partition.Partition) {
	w := p.w
	leader, _ := r.Leader()
	if r.Closed() || leader == partition.NoLeader || leader == p.id {
		delete(p.following, r)
		return
	}
	again := func() { p.after(w.between(time.Millisecond, 80*time.Millisecond), func() { p.fetch(r) }) }
	if !p.metadata.Alive(leader) {
		again()
		return
	}
	reader, asked := partition.Reader{Replica: p.id, BrokerEpoch: p.epoch}, r.Position()
	w.network.call(p, leader, func(at *process, reply func(func())) {
		apply, more := at.serveFetch(r.ID().Partition, reader, asked)
		reply(func() {
			delete(p.sentry.unanswered, r)
			if err := apply(r); err != nil && !r.Closed() && !errors.Is(err, kerr.FencedLeaderEpoch) && !errors.Is(err, partition.ErrTruncationRefused) && !errors.Is(err, log.ErrCorruptBatch) {
				w.must(err)
			}
			p.caughtUp.Sync()
			if end := r.Log().EndOffset(); end < asked.Offset && !r.Closed() {
				w.tracef("broker %d truncates partition %d from %d to %d", p.id, r.ID().Partition, asked.Offset, end)
				w.report["truncations"]++
			}
			if p.changed(); more && r.RefusedTruncation() == nil && !r.Log().Stalled() {
				p.fetch(r)
			} else {
				again()
			}
		})
	}, func() {
		p.complain(r, asked.LeaderEpoch)
		again()
	})
}

// serveFetch returns what the follower is to do, and whether it should ask again at once.
func (p *process) serveFetch(index int32, reader partition.Reader, asked partition.Position) (apply func(*partition.Partition) error, more bool) {
	nothing := func(*partition.Partition) error { return nil }
	r := p.replica(index)
	if r == nil {
		return nothing, false
	}
	defer p.changed()
	fetched, err := r.Fetch(reader, asked, pick(p.w, 1, 1<<10, 1<<20), true)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		bounds := partition.LeaderBounds{DeletedBefore: r.Log().DeletedBefore(), Start: r.Log().StartOffset(), End: r.Log().EndOffset()}
		return func(follower *partition.Partition) error { return follower.HandleOutOfRange(asked, bounds) }, false
	}
	if err != nil {
		return nothing, false
	}
	answer := partition.LeaderResponse{
		Records: make([]byte, fetched.Span.Len()), HighWatermark: fetched.HighWatermark, StartOffset: fetched.StartOffset, Diverged: fetched.Diverged,
		EpochStart: fetched.EpochStart,
	}
	p.w.must(fetched.Span.ReadInto(answer.Records))
	fetched.Span.Release()
	return func(follower *partition.Partition) error { return follower.Replicate(asked, answer) }, len(answer.Records) > 0 || answer.Diverged != nil || answer.EpochStart != nil
}

// proposed is called under the partition's lock.
func (p *process) proposed(r *partition.Partition) {
	p.after(0, func() {
		if proposal := r.Proposal(); proposal != nil {
			p.w.joining(p, proposal.Members)
			p.propose(r, proposal)
		}
	})
}

func (p *process) propose(r *partition.Partition, proposal *isr.Proposal) {
	if r.Proposal() != proposal {
		return
	}
	change := kmsg.AlterPartitionRequestTopicPartition{Partition: r.ID().Partition, LeaderEpoch: proposal.LeaderEpoch, PartitionEpoch: proposal.PartitionEpoch}
	for _, member := range proposal.Members {
		if p.w.Bug == StaleReplicaJoins {
			member.BrokerEpoch = isr.Unknown
		}
		change.NewEpochISR = append(change.NewEpochISR, kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: member.ID, BrokerEpoch: member.BrokerEpoch})
	}
	request := &kmsg.AlterPartitionRequest{
		Version: 3, BrokerID: p.id, BrokerEpoch: p.epoch,
		Topics: []kmsg.AlterPartitionRequestTopic{{TopicID: topicID, Partitions: []kmsg.AlterPartitionRequestTopicPartition{change}}},
	}
	askController(p, func(planner *coordinator.SimPlanner, now time.Time) (*kmsg.AlterPartitionResponse, coordinator.SimEffects) {
		return planner.AlterPartition(now, request)
	}, func(response *kmsg.AlterPartitionResponse) {
		if response != nil && response.ErrorCode == 0 && p.lastSeen.Detector.AcceptResponse(response) {
			result := response.Topics[0].Partitions[0]
			p.w.tracef("broker %d proposed %+v for partition %d: error %d", p.id, *proposal, result.Partition, result.ErrorCode)
			if result.ErrorCode == kerr.IneligibleReplica.Code {
				p.w.report["ineligible replicas refused"]++
			}
			retry := r.CompleteProposal(proposal, partition.AlterPartitionResult{
				ErrorCode: result.ErrorCode, LeaderEpoch: result.LeaderEpoch, PartitionEpoch: result.PartitionEpoch, ISR: slices.Clone(result.ISR),
			})
			if p.changed(); !retry {
				return
			}
		}
		p.after(50*time.Millisecond, func() { p.propose(r, proposal) })
	})
}

package sim

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/isr"
	"github.com/klamm/klamm/broker/internal/partition"
)

// proposed is called under the partition's lock.
func (p *process) proposed(r *partition.Partition) {
	p.after(0, func() {
		if proposal := r.Proposal(); proposal != nil {
			p.propose(r, proposal)
			p.w.joining(p, proposal.Members)
		}
	})
}

func (p *process) propose(r *partition.Partition, proposal *isr.PendingISRChange) {
	if r.Proposal() != proposal {
		return
	}
	change := kmsg.AlterPartitionRequestTopicPartition{Partition: r.ID().Partition, LeaderEpoch: proposal.LeaderEpoch, PartitionEpoch: proposal.PartitionEpoch}
	for _, member := range proposal.Members {
		change.NewEpochISR = append(change.NewEpochISR, kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: member.ID, BrokerEpoch: member.BrokerEpoch})
	}
	request := &kmsg.AlterPartitionRequest{
		Version: 3, BrokerID: p.id, BrokerEpoch: p.member.BrokerEpoch(),
		Topics: []kmsg.AlterPartitionRequestTopic{{TopicID: r.Log().TopicID(), Partitions: []kmsg.AlterPartitionRequestTopicPartition{change}}},
	}
	askController(p, request, func(response *kmsg.AlterPartitionResponse) {
		if response != nil && response.ErrorCode == 0 && p.lastSeen.Detector.AcceptResponse(response) {
			result := response.Topics[0].Partitions[0]
			p.w.tracef("broker %d proposed %+v for %s: error %d", p.id, *proposal, r.ID(), result.ErrorCode)
			if result.ErrorCode == kerr.IneligibleReplica.Code {
				p.w.report["ineligible replicas refused"]++
			}
			retry := r.CompleteProposal(proposal, partition.AlterPartitionResult{
				ErrorCode: result.ErrorCode, LeaderEpoch: result.LeaderEpoch, PartitionEpoch: result.PartitionEpoch, ISR: slices.Clone(result.ISR),
			})
			if !retry {
				return
			}
		}
		p.after(50*time.Millisecond, func() { p.propose(r, proposal) })
	})
}

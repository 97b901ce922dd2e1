package plan

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/leaderchange"
	"github.com/klamm/klamm/coordinator/tagged"
)

// unknownBrokerEpoch is what Java leaders send for every ISR member.
const unknownBrokerEpoch = -1

// AlterPartition serves a leader's ISR changes (KIP-497), versions 0 to 3, and any replica's leader
// change requests.
func (p *Planner) AlterPartition(now time.Time, request *kmsg.AlterPartitionRequest) (*kmsg.AlterPartitionResponse, Effects) {
	response := &kmsg.AlterPartitionResponse{Version: request.Version}
	if b := p.brokers[request.BrokerID]; b == nil || b.Epoch != request.BrokerEpoch {
		response.ErrorCode = kerr.StaleBrokerEpoch.Code
		return response, Effects{}
	}
	for _, asked := range request.Topics {
		t := p.topics[asked.Topic]
		if request.Version >= 2 {
			t = p.topicsByID[asked.TopicID]
		}
		results := kmsg.AlterPartitionResponseTopic{Topic: asked.Topic, TopidID: asked.TopicID}
		for _, proposal := range asked.Partitions {
			result := kmsg.AlterPartitionResponseTopicPartition{Partition: proposal.Partition}
			switch part := t.partition(proposal.Partition); {
			case t == nil && request.Version >= 2:
				result.ErrorCode = kerr.UnknownTopicID.Code
			case part == nil || !part.active():
				result.ErrorCode = kerr.UnknownTopicOrPartition.Code
			default:
				result = p.alterISR(part, request, proposal)
			}
			if result.ErrorCode == kerr.NotController.Code && !takesRefusals(request) {
				response.ErrorCode = result.ErrorCode // which has the whole request sent again
			}
			results.Partitions = append(results.Partitions, result)
		}
		response.Topics = append(response.Topics, results)
	}
	var results []leaderchange.Result
	for _, a := range leaderchange.Requests(request) {
		results = append(results, p.changeLeader(now, request.BrokerID, a))
	}
	if results != nil {
		leaderchange.SetResults(response, results)
	}
	return response, p.finish(now)
}

func (p *Planner) alterISR(part *partition, request *kmsg.AlterPartitionRequest, proposal kmsg.AlterPartitionRequestTopicPartition) kmsg.AlterPartitionResponseTopicPartition {
	next := part.state
	next.ISR, next.Recovering = slices.Clone(proposal.NewISR), proposal.LeaderRecoveryState == 1
	if epochs := tagged.JSON[map[int32]int64](tagged.BrokerEpochs, &proposal.UnknownTags); epochs != nil && request.Version < 3 {
		for id, epoch := range *epochs {
			proposal.NewEpochISR = append(proposal.NewEpochISR, kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: id, BrokerEpoch: epoch})
		}
	}
	if request.Version >= 3 {
		next.ISR = nil
		for _, member := range proposal.NewEpochISR {
			next.ISR = append(next.ISR, member.BrokerID)
		}
	}
	var refusal *kerr.Error
	switch state := part.state; {
	case proposal.LeaderEpoch > state.LeaderEpoch || proposal.PartitionEpoch > state.PartitionEpoch:
		refusal = kerr.NotController // the leader has heard from a newer controller
	case proposal.LeaderEpoch < state.LeaderEpoch:
		refusal = kerr.FencedLeaderEpoch
	case request.BrokerID != state.Leader:
		refusal = kerr.InvalidRequest
	case sameMembers(next.ISR, state.ISR) && next.Recovering == state.Recovering:
		// Most likely a retry, and the first attempt's reply was lost.
	case proposal.PartitionEpoch < state.PartitionEpoch:
		if takesRefusals(request) {
			refusal = kerr.InvalidUpdateVersion
		}
	case znode.CheckReplicas(next.ISR) != nil || !slices.Contains(next.ISR, state.Leader) || len(difference(next.ISR, part.Replicas)) > 0,
		next.Recovering && (len(next.ISR) > 1 || !state.Recovering):
		refusal = kerr.InvalidRequest
	case p.writeDenied(part.topic, part.index):
		refusal = kerr.UnknownServerError
	case !p.mayJoinISR(part, difference(next.ISR, state.ISR), proposal.NewEpochISR):
		switch {
		case !takesRefusals(request):
			p.writeState(part, state) // the leader adopts only an ISR with a higher partition epoch
		case request.Version < 2:
			refusal = kerr.OperationNotAttempted
		default:
			refusal = kerr.IneligibleReplica
		}
	default:
		p.writeState(part, next)
		defer p.updateLeaderAndISR(part, updateOptions{}) // this may complete a reassignment, which the reply must not show
	}
	if refusal != nil {
		return kmsg.AlterPartitionResponseTopicPartition{Partition: part.index, ErrorCode: refusal.Code}
	}
	return kmsg.AlterPartitionResponseTopicPartition{
		Partition: part.index, LeaderID: part.state.Leader, LeaderEpoch: part.state.LeaderEpoch, ISR: part.state.ISR,
		LeaderRecoveryState: part.state.RecoveryState(), PartitionEpoch: part.state.PartitionEpoch,
	}
}

// mayJoinISR rejects a follower that is offline or shutting down (KIP-841), or that has registered
// again since the fetch that showed it to be in sync (KIP-903).
func (p *Planner) mayJoinISR(part *partition, joining []int32, members []kmsg.AlterPartitionRequestTopicPartitionNewEpochISR) bool {
	if len(p.eligible(part, joining)) < len(joining) {
		return false
	}
	return !slices.ContainsFunc(members, func(m kmsg.AlterPartitionRequestTopicPartitionNewEpochISR) bool {
		return slices.Contains(joining, m.BrokerID) && m.BrokerEpoch != unknownBrokerEpoch && m.BrokerEpoch != p.brokers[m.BrokerID].Epoch
	})
}

func sameMembers(a, b []int32) bool { return len(a) == len(b) && len(intersection(b, a)) == len(b) }

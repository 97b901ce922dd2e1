package plan

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

const (
	preferredElection = 0
	uncleanElection   = 1
)

// ElectLeaders serves an operator's preferred or unclean election (KIP-460), versions 0 to 2.
func (p *Planner) ElectLeaders(now time.Time, request *kmsg.ElectLeadersRequest) (*kmsg.ElectLeadersResponse, Effects) {
	if request.ElectionType != preferredElection && request.ElectionType != uncleanElection {
		response := RefuseElection(request, kerr.InvalidRequest)
		response.ErrorCode = kerr.InvalidRequest.Code
		return response, Effects{}
	}
	response := &kmsg.ElectLeadersResponse{Version: request.Version}
	if request.Topics == nil { // all partitions; those that need no election are left out of the response
		for part := range p.partitions() {
			if part.topic.deleting {
				continue
			}
			if outcome := p.elect(part, request.ElectionType); outcome != kerr.ElectionNotNeeded {
				addElectionResult(response, part.topic.name, part.index, outcome)
			}
		}
	}
	seen := map[*partition]bool{}
	for _, asked := range request.Topics {
		for _, index := range asked.Partitions {
			if part := p.topics[asked.Topic].partition(index); part == nil || !seen[part] {
				seen[part] = true
				addElectionResult(response, asked.Topic, index, p.elect(part, request.ElectionType))
			}
		}
	}
	return response, p.finish(now)
}

// RefuseElection gives every partition the same error, or the whole request if it names none.
func RefuseElection(request *kmsg.ElectLeadersRequest, refusal *kerr.Error) *kmsg.ElectLeadersResponse {
	response := &kmsg.ElectLeadersResponse{Version: request.Version}
	for _, asked := range request.Topics {
		for _, index := range asked.Partitions {
			addElectionResult(response, asked.Topic, index, refusal)
		}
	}
	if request.Topics == nil {
		response.ErrorCode = refusal.Code
	}
	return response
}

func (p *Planner) elect(part *partition, kind int8) *kerr.Error {
	switch {
	case part == nil:
		return kerr.UnknownTopicOrPartition
	case part.topic.deleting:
		return kerr.InvalidTopicException
	case kind == preferredElection:
		if part.hasState && part.state.Leader == part.Replicas[0] {
			return kerr.ElectionNotNeeded
		}
		if !part.hasState {
			return kerr.PreferredLeaderNotAvailable
		}
		elected := p.electPreferred(part)
		if !elected {
			return kerr.PreferredLeaderNotAvailable
		}
	case part.hasState && part.state.Leader != znode.NoLeader:
		return kerr.ElectionNotNeeded
	default:
		p.updateLeaderAndISR(part, updateOptions{unclean: true})
		if !part.hasState || part.state.Leader == znode.NoLeader && !part.electionForced {
			return kerr.EligibleLeadersNotAvailable
		}
	}
	return nil
}

func addElectionResult(response *kmsg.ElectLeadersResponse, topic string, index int32, outcome *kerr.Error) {
	if n := len(response.Topics); n == 0 || response.Topics[n-1].Topic != topic {
		response.Topics = append(response.Topics, kmsg.ElectLeadersResponseTopic{Topic: topic})
	}
	result := kmsg.ElectLeadersResponseTopicPartition{Partition: index}
	if outcome != nil {
		result.ErrorCode, result.ErrorMessage = outcome.Code, kmsg.StringPtr(outcome.Description)
	}
	last := &response.Topics[len(response.Topics)-1]
	last.Partitions = append(last.Partitions, result)
}

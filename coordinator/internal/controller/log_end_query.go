package controller

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/internal/plan"
)

const (
	// debuggingReplica is the replica id that followers answer too.
	debuggingReplica = -2
	// latestEpoch asks a klamm broker for its log's last epoch, whichever that is.
	latestEpoch = math.MaxInt32
)

// queryLogEnds asks the broker where each log ends. What it cannot find out is left unknown.
func (s sender) queryLogEnds(ctx context.Context, queries []plan.LogEndQuery) []plan.LogEnd {
	ends := make([]plan.LogEnd, len(queries))
	for i, query := range queries {
		if s.klamm {
			ends[i] = s.queryKlamm(ctx, query)
		} else {
			ends[i] = s.queryJava(ctx, query)
		}
	}
	return ends
}

func (s sender) queryKlamm(ctx context.Context, query plan.LogEndQuery) plan.LogEnd {
	response, _ := s.request(ctx, &kmsg.OffsetForLeaderEpochRequest{
		Version: 4, ReplicaID: debuggingReplica,
		Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
			Topic: query.Topic,
			Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{
				Partition: query.Partition, CurrentLeaderEpoch: query.LeaderEpoch, LeaderEpoch: latestEpoch,
			}},
		}},
	}).(*kmsg.OffsetForLeaderEpochResponse)
	if response == nil || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return plan.LogEnd{}
	}
	result := response.Topics[0].Partitions[0]
	return plan.LogEnd{Known: result.ErrorCode == 0 && result.EndOffset >= 0, Epoch: result.LeaderEpoch, Offset: result.EndOffset}
}

// queryJava has to guess, since a Java follower has no request for its last
// epoch. A fetch from far beyond the end, naming an epoch, is out of range if
// the log has not reached that epoch, and otherwise tells where the epoch ends.
func (s sender) queryJava(ctx context.Context, query plan.LogEndQuery) plan.LogEnd {
	end := plan.LogEnd{Known: true, Epoch: -1}
	for low, high := int32(0), query.LeaderEpoch; low <= high; {
		guess := low + (high-low)/2
		response, _ := s.request(ctx, fetchBeyondEnd(query, guess)).(*kmsg.FetchResponse)
		if response == nil || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
			return plan.LogEnd{}
		}
		switch result := response.Topics[0].Partitions[0]; {
		case result.ErrorCode == kerr.OffsetOutOfRange.Code:
			high = guess - 1
		case result.ErrorCode == 0 && result.DivergingEpoch.EndOffset >= 0:
			end.Epoch, end.Offset, low = result.DivergingEpoch.Epoch, result.DivergingEpoch.EndOffset, guess+1
		default:
			return plan.LogEnd{}
		}
	}
	return end
}

// fetchBeyondEnd names no current epoch, because Java does not adopt one that has no leader.
func fetchBeyondEnd(query plan.LogEndQuery, epoch int32) *kmsg.FetchRequest {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition = query.Partition
	partition.FetchOffset, partition.LastFetchedEpoch, partition.PartitionMaxBytes = math.MaxInt64, epoch, 1
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.MaxBytes = 12, debuggingReplica, 1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: query.Topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return request
}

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
	// futureReplica is the replica id with which a Java broker's fetch reads any replica up to its log end.
	futureReplica = -3
	// divergenceVersion is the first Fetch that names the last fetched epoch (KIP-595).
	divergenceVersion            = 12
	latestOffset, earliestOffset = -1, -2
	// latestEpoch asks a klamm broker for its log's last epoch, whichever that is.
	latestEpoch = math.MaxInt32
)

// queryLogEnds asks the broker where each log ends. What it cannot find out is left unknown.
func (s sender) queryLogEnds(ctx context.Context, queries []plan.LogEndQuery) []plan.LogEnd {
	ends := make([]plan.LogEnd, len(queries))
	for i, query := range queries {
		switch {
		case s.klamm:
			ends[i] = s.queryKlamm(ctx, query)
		case s.protocol.Describe().Fetch >= divergenceVersion:
			ends[i] = s.queryJava(ctx, query)
		default:
			ends[i] = s.queryOldJava(ctx, query)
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
	request.Version, request.ReplicaID, request.MaxBytes = divergenceVersion, debuggingReplica, 1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: query.Topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	return request
}

// queryOldJava asks a broker before Kafka 2.7 for its log end, and reads the epoch from its last batch.
func (s sender) queryOldJava(ctx context.Context, query plan.LogEndQuery) plan.LogEnd {
	start, end := s.listOffset(ctx, query, earliestOffset), s.listOffset(ctx, query, latestOffset)
	if start < 0 || end <= start {
		return plan.LogEnd{Known: start >= 0 && end == start, Epoch: -1, Offset: max(end, 0)}
	}
	request := fetchBeyondEnd(query, -1)
	request.Version, request.ReplicaID, request.Topics[0].Partitions[0].FetchOffset = s.protocol.Describe().Fetch, futureReplica, end-1
	response, _ := s.request(ctx, request).(*kmsg.FetchResponse)
	if response == nil || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 || response.Topics[0].Partitions[0].ErrorCode != 0 {
		return plan.LogEnd{}
	}
	var last kmsg.RecordBatch
	if last.ReadFrom(response.Topics[0].Partitions[0].RecordBatches) != nil || last.Magic != 2 {
		last.PartitionLeaderEpoch = -1 // the old message formats have no epochs
	}
	return plan.LogEnd{Known: true, Epoch: last.PartitionLeaderEpoch, Offset: end}
}

// listOffset returns -1 if the broker does not tell.
func (s sender) listOffset(ctx context.Context, query plan.LogEndQuery, timestamp int64) int64 {
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Partition, partition.Timestamp = query.Partition, timestamp
	response, _ := s.request(ctx, &kmsg.ListOffsetsRequest{
		Version: s.protocol.Describe().ListOffsets, ReplicaID: debuggingReplica,
		Topics: []kmsg.ListOffsetsRequestTopic{{Topic: query.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition}}},
	}).(*kmsg.ListOffsetsResponse)
	if response == nil || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 || response.Topics[0].Partitions[0].ErrorCode != 0 {
		return -1
	}
	return response.Topics[0].Partitions[0].Offset
}

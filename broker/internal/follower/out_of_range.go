package follower

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/coordinator/tagged"
	"github.com/klamm/klamm/log"
)

const listOffsetsVersion = 9

// handleOutOfRange asks where the leader's log lies, which an OFFSET_OUT_OF_RANGE does not say.
func (f *fetcher) handleOutOfRange(ctx context.Context, address string, state *partitionState) error {
	latest, err := f.leaderOffset(ctx, address, state.id, f.config.BrokerID, state.sentPosition.LeaderEpoch, partition.Latest)
	if err != nil {
		return err
	}
	earliest, err := f.leaderOffset(ctx, address, state.id, f.config.BrokerID, state.sentPosition.LeaderEpoch, partition.Earliest)
	if err != nil {
		return err
	}
	start, end := earliest.Offset, latest.Offset
	if start <= state.sentPosition.Offset && state.sentPosition.Offset <= end {
		return kerr.OffsetOutOfRange // the offset is in range again; retry after a backoff
	}
	f.logger.Warn().Stringer("partition", state.partition.ID()).Int64("offset", state.sentPosition.Offset).
		Int64("leader_start", start).Int64("leader_end", end).Msg("the fetch offset is out of the leader's range")
	deletedBefore, found := tagged.DeletedBefore.Int64(&earliest.UnknownTags)
	if !found {
		deletedBefore = start
	}
	return state.partition.HandleOutOfRange(state.sentPosition, partition.LeaderBounds{DeletedBefore: deletedBefore, Start: start, End: end})
}

func (f *fetcher) leaderOffset(ctx context.Context, address string, id log.TopicPartition, replica, leaderEpoch int32, timestamp int64) (*kmsg.ListOffsetsResponseTopicPartition, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.Version, request.ReplicaID = listOffsetsVersion, replica
	request.Topics = []kmsg.ListOffsetsRequestTopic{{
		Topic:      id.Topic,
		Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: id.Partition, CurrentLeaderEpoch: leaderEpoch, Timestamp: timestamp}},
	}}
	reply, err := f.conn.Request(ctx, address, request)
	if err != nil {
		return nil, err
	}
	topics := reply.(*kmsg.ListOffsetsResponse).Topics
	if len(topics) != 1 || len(topics[0].Partitions) != 1 {
		return nil, fmt.Errorf("the leader's ListOffsets reply does not hold just %s", id)
	}
	answer := &topics[0].Partitions[0]
	if answer.ErrorCode == 0 && answer.Offset < 0 {
		return nil, fmt.Errorf("the leader gave no offset for %s", id)
	}
	return answer, kerr.ErrorForCode(answer.ErrorCode)
}

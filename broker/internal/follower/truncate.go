package follower

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/log"
)

// offsetForLeaderEpochVersion is what Kafka 2.3 to 2.7 send.
const offsetForLeaderEpochVersion = 3

var errNoEpochEnd = errors.New("the leader's OffsetForLeaderEpoch response leaves the partition out")

// truncateByEpochs is for a leader before Kafka 2.7, which takes a fetch offset on trust. Before its first
// fetch in a leader epoch the follower asks where its last epoch ends in the leader's log, and truncates,
// until the two agree (KIP-101, KIP-279). On return each partition is either truncated or delayed.
func (f *fetcher) truncateByEpochs(ctx context.Context, address string) error {
	for {
		candidates := f.session.changed
		if f.session.epoch == 0 {
			candidates = slices.Collect(maps.Values(f.session.byName))
		}
		request, asked := f.newEpochRequest(candidates)
		if len(asked) == 0 {
			return nil
		}
		reply, err := f.conn.Request(ctx, address, request)
		if err != nil {
			return err
		}
		for _, t := range reply.(*kmsg.OffsetForLeaderEpochResponse).Topics {
			for _, end := range t.Partitions {
				id := log.TopicPartition{Topic: t.Topic, Partition: end.Partition}
				if position, found := asked[id]; found {
					delete(asked, id)
					if err := f.truncateTo(ctx, address, f.session.byName[id], position, end); err != nil {
						f.scheduleNext(f.session.byName[id], err)
					}
				}
			}
		}
		for id := range asked {
			f.scheduleNext(f.session.byName[id], errNoEpochEnd)
		}
		f.config.ReachedEpochs.Sync()
	}
}

func (f *fetcher) newEpochRequest(candidates []*partitionState) (*kmsg.OffsetForLeaderEpochRequest, map[log.TopicPartition]partition.FetchPosition) {
	request := &kmsg.OffsetForLeaderEpochRequest{Version: offsetForLeaderEpochVersion, ReplicaID: f.config.BrokerID}
	asked := map[log.TopicPartition]partition.FetchPosition{}
	for _, state := range candidates {
		if state.truncated || state.delayed || state.removed {
			continue
		}
		at := state.partition.FetchPosition()
		if state.truncated = at.LastFetchedEpoch < 0; state.truncated { // Partition.TruncateIfNoEpochs has seen to it
			continue
		}
		asked[state.id] = at
		request.Topics = append(request.Topics, kmsg.OffsetForLeaderEpochRequestTopic{
			Topic:      state.id.Topic,
			Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: state.id.Partition, CurrentLeaderEpoch: at.LeaderEpoch, LeaderEpoch: at.LastFetchedEpoch}},
		})
	}
	return request, asked
}

// truncateTo makes one step. It marks the partition as truncated if there was nothing to cut.
func (f *fetcher) truncateTo(ctx context.Context, address string, state *partitionState, at partition.FetchPosition, end kmsg.OffsetForLeaderEpochResponseTopicPartition) error {
	if err := kerr.ErrorForCode(end.ErrorCode); err != nil {
		return err
	}
	committed := state.partition.Log().HighWatermark()
	if end.LeaderEpoch < 0 || end.EndOffset < 0 { // the leader's message format has no epochs
		end.LeaderEpoch, end.EndOffset = at.LastFetchedEpoch, committed
	}
	if state.truncated = end.LeaderEpoch == at.LastFetchedEpoch && end.EndOffset >= at.Offset; state.truncated {
		return nil
	}
	response := partition.LeaderResponse{DivergingEpoch: &partition.EpochEnd{Epoch: end.LeaderEpoch, EndOffset: end.EndOffset}}
	// The leader's high watermark matters only to a refusal to truncate, and a new leader may not tell it yet.
	if latest, err := f.leaderOffset(ctx, address, state.id, partition.Consumer, at.LeaderEpoch, partition.Latest); err == nil {
		response.HighWatermark = latest.Offset
	}
	if err := f.apply(state.partition, at, response); err != nil || state.partition.FetchPosition() != at {
		return err
	}
	return errTruncationPending
}

// errTruncationPending delays a partition whose truncation waits for ReachedEpochs to be synced.
var errTruncationPending = errors.New("the log has yet to be truncated")

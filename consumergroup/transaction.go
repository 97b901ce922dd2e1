package consumergroup

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/rebalance"
	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/log"
)

// TxnOffsetCommit journals offsets as part of a producer's transaction (KIP-98). They take effect, and
// reach their znodes, only once WriteMarker commits it. The caller has verified that the transaction
// includes the group's journal partition.
func (c *Coordinator) TxnOffsetCommit(ctx context.Context, req *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	resp := &kmsg.TxnOffsetCommitResponse{Version: req.Version, Topics: make([]kmsg.TxnOffsetCommitResponseTopic, len(req.Topics))}
	accepted, now := &commit{group: req.Group}, time.Now().UnixMilli()
	for i, topic := range req.Topics {
		replies := make([]kmsg.TxnOffsetCommitResponseTopicPartition, len(topic.Partitions))
		resp.Topics[i] = kmsg.TxnOffsetCommitResponseTopic{Topic: topic.Topic, Partitions: replies}
		partitions := c.options.Topics.PartitionCount(topic.Topic)
		for j, p := range topic.Partitions {
			replies[j].Partition = p.Partition
			change := reconcile.Change{
				TopicPartition: log.TopicPartition{Topic: topic.Topic, Partition: p.Partition},
				Value:          reconcile.Value{Offset: p.Offset, LeaderEpoch: -1, CommitTime: now, ExpireTime: -1},
			}
			if req.Version >= 2 {
				change.LeaderEpoch = p.LeaderEpoch
			}
			c.validateAndAdd(accepted, change, p.Metadata, partitions, &replies[j].ErrorCode)
		}
	}
	rejected := accepted.rejectIfTooLarge()
	if rejected || len(accepted.changes) == 0 {
		return resp
	}

	who := rebalance.Committer{Generation: -1, Transactional: true}
	if req.Version >= 3 {
		who.Generation, who.MemberID, who.InstanceID = req.Generation, req.MemberID, req.InstanceID
	}
	write := &reconcile.Write{Kind: reconcile.Transaction, Group: req.Group, Changes: accepted.changes, Producer: reconcile.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}}
	switch code := c.submit(accepted, who, req.Version, write); {
	case code == 0:
		accepted.await(ctx, write)
	case code == kerr.CoordinatorLoadInProgress.Code && req.Version < 2:
		accepted.fail(kerr.CoordinatorNotAvailable.Code) // those producers treat COORDINATOR_LOAD_IN_PROGRESS as fatal
	default:
		accepted.fail(code)
	}
	return resp
}

// Marker ends a producer's transaction.
type Marker struct {
	ProducerID       int64
	ProducerEpoch    int16
	CoordinatorEpoch int32
	Commit           bool
	// TransactionV2 says that ProducerEpoch is above the transaction's (KIP-890 part 2).
	TransactionV2 bool
}

// WriteMarker appends a marker to a journal partition and waits until it is
// replicated. Markers must reach the journal this way only. The error is one
// that a WriteTxnMarkers reply may carry, or nil.
func (c *Coordinator) WriteMarker(ctx context.Context, partition int32, marker Marker) *kerr.Error {
	s, code := c.lockPartition(partition)
	if code != 0 {
		return kerr.NotLeaderForPartition // also during a load, since Kafka's sender does not retry group error codes
	}
	write := s.offsets.EndTransaction(reconcile.Producer{ID: marker.ProducerID, Epoch: marker.ProducerEpoch}, marker.CoordinatorEpoch, marker.Commit, marker.TransactionV2)
	s.mu.Unlock()
	err := write.Wait(ctx)
	switch storageCode(err) {
	case 0:
		return nil
	case kerr.NotCoordinator.Code:
		return kerr.NotLeaderForPartition
	case kerr.CoordinatorNotAvailable.Code:
		return kerr.RequestTimedOut
	}
	if known, ok := errors.AsType[*kerr.Error](err); ok {
		return known
	}
	return kerr.KafkaStorageError
}

package consumergroup

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/consumergroup/internal/offsets"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/consumers"
)

// storageCode maps an error of the journal or of ZooKeeper to an error code that group clients handle.
func storageCode(err error) int16 {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, coordinator.ErrListFull):
		return kerr.PolicyViolation.Code
	case isAny(err, offsets.ErrClosed, consumers.ErrNotLeader, consumers.ErrRewound, context.Canceled,
		kerr.NotLeaderForPartition, kerr.KafkaStorageError, kerr.FencedLeaderEpoch, kerr.UnknownLeaderEpoch):
		return kerr.NotCoordinator.Code
	case isAny(err, coordinator.ErrUnavailable, context.DeadlineExceeded,
		kerr.RequestTimedOut, kerr.UnknownTopicOrPartition, kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend):
		return kerr.CoordinatorNotAvailable.Code
	case isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge):
		return kerr.InvalidCommitOffsetSize.Code
	}
	if known, ok := errors.AsType[*kerr.Error](err); ok {
		return known.Code
	}
	return kerr.UnknownServerError.Code
}

// fetchCode is storageCode for OffsetFetch. Older Java consumers treat COORDINATOR_NOT_AVAILABLE as
// fatal there, but retry COORDINATOR_LOAD_IN_PROGRESS.
func fetchCode(err error) int16 {
	if code := storageCode(err); code != kerr.CoordinatorNotAvailable.Code {
		return code
	}
	return kerr.CoordinatorLoadInProgress.Code
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

package replica

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
)

// localLog is what a broker knows of a log that it is told to delete.
type localLog struct {
	topicID     [16]byte
	latestEpoch int32
	// served says that this process was given the replica, and so has checked the order's epoch against that.
	served bool
}

// staleDeleteReason says why an order to delete may not have meant this log, or "".
// A ZooKeeper that went back in time brings up old orders, and the log may be the only copy by now.
func staleDeleteReason(topicID [16]byte, state kmsg.StopReplicaRequestTopicPartitionState, local localLog) string {
	var unknown [16]byte
	// klamm names the first epoch without the replica; Kafka may name the last one with it.
	lastEpoch := state.LeaderEpoch
	if topicID != unknown {
		lastEpoch--
	}
	switch {
	case topicID != unknown && local.topicID != unknown && local.topicID != topicID:
		return "the order is for another topic of this name"
	case state.LeaderEpoch >= 0 && local.latestEpoch > lastEpoch:
		return "the log is newer than the order"
	case tagged.Inherited.IsSet(&state.UnknownTags) && !local.served:
		// Epochs date a log's records, not when the broker was last given it.
		return "the order rests on a record in ZooKeeper, and this broker may have been given the replica again since"
	}
	return ""
}

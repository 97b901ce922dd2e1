package replica

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
)

// localLog describes a log that a StopReplica asks to delete.
type localLog struct {
	topicID     [16]byte
	latestEpoch int32
	// served is true if this process has hosted the replica, so that the request's leader epoch was checked
	// against the replica's.
	served bool
}

// staleDeleteReason returns why a request to delete may not be meant for this log, or "" if it is. A
// rewound ZooKeeper can bring back old deletions, and by then the log may be the only copy.
func staleDeleteReason(topicID [16]byte, state kmsg.StopReplicaRequestTopicPartitionState, local localLog) string {
	var unknown [16]byte
	// klamm names the first epoch without the replica; Kafka may name the last one with it.
	lastEpoch := state.LeaderEpoch
	if topicID != unknown {
		lastEpoch--
	}
	switch {
	case topicID != unknown && local.topicID != unknown && local.topicID != topicID:
		return "the request is for another topic of this name"
	case state.LeaderEpoch >= 0 && local.latestEpoch > lastEpoch:
		return "the log is newer than the request"
	case tagged.Inherited.IsSet(&state.UnknownTags) && !local.served:
		// The log's epochs show when it was last written, not when it was last assigned to this broker.
		return "the request is based on a record in ZooKeeper, and the replica may have been assigned here again since"
	}
	return ""
}

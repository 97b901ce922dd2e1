package replica

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
)

// holding is what a broker knows of a log that it is told to delete.
type holding struct {
	topicID     [16]byte
	latestEpoch int32
	// served says that this process was given the replica, and so has checked the order's epoch against that.
	served bool
}

// doubtAbout says why an order to delete may not have meant this log, or "".
// A ZooKeeper that went back in time brings up old orders, and the log may be the only copy by now.
func doubtAbout(topicID [16]byte, order kmsg.StopReplicaRequestTopicPartitionState, h holding) string {
	var unknown [16]byte
	// klamm names the first epoch without the replica; Kafka may name the last one with it.
	lastEpoch := order.LeaderEpoch
	if topicID != unknown {
		lastEpoch--
	}
	switch {
	case topicID != unknown && h.topicID != unknown && h.topicID != topicID:
		return "the order is for another topic of this name"
	case order.LeaderEpoch >= 0 && h.latestEpoch > lastEpoch:
		return "the log is newer than the order"
	case tagged.Inherited.IsSet(&order.UnknownTags) && !h.served:
		// Epochs date a log's records, not when the broker was last given it.
		return "the order rests on a record in ZooKeeper, and this broker may have been given the replica again since"
	}
	return ""
}

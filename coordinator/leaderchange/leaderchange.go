// Package appeal is how a replica asks the controller for another leader. Appeals travel in a tagged field of an
// AlterPartition without topics, which a controller that does not know them answers and ignores. It keeps no state.
package leaderchange

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
)

// Request holds for one leader epoch. From the leader it is a wish to hand over. From a follower
// it says that the leader lacks committed records, which the follower has refused to truncate.
type Request struct {
	TopicID     [16]byte `json:"topic_id"`
	Partition   int32    `json:"partition"`
	LeaderEpoch int32    `json:"leader_epoch"`
	// Successors are the replicas to which a leader would hand over.
	Successors []int32 `json:"successors,omitempty"`
	// Unreachable says instead that a follower gets no answer from the leader.
	Unreachable bool `json:"unreachable,omitempty"`
	// RecordEpoch is that of the follower's last committed record.
	RecordEpoch int32 `json:"record_epoch"`
}

// Result answers an Appeal.
type Result string

// The rulings.
const (
	// Granted: a new leader epoch has begun.
	Granted Result = "granted"
	// Denied: the leader stays. A follower must truncate after all, since an unclean election chose that leader.
	Denied Result = "denied"
	// Outdated: nothing was decided, as the partition is not in the state that the appeal is about.
	Outdated Result = "outdated"
)

// SetRequests puts appeals into a request.
func SetRequests(request *kmsg.AlterPartitionRequest, appeals []Request) {
	tagged.LeaderChanges.SetJSON(&request.UnknownTags, appeals)
}

// Requests returns the appeals of a request.
func Requests(request *kmsg.AlterPartitionRequest) []Request {
	if appeals := tagged.JSON[[]Request](tagged.LeaderChanges, &request.UnknownTags); appeals != nil {
		return *appeals
	}
	return nil
}

// SetResults gives the rulings, in the order of the appeals.
func SetResults(response *kmsg.AlterPartitionResponse, rulings []Result) {
	tagged.LeaderChanges.SetJSON(&response.UnknownTags, rulings)
}

// Results returns the answers to so many appeals. A controller that does not hear appeals denies them all.
func Results(response *kmsg.AlterPartitionResponse, count int) []Result {
	if rulings := tagged.JSON[[]Result](tagged.LeaderChanges, &response.UnknownTags); rulings != nil && len(*rulings) == count {
		return *rulings
	}
	return slices.Repeat([]Result{Denied}, count)
}

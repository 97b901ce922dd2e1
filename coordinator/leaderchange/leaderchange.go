// Package leaderchange defines how a replica asks the controller for another leader, which Kafka has no
// request for. It travels in a tagged field of an AlterPartition without topics, which a Java
// controller accepts and ignores.
//
// The package keeps no state, so it is safe for concurrent use. It is not a public API.
package leaderchange

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
)

// Request asks to replace the leader of one leader epoch. There are three cases. A leader with a
// damaged log names Successors to take over. A follower that gets no response from the leader sets
// Unreachable. Any other follower is reporting that the leader lacks committed records, which the
// follower has refused to truncate.
type Request struct {
	// Topic is what names the topic if TopicID is zero.
	Topic       string   `json:"topic,omitempty"`
	TopicID     [16]byte `json:"topic_id"`
	Partition   int32    `json:"partition"`
	LeaderEpoch int32    `json:"leader_epoch"`
	// Successors are the replicas that the leader considers fit to take over.
	Successors []int32 `json:"successors,omitempty"`
	// Unreachable is set by a follower whose fetches get no response.
	Unreachable bool `json:"unreachable,omitempty"`
	// RecordEpoch is the leader epoch of the follower's last committed record.
	RecordEpoch int32 `json:"record_epoch"`
}

// Result is the controller's decision on a Request.
type Result string

// The results.
const (
	// Granted: a new leader epoch has begun.
	Granted Result = "granted"
	// Denied: the leader stays. A follower that refused to truncate must now do so, since an unclean
	// election chose that leader.
	Denied Result = "denied"
	// Outdated: nothing was decided, because the partition's state has changed since the request.
	Outdated Result = "outdated"
)

// SetRequests adds requests to an AlterPartition.
func SetRequests(request *kmsg.AlterPartitionRequest, requests []Request) {
	tagged.LeaderChanges.SetJSON(&request.UnknownTags, requests)
}

// Requests returns those that an AlterPartition carries.
func Requests(request *kmsg.AlterPartitionRequest) []Request {
	if requests := tagged.JSON[[]Request](tagged.LeaderChanges, &request.UnknownTags); requests != nil {
		return *requests
	}
	return nil
}

// SetResults adds the results to the response, in the order of the requests.
func SetResults(response *kmsg.AlterPartitionResponse, results []Result) {
	tagged.LeaderChanges.SetJSON(&response.UnknownTags, results)
}

// Results returns the results of count requests. If the controller sent none, as a Java one would, all are Denied.
func Results(response *kmsg.AlterPartitionResponse, count int) []Result {
	if results := tagged.JSON[[]Result](tagged.LeaderChanges, &response.UnknownTags); results != nil && len(*results) == count {
		return *results
	}
	return slices.Repeat([]Result{Denied}, count)
}

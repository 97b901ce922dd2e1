// Package appeal is how a replica asks the controller for another leader. Appeals travel in a tagged field of an
// AlterPartition without topics, which a controller that does not know them answers and ignores. It keeps no state.
package appeal

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
)

// Appeal holds for one leader epoch. From the leader it is a wish to hand over. From a follower
// it says that the leader lacks committed records, which the follower has refused to truncate.
type Appeal struct {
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

// Ruling answers an Appeal.
type Ruling string

// The rulings.
const (
	// Granted: a new leader epoch has begun.
	Granted Ruling = "granted"
	// Denied: the leader stays. A follower must truncate after all, since an unclean election chose that leader.
	Denied Ruling = "denied"
	// Outdated: nothing was decided, as the partition is not in the state that the appeal is about.
	Outdated Ruling = "outdated"
)

// Attach puts appeals into a request.
func Attach(request *kmsg.AlterPartitionRequest, appeals []Appeal) {
	tagged.Appeals.SetJSON(&request.UnknownTags, appeals)
}

// In returns the appeals of a request.
func In(request *kmsg.AlterPartitionRequest) []Appeal {
	if appeals := tagged.JSON[[]Appeal](tagged.Appeals, &request.UnknownTags); appeals != nil {
		return *appeals
	}
	return nil
}

// Answer gives the rulings, in the order of the appeals.
func Answer(response *kmsg.AlterPartitionResponse, rulings []Ruling) {
	tagged.Appeals.SetJSON(&response.UnknownTags, rulings)
}

// Rulings returns the answers to so many appeals. A controller that does not hear appeals denies them all.
func Rulings(response *kmsg.AlterPartitionResponse, count int) []Ruling {
	if rulings := tagged.JSON[[]Ruling](tagged.Appeals, &response.UnknownTags); rulings != nil && len(*rulings) == count {
		return *rulings
	}
	return slices.Repeat([]Ruling{Denied}, count)
}

package replica

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/tagged"
)

// sequenceOf returns the sequence number that a klamm controller gives each request, or 0. It
// identifies a request that timed out and arrives after later ones.
func sequenceOf(tags *kmsg.Tags) uint64 {
	sequence, _ := tagged.Sequence.Int64(tags)
	return uint64(sequence)
}

// topicIDOf returns the topic id that a klamm controller adds to a StopReplica, or zero.
func topicIDOf(tags *kmsg.Tags) (id [16]byte) {
	if value := tagged.TopicID.Bytes(tags); len(value) == len(id) {
		id = [16]byte(value)
	}
	return id
}

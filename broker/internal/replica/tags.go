package replica

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The tagged fields that a klamm controller adds to Kafka's requests.
const (
	sequenceTag  = 0x6b6c // on a request
	topicIDTag   = 0x6b6d // on a topic of a StopReplica
	inheritedTag = 0x6b6e // on a partition of a StopReplica
)

// sequenceOf returns the number that a klamm controller gives each request of its
// term, or 0. It exposes a request that timed out and arrives after later ones.
func sequenceOf(tags *kmsg.Tags) uint64 {
	if value := tagged(tags, sequenceTag); len(value) == 8 {
		return binary.BigEndian.Uint64(value)
	}
	return 0
}

// topicIDOf returns the id that a klamm controller gave a topic's orders, or zero.
func topicIDOf(tags *kmsg.Tags) (id [16]byte) {
	if value := tagged(tags, topicIDTag); len(value) == len(id) {
		id = [16]byte(value)
	}
	return id
}

func tagged(tags *kmsg.Tags, wanted uint32) (found []byte) {
	tags.Each(func(tag uint32, value []byte) {
		if tag == wanted {
			found = value
		}
	})
	return found
}

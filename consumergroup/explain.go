package consumergroup

import "github.com/klamm/klamm/consumergroup/internal/offsets"

// ExplainRecord decodes a record of __consumer_offsets into a value to be printed as JSON. topicName names
// a topic's id.
func ExplainRecord(key, value []byte, topicName func([16]byte) string) (any, error) {
	return offsets.Explain(key, value, topicName)
}

// GroupOfRecord returns the group that a key of __consumer_offsets is about.
func GroupOfRecord(key []byte) string { return offsets.GroupOf(key) }

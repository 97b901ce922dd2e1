package znode

import "encoding/json"

// DroppedRoot has a child for each topic with Dropped replicas.
const DroppedRoot = "/klamm/dropped"

// DroppedPath holds a topic's Dropped.
func DroppedPath(topic string) string { return DroppedRoot + "/" + topic }

// Dropped is the replicas that a reassignment took from a topic, and that are not known to be deleted.
type Dropped struct {
	TopicID string `json:"topic_id"`
	// Brokers lists the partitions by broker, in rising order.
	Brokers map[int32][]int32 `json:"brokers"`
}

// Encode spells the znode.
func (d Dropped) Encode() []byte {
	return encode(object{"version": 1, "topic_id": d.TopicID, "brokers": d.Brokers})
}

// DecodeDropped reads what Encode wrote.
func DecodeDropped(data []byte) (d Dropped, err error) {
	err = json.Unmarshal(data, &d)
	return d, err
}

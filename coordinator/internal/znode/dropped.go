package znode

import "encoding/json"

// DroppedRoot has a child for each topic with Dropped replicas.
const DroppedRoot = "/klamm/dropped"

// DroppedPath holds a topic's Dropped.
func DroppedPath(topic string) string { return DroppedRoot + "/" + topic }

// Dropped is the replicas that a reassignment took from a topic, and that are not known to be deleted.
type Dropped struct {
	TopicID string `json:"topic_id"`
	Brokers Drops  `json:"brokers"`
}

// Drops gives, by broker and then by partition, the first leader epoch without that replica.
type Drops = map[int32]map[int32]int32

// Encode encodes the znode.
func (d Dropped) Encode() []byte {
	return encode(object{"version": 1, "topic_id": d.TopicID, "brokers": d.Brokers})
}

// DecodeDropped reads what Encode wrote.
func DecodeDropped(data []byte) (d Dropped, err error) {
	err = json.Unmarshal(data, &d)
	return d, err
}

package znode

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
)

const (
	// DeletedRoot has a Deleted for each topic that can be brought back, named by its topic id.
	DeletedRoot = "/klamm/deleted"
	// UndeletedRoot has an Undeleted for each topic that is being brought back or just was, named by its new id.
	UndeletedRoot = "/klamm/undeleted"
	// MissedDeletionsRoot has a child for each broker, and below that the id of each topic that was deleted
	// while the broker was down.
	MissedDeletionsRoot = "/klamm/missed_deletions"
)

// MissedDeletionsPath is the parent of a broker's missed deletions.
func MissedDeletionsPath(broker int32) string { return child(MissedDeletionsRoot, broker) }

// TopicID is a topic id that reads and prints as in Kafka.
type TopicID [16]byte

func (id TopicID) String() string { return FormatID(id) }

// Below is the path of the znode that is named after the id.
func (id TopicID) Below(parent string) string { return parent + "/" + id.String() }

// PurgeMark is what a request under DeletionsPath holds once its topic has been purged. Kafka does not read it.
func (id TopicID) PurgeMark() []byte { return []byte("purged " + id.String()) }

// MarshalText implements encoding.TextMarshaler.
func (id TopicID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *TopicID) UnmarshalText(text []byte) error {
	raw, err := base64.RawURLEncoding.DecodeString(string(text))
	if err != nil || len(raw) != len(id) {
		return fmt.Errorf("%.40q is not a topic id, which is 22 characters of base64", text)
	}
	*id = TopicID(raw)
	return nil
}

// Deleted is a topic as it was when its deletion began. Times are Unix milliseconds.
type Deleted struct {
	Version   int               `json:"version"`
	Topic     string            `json:"topic"`
	DeletedAt int64             `json:"deleted_at"`
	KeptUntil int64             `json:"kept_until"`
	Config    map[string]string `json:"config"`
	// Replicas and ISR are by partition.
	Replicas [][]int32 `json:"replicas"`
	ISR      [][]int32 `json:"isr"`
	// LeaderEpoch is the highest of any partition.
	LeaderEpoch     int32 `json:"leader_epoch"`
	ControllerEpoch int32 `json:"controller_epoch"`
	// Unclean says that a replica had yet to catch up after an unclean election.
	Unclean bool `json:"unclean,omitempty"`
}

// Encode encodes the znode.
func (d Deleted) Encode() []byte {
	d.Version = 1
	return encode(d)
}

// DecodeDeleted reads what Encode wrote.
func DecodeDeleted(data []byte) (d Deleted, err error) {
	if err := json.Unmarshal(data, &d); err != nil {
		return d, err
	}
	if len(d.Replicas) == 0 || len(d.ISR) != len(d.Replicas) {
		return d, errors.New("replicas and isr must list every partition")
	}
	for _, replicas := range d.Replicas {
		if err := CheckReplicas(replicas); err != nil {
			return d, err
		}
	}
	return d, CheckTopicName(d.Topic)
}

// Undeleted is an attempt to bring a topic back. Its znode has version 0 until the topic exists.
type Undeleted struct {
	Version int     `json:"version"`
	Topic   string  `json:"topic"`
	From    TopicID `json:"from"`
	// No record expires by age before HeldUntil, in Unix milliseconds, while the topic's own retention.ms
	// is still RetentionMs. That is "" if it has none.
	HeldUntil   int64  `json:"held_until"`
	RetentionMs string `json:"retention_ms"`
}

// Encode encodes the znode.
func (u Undeleted) Encode() []byte {
	u.Version = 1
	return encode(u)
}

// DecodeUndeleted reads what Encode wrote.
func DecodeUndeleted(data []byte) (u Undeleted, err error) {
	if err := json.Unmarshal(data, &u); err != nil {
		return u, err
	}
	return u, CheckTopicName(u.Topic)
}

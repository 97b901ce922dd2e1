// Package decode says what the records of the brokers' own topics mean, for consume and dump. The result is
// JSON on one line, with nothing in it that a terminal would act on. It is safe for concurrent use.
package decode

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"unicode"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/consumergroup"
)

// Decoder decodes records.
type Decoder struct {
	// TopicNames are by id. A topic that is not among them is shown by its id.
	TopicNames map[[16]byte]string
}

// unreadable keeps the bytes of a record that cannot be decoded.
type unreadable struct {
	Kind  string     `json:"kind"`
	Error string     `json:"error"`
	Key   show.Bytes `json:"key"`
	Value show.Bytes `json:"value"`
}

// Record returns nil unless the topic is an internal one.
func (d *Decoder) Record(topic string, key, value []byte) json.RawMessage {
	var meaning any
	var err error
	switch topic {
	case cluster.OffsetsTopic:
		meaning, err = consumergroup.ExplainRecord(key, value, func(id [16]byte) string {
			return cmp.Or(d.TopicNames[id], base64.RawURLEncoding.EncodeToString(id[:]))
		})
	case cluster.TransactionsTopic:
		meaning, err = explainTransaction(key, value)
	default:
		return nil
	}
	if err != nil {
		meaning = unreadable{"unreadable", err.Error(), key, value}
	}
	var line bytes.Buffer
	_ = show.JSONLine(&line, meaning) // these types always encode
	return escaped(bytes.TrimSpace(line.Bytes()))
}

// escaped also escapes the control characters that JSON allows as they are.
func escaped(line []byte) (safe []byte) {
	for _, r := range string(line) {
		if unicode.IsGraphic(r) {
			safe = append(safe, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe
}

// HasKey reports whether a record's key is the wanted one. In an internal topic that is the group or the
// transactional id. A null key is never wanted.
func HasKey(topic string, key []byte, wanted string) bool {
	switch topic {
	case cluster.OffsetsTopic:
		return consumergroup.GroupOfRecord(key) == wanted
	case cluster.TransactionsTopic:
		var decoded kmsg.TxnMetadataKey
		return decoded.ReadFrom(key) == nil && decoded.TransactionalID == wanted
	}
	return key != nil && string(key) == wanted
}

type transaction struct {
	Kind string `json:"kind"`
	ID   string `json:"transactional_id"`
	*TransactionState
	Deleted bool `json:"deleted,omitempty"`
}

// TransactionState is the value of a record of __transaction_state. Times are in Unix milliseconds.
type TransactionState struct {
	State         string             `json:"state"`
	ProducerID    int64              `json:"producer_id"`
	ProducerEpoch int16              `json:"producer_epoch"`
	Timeout       int32              `json:"timeout_ms"`
	StartedAt     int64              `json:"started_at"`
	UpdatedAt     int64              `json:"updated_at"`
	Partitions    map[string][]int32 `json:"partitions"`
}

func explainTransaction(key, value []byte) (transaction, error) {
	var k kmsg.TxnMetadataKey
	err := k.ReadFrom(key)
	if k.Version != 0 {
		err = fmt.Errorf("unknown key version %d", k.Version)
	}
	t := transaction{Kind: "transaction", ID: k.TransactionalID, Deleted: value == nil}
	if err != nil || t.Deleted {
		return t, err
	}
	var v kmsg.TxnMetadataValue
	if err = v.ReadFrom(value); v.Version < 0 || v.Version > 1 {
		err = fmt.Errorf("unknown value version %d", v.Version)
	}
	t.TransactionState = &TransactionState{v.State.String(), v.ProducerID, v.ProducerEpoch, v.TimeoutMillis, v.StartTimestamp, v.LastUpdateTimestamp, map[string][]int32{}}
	for _, topic := range v.Topics {
		t.Partitions[topic.Topic] = topic.Partitions
	}
	return t, err
}

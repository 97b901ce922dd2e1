// Package txnstate holds the rules of the transaction coordinator for one partition
// of __transaction_state. It is pure: time comes in as an argument, and what must
// be journalled goes out as a value.
//
// Nothing takes effect, and no marker is sent, until its record is replicated. An
// id has one record in flight at most. A Table is used under its owner's lock.
package txnstate

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/log"
)

// State is the phase of a transactional id, numbered as in the journal.
type State int8

// The states.
const (
	Empty State = iota
	Ongoing
	PrepareCommit
	PrepareAbort
	CompleteCommit
	CompleteAbort
	// Dead is never journalled: it stands for a tombstone.
	Dead
	// PrepareEpochFence is never journalled either, but tools may ask for it.
	PrepareEpochFence
)

var stateNames = []string{"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence"}

// String returns Kafka's name for the state.
func (s State) String() string { return stateNames[s] }

// IsStateName reports whether Kafka has a state of that name.
func IsStateName(name string) bool { return slices.Contains(stateNames, name) }

// Prepared reports whether the outcome is decided and markers are due.
func (s State) Prepared() bool { return s == PrepareCommit || s == PrepareAbort }

// Complete reports whether the last transaction has all its markers.
func (s State) Complete() bool { return s == CompleteCommit || s == CompleteAbort }

// Producer is a producer id with its epoch. The zero value is a valid one: use NoProducer for none.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoProducer is what a client gives that has had no id yet.
var NoProducer = Producer{-1, -1}

// lastEpoch is kept for fencing. No producer is given it.
const lastEpoch = math.MaxInt16

func (p Producer) exhausted() bool { return p.Epoch >= lastEpoch-1 }

// Transaction is the state of a transactional id. Its partitions are never changed in place.
type Transaction struct {
	ID            string
	Producer      Producer
	State         State
	TimeoutMillis int32
	// Partitions are ordered.
	Partitions []log.TopicPartition
	// Started and Updated are wall-clock milliseconds. Started is -1 before the first transaction.
	Started, Updated int64
	// V2 says that an open transaction was opened implicitly, or that ending the last one raised the epoch.
	V2 bool
	// Previous is the producer that the epoch was raised for, which may not have heard of it, or NoProducer.
	// It identifies a retry of InitProducerId (KIP-360) or EndTxn, until the next transaction opens.
	Previous Producer
}

// Version returns V2 as a level of transaction.version. Levels 0 and 1 have the same protocol.
func (t *Transaction) Version() int8 {
	if t.V2 {
		return 2
	}
	return 0
}

func (t *Transaction) raisedFrom(p Producer) bool { return p != NoProducer && p == t.Previous }

func (t *Transaction) includesAll(ids []log.TopicPartition) bool {
	return !slices.ContainsFunc(ids, func(id log.TopicPartition) bool { return !t.Includes(id) })
}

// Includes reports whether a partition was added to the transaction.
func (t *Transaction) Includes(id log.TopicPartition) bool {
	_, found := slices.BinarySearchFunc(t.Partitions, id, comparePartitions)
	return found
}

func comparePartitions(a, b log.TopicPartition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

func ordered(partitions []log.TopicPartition) []log.TopicPartition {
	slices.SortFunc(partitions, comparePartitions)
	return slices.Compact(partitions)
}

// ByTopic returns one T for each run of partitions of the same topic.
func ByTopic[T any](partitions []log.TopicPartition, build func(topic string, indexes []int32) T) []T {
	topics := []T{}
	for len(partitions) > 0 {
		topic := partitions[0].Topic
		var indexes []int32
		for ; len(partitions) > 0 && partitions[0].Topic == topic; partitions = partitions[1:] {
			indexes = append(indexes, partitions[0].Partition)
		}
		topics = append(topics, build(topic, indexes))
	}
	return topics
}

// labelFormat is the name of a record header with the protocol version and the previous producer. Kafka 4
// has such fields in version 1 of the value, at which Kafka before KIP-915 stops loading. No Kafka reads headers here.
const labelFormat = "klamm.txn:%d:%d:%d"

func (t *Transaction) label() string {
	if !t.V2 && t.Previous == NoProducer {
		return ""
	}
	return fmt.Sprintf(labelFormat, t.Version(), t.Previous.ID, t.Previous.Epoch)
}

// parseLabel takes a record without our header for one of version 1, under which a retry is fenced.
func parseLabel(label string) (v2 bool, previous Producer) {
	if label == "" {
		return false, NoProducer
	}
	var version int
	if _, err := fmt.Sscanf(label, labelFormat, &version, &previous.ID, &previous.Epoch); err != nil {
		return false, NoProducer
	}
	return version >= 2, previous
}

// Record returns the journal record, in version 0, which every Kafka reads.
func (t *Transaction) Record() log.Record {
	record := log.Record{Timestamp: t.Updated, Key: (&kmsg.TxnMetadataKey{TransactionalID: t.ID}).AppendTo(nil)}
	if t.State == Dead {
		return record
	}
	value := kmsg.TxnMetadataValue{
		ProducerID: t.Producer.ID, ProducerEpoch: t.Producer.Epoch, TimeoutMillis: t.TimeoutMillis,
		State: kmsg.TransactionState(t.State), LastUpdateTimestamp: t.Updated, StartTimestamp: t.Started,
	}
	if t.State != Empty {
		value.Topics = ByTopic(t.Partitions, func(topic string, indexes []int32) kmsg.TxnMetadataValueTopic {
			return kmsg.TxnMetadataValueTopic{Topic: topic, Partitions: indexes}
		})
	}
	record.Value, record.Label = value.AppendTo(nil), t.label()
	return record
}

// ErrUnknownRecord marks a record of a kind that a later Kafka wrote, which is skipped.
var ErrUnknownRecord = errors.New("the record is of an unknown kind")

// Parse reads a journal record. A tombstone comes back Dead.
func Parse(record log.Record) (Transaction, error) {
	var key kmsg.TxnMetadataKey
	if err := key.ReadFrom(record.Key); key.Version != 0 {
		return Transaction{}, ErrUnknownRecord
	} else if err != nil {
		return Transaction{}, fmt.Errorf("unreadable key: %w", err)
	}
	if record.Value == nil {
		return Transaction{ID: key.TransactionalID, State: Dead}, nil
	}
	var value kmsg.TxnMetadataValue
	if err := value.ReadFrom(record.Value); err != nil {
		return Transaction{}, fmt.Errorf("unreadable value for %q: %w", key.TransactionalID, err)
	}
	t := Transaction{
		ID: key.TransactionalID, Producer: Producer{value.ProducerID, value.ProducerEpoch}, State: State(value.State),
		TimeoutMillis: value.TimeoutMillis, Started: value.StartTimestamp, Updated: value.LastUpdateTimestamp,
	}
	if value.Version < 0 || value.Version > 1 || t.State < Empty || t.State > Dead {
		return Transaction{}, fmt.Errorf("the value for %q has version %d and state %d", t.ID, value.Version, t.State)
	}
	for _, topic := range value.Topics {
		for _, index := range topic.Partitions {
			t.Partitions = append(t.Partitions, log.TopicPartition{Topic: topic.Topic, Partition: index})
		}
	}
	t.Partitions = ordered(t.Partitions)
	t.V2, t.Previous = parseLabel(record.Label)
	return t, nil
}

// Package tagged lists the tagged fields (KIP-482) that klamm adds to Kafka's requests and responses.
// Kafka ignores them. A number is never reused for another meaning.
//
// The package keeps no state, so it is safe for concurrent use. It is not a public API.
package tagged

import (
	"bytes"
	"encoding/binary"
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Field is a tag, far above any of Kafka's.
type Field uint32

// The fields, with where each goes.
const (
	// Sequence, on a controller's request, is its number within the controller epoch.
	Sequence Field = 0x6b6c
	// TopicID is on a topic of a StopReplica.
	TopicID Field = 0x6b6d
	// Inherited, on a partition of a StopReplica, says that an earlier controller decided the deletion, so
	// it may be out of date.
	Inherited Field = 0x6b6e
	// Origin, on a controller's request and on its response to AlterPartition, is a rewind.Origin.
	Origin Field = 0x6b6f
	// Inventory is on a LeaderAndIsr without partitions, and on its answer.
	Inventory Field = 0x6b70
	// Unchecked, on a partition of a LeaderAndIsr, says that the election did not consider this replica's log.
	Unchecked Field = 0x6b71
	// ZooKeeperHealth is on a DescribeLogDirs, and on its answer.
	ZooKeeperHealth Field = 0x6b72
	// EpochStart, on a partition of a Fetch, says that the follower has not caught up in the leader's epoch.
	// On the answer it says that it now has, and holds the offset at which that epoch began.
	EpochStart Field = 0x6b73
	// DeletedBefore, on a partition of the answer to a follower's ListOffsets, is log.Log.DeletedBefore.
	DeletedBefore Field = 0x6b74
	// Repair, on a Fetch, reads any replica, leader or not, up to its log end.
	Repair Field = 0x6b75
	// LeaderChanges is on an AlterPartition without topics, and on its answer.
	LeaderChanges Field = 0x6b76
	// DamageReport is on a DescribeLogDirs, and on its answer.
	DamageReport Field = 0x6b77
	// DamageOrder is on an AlterReplicaLogDirs without dirs, and on its answer.
	DamageOrder Field = 0x6b78
	// BrokerEpochs carries what KIP-903 added to the versions with topic ids, for a cluster that has none. On a
	// Fetch it is the follower's broker epoch, and on a partition of an AlterPartition those of the new ISR.
	BrokerEpochs Field = 0x6b79
	// FeatureReport is on a DescribeLogDirs, and on its answer holds a feature.Report.
	FeatureReport Field = 0x6b80
	// FeatureSwitch, on an UpdateFeatures, lets any klamm broker take it, and makes an upgrade mean
	// "as soon as every broker has it". On the answer it holds the epoch of the features.
	FeatureSwitch Field = 0x6b81
	// FeatureUsers, on a ListTransactions, asks only for the ids whose producer last used transaction.version 2.
	// On the answer to a caller who may describe the cluster, it counts those that ACLs hide.
	FeatureUsers Field = 0x6b82
	// MaintenanceOrder, on an AlterReplicaLogDirs without dirs, is a maintenance.Order. On its answer it is the outcome.
	MaintenanceOrder Field = 0x6b88
	// MaintenanceReport is on a DescribeLogDirs. On its answer it is a maintenance.Report.
	MaintenanceReport Field = 0x6b89
	// Carried is on a DescribeLogDirs. On its answer it lists a status.Carried for each replica that clients have used.
	Carried Field = 0x6b8a
	// Keep, on a topic of a StopReplica, says that the topic is deleted and may be brought back.
	Keep Field = 0x6be8
	// UndeleteOrder, from an operator, and UndeleteStep, from a broker, are on a CreateTopics without topics, and on its answer.
	UndeleteOrder Field = 0x6be9
	UndeleteStep  Field = 0x6bea
	// LastReset is on a DescribeGroups, and on its answer.
	LastReset Field = 0x6beb
	// LoginTrouble is on a DescribeLogDirs. On its answer it is a trouble.Report.
	LoginTrouble Field = 0x6b90
	// ClientsReport is on a DescribeLogDirs. On its answer it is a clients.Report.
	ClientsReport Field = 0x6bd0
	// RequestLogOrder, on an AlterReplicaLogDirs without dirs, is a clients.LogOrder. On its answer it is the outcome.
	RequestLogOrder Field = 0x6bd1
	// Certificates is on a DescribeLogDirs. On its answer it lists the broker's own, as security.Expiry.
	Certificates Field = 0x6bd2
	// RecordTimes, on a partition of a ListOffsets, lists offsets. On the answer it lists the times of their records.
	RecordTimes Field = 0x6bd3
	// Rebalances is on a DescribeGroups. On a group of its answer it lists the last ones, as status.Rebalance.
	Rebalances Field = 0x6bd4
)

// Bytes returns nil if the field is absent.
func (f Field) Bytes(tags *kmsg.Tags) (found []byte) {
	if tags.Len() == 0 {
		return nil
	}
	tags.Each(func(tag uint32, value []byte) {
		if tag == uint32(f) {
			found = value
		}
	})
	return found
}

// SetBytes adds the field.
func (f Field) SetBytes(tags *kmsg.Tags, value []byte) { tags.Set(uint32(f), value) }

// IsSet reports whether the field is there.
func (f Field) IsSet(tags *kmsg.Tags) bool { return f.Bytes(tags) != nil }

// Set adds a field that has no value.
func (f Field) Set(tags *kmsg.Tags) { f.SetBytes(tags, []byte{1}) }

// Int64 reads what SetInt64 wrote.
func (f Field) Int64(tags *kmsg.Tags) (value int64, found bool) {
	if b := f.Bytes(tags); len(b) == 8 {
		return int64(binary.BigEndian.Uint64(b)), true
	}
	return 0, false
}

// SetInt64 adds the field, big-endian.
func (f Field) SetInt64(tags *kmsg.Tags, value int64) {
	f.SetBytes(tags, binary.BigEndian.AppendUint64(nil, uint64(value)))
}

// SetJSON takes a value of a type that always encodes.
func (f Field) SetJSON(tags *kmsg.Tags, value any) {
	encoded, _ := json.Marshal(value)
	f.SetBytes(tags, encoded)
}

// JSON returns nil if the field is absent or malformed.
func JSON[T any](f Field, tags *kmsg.Tags) *T {
	encoded := f.Bytes(tags)
	if encoded == nil {
		return nil
	}
	value := new(T)
	if json.Unmarshal(encoded, value) != nil {
		return nil
	}
	return value
}

// Type is Kafka's own tagged field of UpdateMetadata, which kmsg does not know.
const (
	metadataType     Field = 0
	metadataTypeFull byte  = 2
)

// SetFullMetadata marks an UpdateMetadata as listing every topic.
func SetFullMetadata(request *kmsg.UpdateMetadataRequest) {
	metadataType.SetBytes(&request.UnknownTags, []byte{metadataTypeFull})
}

// IsFullMetadata reports whether an UpdateMetadata lists every topic.
func IsFullMetadata(request *kmsg.UpdateMetadataRequest) bool {
	return bytes.Equal(metadataType.Bytes(&request.UnknownTags), []byte{metadataTypeFull})
}

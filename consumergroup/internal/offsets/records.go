package offsets

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/log"
)

// The journal's formats, as Kafka 3.9 writes them.
const (
	offsetKeyVersion   = 1
	groupKeyVersion    = 2
	offsetValueVersion = 3
	// expiringValueVersion is the only one with room for a client's own retention.
	expiringValueVersion = 1
	newestValueVersion   = 4

	markerAbort, markerCommit = 0, 1

	// fixedRecordBytes covers an offset's key and value, less their strings.
	fixedRecordBytes = 40
)

var errShortRecord = errors.New("the record is cut short")

func offsetRecords(group string, changes []Change) []log.Record {
	size := 0
	for _, c := range changes {
		size += len(group) + len(c.Topic) + len(c.Metadata) + fixedRecordBytes
	}
	records, buf, now := make([]log.Record, len(changes)), make([]byte, 0, size), time.Now().UnixMilli()
	for i, c := range changes {
		key := kmsg.OffsetCommitKey{Version: offsetKeyVersion, Group: group, Topic: c.Topic, Partition: c.Partition}
		start := len(buf)
		buf = key.AppendTo(buf)
		records[i] = log.Record{Timestamp: now, Key: buf[start:]}
		if c.Delete {
			continue
		}
		value := kmsg.OffsetCommitValue{
			Version: offsetValueVersion, Offset: c.Offset, LeaderEpoch: c.LeaderEpoch, Metadata: c.Metadata,
			CommitTimestamp: c.CommitTime, ExpireTimestamp: c.ExpireTime,
		}
		if c.ExpireTime >= 0 {
			value.Version = expiringValueVersion
		}
		start = len(buf)
		buf = value.AppendTo(buf)
		records[i].Value = buf[start:]
	}
	return records
}

func groupRecord(group string, value *kmsg.GroupMetadataValue) log.Record {
	key := kmsg.GroupMetadataKey{Version: groupKeyVersion, Group: group}
	record := log.Record{Timestamp: time.Now().UnixMilli(), Key: key.AppendTo(nil)}
	if value != nil {
		record.Value = value.AppendTo(nil)
	}
	return record
}

func markerRecord(coordinatorEpoch int32, commit bool) log.Record {
	key := []byte{0, 0, 0, markerAbort}
	if commit {
		key[3] = markerCommit
	}
	return log.Record{
		Timestamp: time.Now().UnixMilli(), Control: true,
		Key: key, Value: binary.BigEndian.AppendUint32([]byte{0, 0}, uint32(coordinatorEpoch)),
	}
}

// leadingInt16 reads the version that opens every key and value, or -1.
func leadingInt16(b []byte) int16 {
	if len(b) < 2 {
		return -1
	}
	return int16(binary.BigEndian.Uint16(b))
}

func checkValueVersion(value []byte) error {
	if version := leadingInt16(value); version < 0 || version > newestValueVersion {
		return fmt.Errorf("unknown value version %d", version)
	}
	return nil
}

func decodeOffset(r log.Record) (group string, c Change, err error) {
	var key kmsg.OffsetCommitKey
	if err := key.ReadFrom(r.Key); err != nil {
		return "", c, err
	}
	c = Change{TopicPartition: log.TopicPartition{Topic: key.Topic, Partition: key.Partition}, Delete: r.Value == nil}
	if c.Delete {
		return key.Group, c, nil
	}
	value := kmsg.NewOffsetCommitValue()
	if err := errors.Join(checkValueVersion(r.Value), value.ReadFrom(r.Value)); err != nil {
		return "", c, err
	}
	c.Value = Value{
		Offset: value.Offset, LeaderEpoch: value.LeaderEpoch, Metadata: value.Metadata,
		CommitTime: value.CommitTimestamp, ExpireTime: value.ExpireTimestamp,
	}
	return key.Group, c, nil
}

// decodeGroup returns a nil value for a tombstone.
func decodeGroup(r log.Record) (string, *kmsg.GroupMetadataValue, error) {
	var key kmsg.GroupMetadataKey
	if err := key.ReadFrom(r.Key); err != nil || r.Value == nil {
		return key.Group, nil, err
	}
	value := kmsg.NewGroupMetadataValue()
	// The value keeps slices of what it reads.
	return key.Group, &value, errors.Join(checkValueVersion(r.Value), value.ReadFrom(slices.Clone(r.Value)))
}

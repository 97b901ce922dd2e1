package offsets

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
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

// mirrorLabel marks a record that repeats what its znode held. Kafka reads no header here.
const mirrorLabel = "klamm.znode"

var errShortRecord = errors.New("the record is cut short")

// recordBytes is an upper bound on the key and value of a change's record.
func (c *Change) recordBytes(group string) int {
	return len(group) + len(c.Topic) + len(c.Metadata) + fixedRecordBytes
}

// draft is the records of one append. Its memory is used again for the next.
type draft struct {
	records []log.Record
	bytes   []byte
}

var drafts = sync.Pool{New: func() any { return new(draft) }}

func newDraft(writes []*Write) *draft {
	d, now := drafts.Get().(*draft), time.Now().UnixMilli()
	for _, w := range writes {
		first := len(d.records)
		for i := range w.changes {
			d.addOffset(w.group, &w.changes[i], now)
			if w.kind == kindMirror {
				d.records[first+i].Label = mirrorLabel
			}
		}
		if w.record != nil {
			d.records = append(d.records, *w.record)
		}
		if w.kind == kindTransaction || w.kind == kindMarker {
			w.producer.sign(d.records[first:])
		}
	}
	return d
}

func (d *draft) release() {
	if cap(d.bytes) <= maxOwnBatch {
		clear(d.records)
		d.records, d.bytes = d.records[:0], d.bytes[:0]
		drafts.Put(d)
	}
}

func (d *draft) addOffset(group string, c *Change, now int64) {
	key := kmsg.OffsetCommitKey{Version: offsetKeyVersion, Group: group, Topic: c.Topic, Partition: c.Partition}
	start := len(d.bytes)
	d.bytes = key.AppendTo(d.bytes)
	record := log.Record{Timestamp: now, Key: d.bytes[start:]}
	if !c.Delete {
		value := kmsg.OffsetCommitValue{
			Version: offsetValueVersion, Offset: c.Offset, LeaderEpoch: c.LeaderEpoch, Metadata: c.Metadata,
			CommitTimestamp: c.CommitTime, ExpireTimestamp: c.ExpireTime,
		}
		if c.ExpireTime >= 0 {
			value.Version = expiringValueVersion
		}
		start = len(d.bytes)
		d.bytes = value.AppendTo(d.bytes)
		record.Value = d.bytes[start:]
	}
	d.records = append(d.records, record)
}

func groupRecord(group string, value *kmsg.GroupMetadataValue) *log.Record {
	key := kmsg.GroupMetadataKey{Version: groupKeyVersion, Group: group}
	record := &log.Record{Timestamp: time.Now().UnixMilli(), Key: key.AppendTo(nil)}
	if value != nil {
		record.Value = value.AppendTo(nil)
	}
	return record
}

func markerRecord(coordinatorEpoch int32, commit bool) *log.Record {
	key := []byte{0, 0, 0, markerAbort}
	if commit {
		key[3] = markerCommit
	}
	return &log.Record{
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

package offsets

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/coordinator/consumers"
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
)

// These are the names of record headers that klamm adds. Kafka ignores headers in this topic.
const (
	// mirrorLabel marks a record that repeats what its znode held.
	mirrorLabel = "klamm.znode"
	// unchangedLabel marks a commit of the offset that its znode held, and gives the progress at that time.
	unchangedLabel = "klamm.unchanged:"
)

var errShortRecord = errors.New("the record is cut short")

// recordBuffer holds the records of one append. Buffers are pooled.
type recordBuffer struct {
	records []log.Record
	bytes   []byte
}

var recordBuffers = sync.Pool{New: func() any { return new(recordBuffer) }}

func newRecordBuffer(writes []*reconcile.Write) *recordBuffer {
	d, now := recordBuffers.Get().(*recordBuffer), time.Now().UnixMilli()
	for _, w := range writes {
		first, label := len(d.records), ""
		for i := range w.Changes {
			d.addOffset(w.Group, &w.Changes[i], now)
			if since, unchanged := w.Unchanged(i); unchanged {
				if label == "" {
					label = fmt.Sprintf("%s%d:%d", unchangedLabel, since.LeaderEpoch, since.Offset)
				}
				d.records[first+i].Label = label
			} else if w.Kind == reconcile.ImportZnodeEdit {
				d.records[first+i].Label = mirrorLabel
			}
		}
		d.records = append(d.records, w.Records...)
		for i := first; w.Kind >= reconcile.Transaction && i < len(d.records); i++ {
			d.records[i].Transactional, d.records[i].ProducerID, d.records[i].ProducerEpoch = true, w.Producer.ID, w.Producer.Epoch
		}
	}
	return d
}

func (d *recordBuffer) release() {
	if cap(d.bytes) <= reconcile.MaxBatchBytes {
		clear(d.records)
		d.records, d.bytes = d.records[:0], d.bytes[:0]
		recordBuffers.Put(d)
	}
}

func (d *recordBuffer) addOffset(group string, c *reconcile.Change, now int64) {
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

func groupRecord(group string, value *kmsg.GroupMetadataValue) log.Record {
	key := kmsg.GroupMetadataKey{Version: groupKeyVersion, Group: group}
	record := log.Record{Timestamp: time.Now().UnixMilli(), Key: key.AppendTo(nil)}
	if value != nil {
		record.Value = value.AppendTo(nil)
	}
	return record
}

func markerRecord(coordinatorEpoch int32, commit, transactionV2 bool) log.Record {
	key := []byte{0, 0, 0, markerAbort}
	if commit {
		key[3] = markerCommit
	}
	return log.Record{
		Timestamp: time.Now().UnixMilli(), Control: true, TransactionV2: transactionV2,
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

// decode decodes a record for a replay, and keeps each group's last membership in groups. For a record
// that cannot be read it returns an error and a record that changes no offset.
func decode(record log.Record, groups memberships) (reconcile.Record, error) {
	r := reconcile.Record{
		Position: consumers.Position{LeaderEpoch: record.LeaderEpoch, Offset: record.Offset}, Kind: reconcile.Membership, ProducerID: record.ProducerID,
	}
	var err error
	switch version := leadingInt16(record.Key); {
	case version < 0 || (record.Control && len(record.Key) < 4):
		err = errShortRecord
	case record.Control:
		if kind := leadingInt16(record.Key[2:]); kind == markerCommit || kind == markerAbort {
			r.Kind, r.Commits = reconcile.Marker, kind == markerCommit
		}
	case version <= offsetKeyVersion:
		if r.Group, r.Change, err = decodeOffset(record); err == nil {
			r.Kind = offsetKind(record)
			r.Since, r.Unchanged = parseUnchanged(record.Label)
		}
	case version == groupKeyVersion:
		err = groups.replay(record)
	default:
		err = fmt.Errorf("unknown key version %d", version)
	}
	return r, err
}

func offsetKind(record log.Record) reconcile.Kind {
	switch {
	case record.Transactional:
		return reconcile.Transaction
	case record.Label == mirrorLabel:
		return reconcile.ImportZnodeEdit
	default:
		return reconcile.Commit
	}
}

func parseUnchanged(label string) (since consumers.Position, ok bool) {
	position, labelled := strings.CutPrefix(label, unchangedLabel)
	if !labelled {
		return since, false
	}
	epochText, offsetText, _ := strings.Cut(position, ":")
	epoch, epochErr := strconv.ParseInt(epochText, 10, 32)
	offset, offsetErr := strconv.ParseInt(offsetText, 10, 64)
	return consumers.Position{LeaderEpoch: int32(epoch), Offset: offset}, epochErr == nil && offsetErr == nil
}

func decodeOffset(r log.Record) (group string, c reconcile.Change, err error) {
	var key kmsg.OffsetCommitKey
	if err := key.ReadFrom(r.Key); err != nil {
		return "", c, err
	}
	c = reconcile.Change{TopicPartition: log.TopicPartition{Topic: key.Topic, Partition: key.Partition}, Delete: r.Value == nil}
	if c.Delete {
		return key.Group, c, nil
	}
	value := kmsg.NewOffsetCommitValue()
	if err := errors.Join(checkValueVersion(r.Value), value.ReadFrom(r.Value)); err != nil {
		return "", c, err
	}
	c.Value = reconcile.Value{
		Offset: value.Offset, LeaderEpoch: value.LeaderEpoch, Metadata: value.Metadata,
		CommitTime: value.CommitTimestamp, ExpireTime: value.ExpireTimestamp,
	}
	return key.Group, c, nil
}

package offsets

import (
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/incremental"
	"github.com/klamm/klamm/consumergroup/internal/reconcile"
	"github.com/klamm/klamm/log"
)

// A group of the consumer protocol (KIP-848) is journalled as classic group records with bytes
// appended, which every Kafka reads past. Kafka 4's own key types would stop a Kafka before 3.4.1 from
// loading the partition. docs/design.md has the reasons for each field.
//
//	record   key                                         value
//	header   group key of G                              group value + headerMagic, incarnation, epoch
//	member   group key of membersPrefix+G + member key   group value with no member + incremental's bytes
//	closing  group key of membersPrefix+G + one zero     null
const (
	// membersPrefix has the Java hash code 0, so Kafka finds membersPrefix+G in the same partition as G.
	membersPrefix = "klamm.members.fklpctw:"
	headerMagic   = "klamm\x00"
	// carrierVersion is the group value whose timestamp Kafka 2.4 reads. It ignores that of version 3.
	carrierVersion = 2
	// placeholder names the one member that a header shows, while the group has any.
	placeholder = "klamm-consumer-protocol"

	// MaxConsumerGroupID is the longest id of such a group, in bytes.
	MaxConsumerGroupID = math.MaxInt16 - len(membersPrefix)
	// deletionBytes is the size of a member record's tombstone, less the group id.
	deletionBytes = 64
)

// memberCarrier opens the value of a member record. Kafka writes a tombstone for an empty group only if
// its generation is above 0.
var memberCarrier = (&kmsg.GroupMetadataValue{Version: carrierVersion, ProtocolType: "klamm", Generation: 1}).AppendTo(nil)

// Membership is what the journal holds of one group's members.
type Membership struct {
	// At most one of Classic and Header is set, by the group's last record.
	Classic *kmsg.GroupMetadataValue
	Header  *incremental.Header
	// Records holds the member records of every incarnation.
	Records map[incremental.Key][]byte
}

// memberships is by group id.
type memberships map[string]*Membership

// edit changes a group's entry, and drops it if nothing is left.
func (all memberships) edit(group string, change func(*Membership)) {
	if all[group] == nil {
		all[group] = &Membership{Records: map[incremental.Key][]byte{}}
	}
	m := all[group]
	change(m)
	if m.Classic == nil && m.Header == nil && len(m.Records) == 0 {
		delete(all, group)
	}
}

// replay applies a record with a group key.
func (all memberships) replay(r log.Record) error {
	key := kbin.Reader{Src: r.Key}
	key.Int16()
	group := key.String()
	if !key.Ok() {
		return errShortRecord
	}
	if owner, prefixed := strings.CutPrefix(group, membersPrefix); prefixed && len(key.Src) > 0 {
		return all.replayMember(owner, &key, r.Value)
	}
	var classic *kmsg.GroupMetadataValue
	var header *incremental.Header
	if r.Value != nil {
		classic = new(kmsg.NewGroupMetadataValue())
		// The value keeps slices of what it reads.
		if err := errors.Join(checkValueVersion(r.Value), classic.ReadFrom(slices.Clone(r.Value))); err != nil {
			return err
		}
		if header = headerIn(classic, r.Value); header != nil {
			classic = nil
		}
	}
	all.edit(group, func(m *Membership) { m.Classic, m.Header = classic, header })
	return nil
}

func (all memberships) replayMember(group string, rest *kbin.Reader, value []byte) error {
	if rest.Int8() == 0 {
		return nil // a closing record
	}
	key := readMemberKey(rest)
	if !rest.Ok() || value != nil && len(value) < len(memberCarrier) {
		return errShortRecord
	}
	all.edit(group, func(m *Membership) {
		if value == nil {
			delete(m.Records, key)
		} else {
			m.Records[key] = slices.Clone(value[len(memberCarrier):])
		}
	})
	return nil
}

func readMemberKey(r *kbin.Reader) incremental.Key {
	return incremental.Key{Incarnation: uint64(r.Int64()), Serial: uint64(r.Int64()), Profile: r.Bool()}
}

// headerIn returns the header that follows a group value, or nil.
func headerIn(carrier *kmsg.GroupMetadataValue, value []byte) *incremental.Header {
	if carrier.Version != carrierVersion {
		return nil
	}
	r := kbin.Reader{Src: value[min(len(carrier.AppendTo(nil)), len(value)):]}
	magic := string(r.Span(len(headerMagic)))
	header := &incremental.Header{Incarnation: uint64(r.Int64()), Epoch: r.Int32()}
	if magic != headerMagic || !r.Ok() {
		return nil
	}
	if len(carrier.Members) == 0 {
		header.EmptySince = time.UnixMilli(carrier.CurrentStateTimestamp)
	}
	return header
}

// headerRecord shows a Kafka coordinator an empty group, or one whose only member has a subscription
// that it cannot read and a session of a millisecond. It expires no offset of such a group, and counts
// the retention from when it removes that member.
func headerRecord(group string, h *incremental.Header) log.Record {
	value := &kmsg.GroupMetadataValue{
		Version: carrierVersion, ProtocolType: incremental.ProtocolType, Generation: h.Epoch, CurrentStateTimestamp: h.EmptySince.UnixMilli(),
	}
	if h.EmptySince.IsZero() {
		value.Protocol, value.Leader, value.CurrentStateTimestamp = new(placeholder), new(placeholder), time.Now().UnixMilli()
		value.Members = []kmsg.GroupMetadataValueMember{{MemberID: placeholder, ClientID: placeholder, SessionTimeoutMillis: 1, RebalanceTimeoutMillis: 1}}
	}
	record := groupRecord(group, value)
	record.Value = kbin.AppendInt32(kbin.AppendInt64(append(record.Value, headerMagic...), int64(h.Incarnation)), h.Epoch)
	return record
}

// memberRecords ends with a closing record, which a Kafka coordinator takes for the deletion of the
// group that the others seem to be about.
func memberRecords(group string, members []incremental.Record) (records []log.Record) {
	closing := groupRecord(membersPrefix+group, nil)
	prefix := slices.Clip(closing.Key)
	for _, m := range members {
		r := closing
		r.Key = kbin.AppendBool(kbin.AppendInt64(kbin.AppendInt64(append(prefix, 1), int64(m.Key.Incarnation)), int64(m.Key.Serial)), m.Key.Profile)
		if m.Value != nil {
			r.Value = slices.Concat(memberCarrier, m.Value)
		}
		records = append(records, r)
	}
	closing.Key = append(prefix, 0)
	return append(records, closing)
}

// StoreConsumerGroup journals one batch of a group of the consumer protocol.
func (s *Store) StoreConsumerGroup(group string, store *incremental.Store) Writes {
	var records []log.Record
	if len(store.Records) > 0 {
		records = memberRecords(group, store.Records)
	}
	if store.Header != nil {
		records = append(records, headerRecord(group, store.Header))
	}
	return s.Submit(&reconcile.Write{Kind: reconcile.Membership, Records: records})
}

// DeleteMemberRecords deletes records that no header stands for any more. Nobody need wait for it: the
// next coordinator deletes those that remain.
func (s *Store) DeleteMemberRecords(group string, keys []incremental.Key) {
	for chunk := range slices.Chunk(keys, 1+reconcile.MaxBatchBytes/(len(group)+deletionBytes)) {
		deletions := make([]incremental.Record, len(chunk))
		for i, key := range chunk {
			deletions[i].Key = key
		}
		s.StoreConsumerGroup(group, &incremental.Store{Records: deletions})
	}
}

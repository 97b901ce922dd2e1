package offsets

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/consumergroup/internal/incremental"
	"github.com/klamm/klamm/log"
)

// Explained is a record of the journal, for display. It has the fields of its Kind.
type Explained struct {
	// Kind is "offset" or "group", or for the consumer protocol "consumer-group", "member", "assignment"
	// or "end-of-members". "undo-note" and "leader-check" are tombstones of groups that never existed.
	Kind  string `json:"kind"`
	Group string `json:"group"`

	Topic       string  `json:"topic,omitempty"`
	Partition   *int32  `json:"partition,omitempty"`
	Offset      *int64  `json:"offset,omitempty"`
	Metadata    string  `json:"metadata,omitempty"`
	CommittedAt int64   `json:"committed_at,omitempty"`
	Generation  *int32  `json:"generation,omitempty"`
	Type        string  `json:"protocol_type,omitempty"`
	Protocol    *string `json:"protocol,omitempty"`
	Leader      *string `json:"leader,omitempty"`

	Members []ExplainedMember `json:"members,omitzero"`

	GroupEpoch *int32 `json:"group_epoch,omitempty"`
	Empty      bool   `json:"empty,omitempty"`
	// Serial ties a member's record to those of its assignments.
	Serial *uint64 `json:"serial,omitempty"`
	*incremental.Profile
	*incremental.Progress

	Deleted bool `json:"deleted,omitempty"`
}

// ExplainedMember is a member of a classic group. Only a consumer has Topics and Assigned.
type ExplainedMember struct {
	Member   string             `json:"member"`
	Instance *string            `json:"instance,omitempty"`
	ClientID string             `json:"client_id"`
	Host     string             `json:"host"`
	Topics   []string           `json:"topics,omitempty"`
	Assigned map[string][]int32 `json:"assigned,omitempty"`
}

// Explain decodes a record that is no marker. topicName names a topic's id.
func Explain(key, value []byte, topicName func([16]byte) string) (Explained, error) {
	record := log.Record{Key: key, Value: value}
	switch version := leadingInt16(key); {
	case version < 0:
		return Explained{}, errShortRecord
	case version > groupKeyVersion:
		return Explained{}, fmt.Errorf("unknown key version %d", version)
	case version == groupKeyVersion:
		return explainMembership(record, topicName)
	}
	group, c, err := decodeOffset(record)
	e := Explained{Kind: "offset", Group: group, Topic: c.Topic, Partition: &c.Partition, Deleted: c.Delete}
	if !c.Delete {
		e.Offset, e.Metadata, e.CommittedAt = &c.Offset, c.Metadata, c.CommitTime
	}
	return e, err
}

func explainMembership(record log.Record, topicName func([16]byte) string) (e Explained, err error) {
	replayed := memberships{}
	if err := replayed.replay(record); err != nil {
		return e, err
	}
	key := kbin.Reader{Src: record.Key[2:]}
	e = Explained{Kind: "group", Group: key.String(), Deleted: record.Value == nil}
	if owner, prefixed := strings.CutPrefix(e.Group, membersPrefix); prefixed && len(key.Src) > 0 {
		if key.Int8() == 0 {
			return Explained{Kind: "end-of-members", Group: owner}, nil
		}
		id := readMemberKey(&key)
		if e.Kind, e.Group, e.Serial = "assignment", owner, &id.Serial; id.Profile {
			e.Kind = "member"
		}
		if !e.Deleted && id.Profile {
			e.Profile, err = incremental.ExplainProfile(replayed[owner].Records[id])
		} else if !e.Deleted {
			e.Progress, err = incremental.ExplainProgress(replayed[owner].Records[id], topicName)
		}
		return e, err
	}
	switch m := replayed[e.Group]; {
	case e.Deleted && strings.HasPrefix(e.Group, notePrefix):
		e.Kind, e.Deleted = "undo-note", false
	case e.Deleted && strings.HasPrefix(e.Group, leaderCheckPrefix):
		e.Kind, e.Deleted = "leader-check", false
	case e.Deleted:
	case m.Header != nil:
		e.Kind, e.GroupEpoch, e.Empty = "consumer-group", &m.Header.Epoch, !m.Header.EmptySince.IsZero()
	default:
		e.Generation, e.Type, e.Protocol, e.Leader = &m.Classic.Generation, m.Classic.ProtocolType, m.Classic.Protocol, m.Classic.Leader
		e.Members = explainMembers(m.Classic)
	}
	return e, nil
}

func explainMembers(group *kmsg.GroupMetadataValue) []ExplainedMember {
	members := []ExplainedMember{}
	for _, m := range group.Members {
		member := ExplainedMember{Member: m.MemberID, Instance: m.InstanceID, ClientID: m.ClientID, Host: m.ClientHost, Assigned: map[string][]int32{}}
		var subscription kmsg.ConsumerMemberMetadata
		var assignment kmsg.ConsumerMemberAssignment
		if group.ProtocolType == incremental.ProtocolType && subscription.ReadFrom(m.Subscription) == nil {
			member.Topics = subscription.Topics
		}
		if group.ProtocolType == incremental.ProtocolType && assignment.ReadFrom(m.Assignment) == nil {
			for _, topic := range assignment.Topics {
				member.Assigned[topic.Topic] = topic.Partitions
			}
		}
		members = append(members, member)
	}
	return members
}

// GroupOf returns the group that a record's key is about.
func GroupOf(key []byte) string {
	r := kbin.Reader{Src: key}
	version, group := r.Int16(), r.String()
	if version == groupKeyVersion && len(r.Src) > 0 {
		return strings.TrimPrefix(group, membersPrefix)
	}
	return group
}

package znode

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// NoLeader is the leader of an offline partition.
const NoLeader int32 = -1

// Assignment is one partition's replicas. During a reassignment Replicas holds both the old and the
// new ones (KIP-455). The slices are never changed in place.
type Assignment struct{ Replicas, Adding, Removing []int32 }

// Reassigning reports whether a reassignment is under way.
func (a Assignment) Reassigning() bool { return len(a.Adding)+len(a.Removing) > 0 }

// Equal compares order as well as membership.
func (a Assignment) Equal(b Assignment) bool {
	return slices.Equal(a.Replicas, b.Replicas) && slices.Equal(a.Adding, b.Adding) && slices.Equal(a.Removing, b.Removing)
}

// MaxTopicBytes is how large a topic's znode may grow, and leaves its path room in a request of 1 MB.
const MaxTopicBytes = 995_000

// EncodedBytes is the most that a partition's assignment adds to its topic's znode.
func (a Assignment) EncodedBytes(index int32) (bytes int) {
	for _, ids := range [][]int32{a.Replicas, a.Adding, a.Removing} {
		if len(ids) > 0 {
			bytes += len(`"":[],`) + len(strconv.Itoa(int(index))) - len(",")
		}
		for _, id := range ids {
			bytes += len(strconv.Itoa(int(id))) + len(",")
		}
	}
	return bytes
}

// Topic is the content of a topic's znode. ID (KIP-516) is zero if an old tool or a cluster
// before Kafka 2.8 wrote it.
type Topic struct {
	ID         [16]byte
	Partitions []Assignment
}

type topicJSON struct {
	Version    int                `json:"version"`
	ID         string             `json:"topic_id,omitempty"`
	Partitions map[string][]int32 `json:"partitions"`
	Adding     map[string][]int32 `json:"adding_replicas"`
	Removing   map[string][]int32 `json:"removing_replicas"`
}

// Encode encodes the topic as version 3, or without an id as version 2.
func (t Topic) Encode() []byte {
	j := topicJSON{Version: 2, Partitions: map[string][]int32{}, Adding: map[string][]int32{}, Removing: map[string][]int32{}}
	if t.ID != [16]byte{} {
		j.Version, j.ID = 3, FormatID(t.ID)
	}
	for i, a := range t.Partitions {
		key := strconv.Itoa(i)
		j.Partitions[key] = a.Replicas
		if len(a.Adding) > 0 {
			j.Adding[key] = a.Adding
		}
		if len(a.Removing) > 0 {
			j.Removing[key] = a.Removing
		}
	}
	return encode(j)
}

// DecodeTopic reads versions 1 to 3.
func DecodeTopic(data []byte) (Topic, error) {
	var j topicJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return Topic{}, err
	}
	var t Topic
	if j.ID != "" {
		id, err := base64.RawURLEncoding.DecodeString(j.ID)
		if err != nil || len(id) != len(t.ID) {
			return Topic{}, fmt.Errorf("topic_id %q is not 16 bytes in base64", j.ID)
		}
		t.ID = [16]byte(id)
	}
	for i := range len(j.Partitions) {
		key := strconv.Itoa(i)
		t.Partitions = append(t.Partitions, Assignment{j.Partitions[key], j.Adding[key], j.Removing[key]})
	}
	return t, t.Check()
}

// Check refuses a topic that no controller could act on.
func (t Topic) Check() error {
	if len(t.Partitions) == 0 {
		return errors.New("no partitions")
	}
	for i, a := range t.Partitions {
		if err := CheckReplicas(a.Replicas); err != nil {
			return fmt.Errorf("partition %d: %w", i, err)
		}
		if !slices.ContainsFunc(a.Replicas, func(id int32) bool { return !slices.Contains(a.Removing, id) }) {
			return fmt.Errorf("partition %d: every replica is being removed", i)
		}
	}
	return nil
}

// CheckReplicas refuses a list that is empty or holds a negative or repeated broker id.
func CheckReplicas(replicas []int32) error {
	if len(replicas) == 0 {
		return errors.New("no replicas")
	}
	sorted := slices.Sorted(slices.Values(replicas))
	if sorted[0] < 0 {
		return fmt.Errorf("the broker id %d is negative", sorted[0])
	}
	if len(slices.Compact(sorted)) != len(replicas) {
		return errors.New("a broker is listed twice")
	}
	return nil
}

// CheckTopicName applies Kafka's rule. A topic's name becomes the name of a folder on every replica.
func CheckTopicName(name string) error {
	legal := name != "" && name != "." && name != ".." && len(name) <= 249
	for _, c := range []byte(name) {
		legal = legal && (c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '.' || c == '_' || c == '-')
	}
	if !legal {
		return fmt.Errorf("%q is not a legal topic name", name)
	}
	return nil
}

// State is a partition's leadership. ISR is never changed in place.
type State struct {
	Leader, LeaderEpoch, ControllerEpoch int32
	ISR                                  []int32
	// Recovering is true from an unclean election until the leader reports that it has recovered
	// (KIP-704).
	Recovering bool
	// Restored is true from a rewind or restore of ZooKeeper until the partition's first election.
	Restored bool
	// Searching is true if that election must wait for every broker, because the log may have been
	// reassigned to any of them.
	Searching bool
	// UnverifiedSinceRewind lists the replicas that had not reported their logs at that election, and have not
	// been in sync since.
	UnverifiedSinceRewind []int32
	// UncleanEpoch is the leader epoch of the last unclean election, until every replica is in sync again, and then 0.
	UncleanEpoch int32
	// IncompleteLeaderEpoch is the first epoch of a leader that was found to lack committed records. It returns
	// to 0 once there is a new leader.
	IncompleteLeaderEpoch int32
	// IncompleteLeader is that leader, or nil once it may have lost more since.
	IncompleteLeader *int32
	// PartitionEpoch is the znode's version, not part of its data.
	PartitionEpoch int32
	// LastISRMembers is stored in a znode of its own.
	LastISRMembers LastISRMembers
}

// LastISRMembers are the members of the ISR just before it shrank to one replica, which happened in
// LeaderEpoch. They hold everything that was committed until then, so they can stand in if that one
// replica loses writes.
type LastISRMembers struct {
	Brokers     []int32 `json:"brokers"`
	LeaderEpoch int32   `json:"leader_epoch"`
}

// Exist reports whether there are any members. The znode exists only then.
func (w LastISRMembers) Exist() bool { return len(w.Brokers) > 0 }

// Encode returns the znode's data. It is always written in the same multi as the partition's state,
// and is ignored if the two have different mzxids.
func (w LastISRMembers) Encode() []byte {
	return encode(object{"version": 1, "brokers": w.Brokers, "leader_epoch": w.LeaderEpoch})
}

// DecodeLastISRMembers reads what Encode wrote.
func DecodeLastISRMembers(data []byte) (w LastISRMembers, err error) {
	err = json.Unmarshal(data, &w)
	return w, err
}

type stateJSON struct {
	ControllerEpoch       int32   `json:"controller_epoch"`
	Leader                *int32  `json:"leader"`
	Version               int     `json:"version"`
	LeaderEpoch           *int32  `json:"leader_epoch"`
	ISR                   []int32 `json:"isr"`
	Recovery              int8    `json:"leader_recovery_state,omitempty"`
	Restored              bool    `json:"klamm_restored,omitempty"`
	Searching             bool    `json:"klamm_searching,omitempty"`
	UnverifiedSinceRewind []int32 `json:"klamm_unchecked,omitempty"`
	UncleanEpoch          int32   `json:"klamm_unclean_epoch,omitempty"`
	IncompleteLeaderEpoch int32   `json:"klamm_deposed_epoch,omitempty"`
	IncompleteLeader      *int32  `json:"klamm_deposed_leader,omitempty"`
}

// RecoveryState is Recovering as Kafka numbers it.
func (s State) RecoveryState() int8 {
	if s.Recovering {
		return 1
	}
	return 0
}

// Encode encodes the state.
func (s State) Encode() []byte {
	return encode(stateJSON{
		s.ControllerEpoch, &s.Leader, 1, &s.LeaderEpoch, append([]int32{}, s.ISR...), s.RecoveryState(),
		s.Restored, s.Searching, s.UnverifiedSinceRewind, s.UncleanEpoch, s.IncompleteLeaderEpoch, s.IncompleteLeader,
	})
}

// DecodeState reads a state znode that has the given version.
func DecodeState(data []byte, version int32) (State, error) {
	var j stateJSON
	if err := json.Unmarshal(data, &j); err != nil {
		return State{}, err
	}
	if j.Leader == nil || j.LeaderEpoch == nil || j.ISR == nil {
		return State{}, errors.New("leader, leader_epoch or isr is missing")
	}
	return State{
		Leader: *j.Leader, LeaderEpoch: *j.LeaderEpoch, ControllerEpoch: j.ControllerEpoch,
		ISR: j.ISR, Recovering: j.Recovery == 1, Restored: j.Restored, Searching: j.Searching, UnverifiedSinceRewind: j.UnverifiedSinceRewind, PartitionEpoch: version,
		UncleanEpoch: j.UncleanEpoch, IncompleteLeaderEpoch: j.IncompleteLeaderEpoch, IncompleteLeader: j.IncompleteLeader,
	}, nil
}

// PartitionRequest is an entry of the reassignment znode, the preferred-election znode or a notice of ISR
// changes. Only the first has Replicas.
type PartitionRequest struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Replicas  []int32 `json:"replicas,omitempty"`
}

// EncodePartitionRequests encodes one of those znodes.
func EncodePartitionRequests(requests []PartitionRequest) []byte {
	return encode(object{"version": 1, "partitions": requests})
}

// DecodePartitionRequests reads one of those znodes.
func DecodePartitionRequests(data []byte) ([]PartitionRequest, error) {
	var j struct{ Partitions []PartitionRequest }
	if err := json.Unmarshal(data, &j); err != nil {
		return nil, err
	}
	return j.Partitions, nil
}

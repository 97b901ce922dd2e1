// Package plan makes the controller's decisions. A Planner is given ZooKeeper's state, brokers'
// requests and responses, and the time, and returns Effects. It has no I/O, clock, goroutine or
// randomness, so a simulator can drive it. It is for one goroutine.
//
// The caller must commit an Effects' Writes, in order and fenced by the controller epoch, before it
// sends a message or a reply. The Planner assumes that it did: after a failed or uncertain write,
// continue with ResetForReload.
//
// What must stay true: a leader is in its ISR; every change except a leader's own AlterPartition raises
// the leader epoch; and a replica outside the ISR is elected only if unclean election was allowed, or
// its log was shown to be the most complete.
package plan

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordinator/interbroker"
	"github.com/klamm/klamm/coordinator/internal/znode"
	"github.com/klamm/klamm/coordinator/rewind"
)

// Config is fixed for a controller's term.
type Config struct {
	ControllerID, ControllerEpoch int32
	Protocol                      interbroker.Protocol
	// Listener is the one that brokers reach each other on.
	Listener        string
	UncleanElection func(topic string) bool
	// MinISR, if not nil, returns min.insync.replicas for a partition with that many replicas.
	MinISR func(topic string, replicas int) int
	// WriteDenied, if not nil, reports whether ZooKeeper refuses writes to a partition's state,
	// or with znode.WholeTopic to a topic's assignment. The Planner asks for none of those.
	WriteDenied  func(topic string, partition int32) bool
	DeleteTopics bool
	// KeepsDeleted has klamm brokers keep the logs of deleted topics, for undelete.
	KeepsDeleted bool
	// AllReadMissedDeletions, if not nil, reports whether every broker, running or not, would act on a MissedDeletion.
	AllReadMissedDeletions func() bool
	// RebalanceInterval is zero if leadership is not to be rebalanced automatically.
	RebalanceInterval time.Duration
	ImbalancePercent  int
}

// Broker is a registered broker.
type Broker struct {
	znode.Broker
	ID    int32
	Epoch int64
	Klamm bool
	// ReportsInventory is set if it answers a rewind.Query, which Java brokers do not.
	ReportsInventory bool
	// FailsOverFast says that it may be replaced as leader before its session ends.
	FailsOverFast bool
	// Reregistrations is how often its process has recently had to register again.
	Reregistrations int
}

// LostWritesRecord records that a broker restarted and may have lost unsynced writes.
type LostWritesRecord struct{ Broker, Version int32 }

// Topic is a topic's znode.
type Topic struct {
	znode.Topic
	Name    string
	Version int32
	// States needs to cover only the partitions that the Planner does not know yet. An
	// entry is absent if there is no state znode, and nil if there is one that cannot be read.
	States map[int32]*znode.State
	// StateZxids holds the zxid at which each of those was last written.
	StateZxids map[int32]int64
	// Dropped is the Brokers of the last DroppedWrite. It is needed only the first time.
	Dropped znode.Drops
}

// Rewind is the record of the last rewind, with its znode's version.
type Rewind struct {
	rewind.Record
	Version int32
}

// Reassignment is the znode through which old tools move partitions.
type Reassignment struct {
	Requests []znode.PartitionRequest
	Version  int32
}

// ObservedState is a partition's state znode.
type ObservedState struct {
	Topic     string
	Partition int32
	State     znode.State
}

// Observation is what was read from ZooKeeper since the last one, never older
// than the last write. The first must be complete.
type Observation struct {
	// Brokers is every registration, if BrokersRead. Losses must be read after them.
	BrokersRead bool
	Brokers     []Broker
	Losses      []LostWritesRecord
	// Topics are new or changed ones, and must be read after Deletions.
	Topics    []Topic
	Deletions []string
	// Unidentified topics have no id in their znode. Each comes with a new one, in case no replica knows any.
	Unidentified []Topic
	// Vanished topics have lost their znode. Unreadable topics have one that cannot be parsed.
	Vanished, Unreadable []string
	// LeaderWrites are states that their leaders may have written themselves.
	LeaderWrites []ObservedState
	// FailedDirs lists brokers that reported a log dir failure.
	FailedDirs        []int32
	Reassignment      *Reassignment
	PreferredElection []znode.PartitionRequest
	// Rewind and Maintenance are set if their znode is new or has changed.
	Rewind      *Rewind
	Maintenance *Maintenance
}

// Effects is what one step asks for.
type Effects struct {
	Writes   Writes
	Messages []Message
	// Warnings are for the operator.
	Warnings []string
	// UncleanElections counts the leaders that may lack acknowledged writes.
	UncleanElections int
}

// Writes go to ZooKeeper in the order of the fields. A crash between any two leaves a state that the next controller can finish.
type Writes struct {
	Kept   []KeptTopic
	Missed []MissedDeletion
	// KeepAll names topics whose config is to take rewind.KeepAllConfig.
	KeepAll []string
	// Adopted topics are recreated from the brokers' logs.
	Adopted []Adoption
	States  []StateWrite
	// Dropped is written before Topics, because the new assignments no longer name those replicas.
	Dropped []DroppedWrite
	// Topics replace znodes that have the given Version.
	Topics        []Topic
	HandledLosses []LostWritesRecord
	// Reassignment replaces that znode, or removes it if it has no Requests.
	Reassignment *Reassignment
	// RefusedDeletions lose their marker. DeletedTopics lose all their znodes, the marker last.
	RefusedDeletions, DeletedTopics []string
	// Rewind replaces the record that has the given Version.
	Rewind *Rewind
}

// Adoption creates a topic's znode if Version is NoVersion, and otherwise replaces that version.
type Adoption struct {
	Topic
	// Surplus is how many partitions the znode had beyond those it has now. Their znodes go.
	Surplus int
}

// NoVersion is the version before a znode's first.
const NoVersion = -1

// StateWrite creates a state znode if State.PartitionEpoch is 0, and otherwise replaces the version before it.
type StateWrite struct {
	Topic     string
	Partition int32
	State     znode.State
	// HadLastISRMembers is set if the previous state listed any.
	HadLastISRMembers bool
}

// DroppedWrite replaces a topic's record of replicas to delete, or removes it if there are no Brokers.
type DroppedWrite struct {
	Topic string
	znode.Dropped
}

// Message is for one registration of one broker, and holds a Request or LogEndQueries.
// Each broker's messages are delivered in order, one at a time, until they succeed.
type Message struct {
	Broker        int32
	BrokerEpoch   int64
	Request       kmsg.Request
	LogEndQueries []LogEndQuery
}

// LogEndQuery asks a replica for its log end, once it has received LeaderEpoch.
type LogEndQuery struct {
	Topic                  string
	Partition, LeaderEpoch int32
}

// LogEnd answers a LogEndQuery. Epoch is the last in which the replica has caught up or holds a record, or -1.
type LogEnd struct {
	Known  bool
	Epoch  int32
	Offset int64
}

package rewind

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// After a rewind or a restore, epochs and producer ids jump to a value derived from the wall clock,
// which advances faster than any cluster uses them. Adding a margin to ZooKeeper's values would not be
// enough: a broker that is down may have seen the epochs of an earlier jump.
const (
	// The clock starts in 2026 and reaches MaxEpoch in 2058. Neither may ever change.
	clockOrigin    = 1_767_225_600
	ticksPerSecond = 2
	// ProducerIDsPerTick is how many producer ids the clock passes while an epoch rises by one.
	ProducerIDsPerTick = 100_000
	// MaxEpoch leaves the cluster room to go on counting.
	MaxEpoch = math.MaxInt32 - 100_000_000
	// BrokerIDMargin is how many generated broker ids a jump skips.
	BrokerIDMargin = 1000
	// epochMargin is more than any epoch can rise between two jumps that are too close for the clock to separate.
	epochMargin = 10_000
	// maxTopics bounds the names in a Record.
	maxTopics = 100
)

// Ticks reads the clock. It is negative before 2026.
func Ticks(at time.Time) int64 { return (at.UnixMilli() - clockOrigin*1000) * ticksPerSecond / 1000 }

// FirstProducerID is the lowest id to hand out at a time. Ids that follow the clock are
// never handed out twice, even by a controller that knows nothing of a rewind.
func FirstProducerID(at time.Time) int64 {
	return max(0, at.UnixMilli()-clockOrigin*1000) * (ticksPerSecond * ProducerIDsPerTick / 1000)
}

// NextGeneration returns an epoch above all that the cluster can have used, of which known is the highest seen.
func NextGeneration(now time.Time, known int32) (int32, error) {
	next := int64(known) + epochMargin
	if clock := Ticks(now); clock <= MaxEpoch { // a later one is wrong
		next = max(next, clock)
	}
	if next > MaxEpoch {
		return 0, fmt.Errorf("epoch %d has no room to rise to %d", known, next)
	}
	return int32(next), nil
}

// Record is what ZooKeeper holds of the last rewind. The zero Record says that there was none.
type Record struct {
	// Generation is above every earlier controller epoch and leader epoch.
	Generation int32     `json:"generation"`
	NoticedAt  time.Time `json:"noticed_at"`
	Reason     string    `json:"reason"`
	// Pending is set until the controller has removed every leader and dropped every old admin request.
	Pending bool `json:"pending"`
	// Expected brokers may hold logs. Reported ones have sent their inventory. Ahead ones had seen state
	// that ZooKeeper lost.
	Expected []int32 `json:"expected,omitempty"`
	Reported []int32 `json:"reported,omitempty"`
	Ahead    []int32 `json:"ahead,omitempty"`
	// Unheard brokers were expected, but cannot report an inventory or were given up on by an operator.
	Unheard []int32 `json:"unheard,omitempty"`
	// Remembered is set if Expected comes from what brokers remember, and not from ZooKeeper's assignments.
	Remembered bool `json:"remembered,omitempty"`
	// SetAside says that some replica has set records aside.
	SetAside bool `json:"set_aside,omitempty"`
	// Topics were left without retention, since their settings were lost. MoreTopics says that some are not named.
	Topics     []string `json:"topics_without_retention,omitempty"`
	MoreTopics bool     `json:"more_topics,omitempty"`
	// Dismissed is set by 'klamm zk dismiss'.
	Dismissed bool `json:"dismissed"`
}

// Advice tells an operator what no recovery can bring back.
const Advice = "Records and committed offsets are recovered from the brokers' logs, but changes to configs, ACLs, users and quotas are lost: check them, then run 'klamm zk dismiss'"

// Next returns the record of another rewind. It carries over whatever has not been dismissed.
func (r Record) Next(generation int32, now time.Time, reason string) Record {
	next := Record{Generation: generation, NoticedAt: now.UTC().Truncate(time.Second), Reason: reason, Pending: true}
	if !r.Dismissed {
		next.Expected, next.Topics, next.MoreTopics, next.SetAside = r.Expected, r.Topics, r.MoreTopics, r.SetAside
	}
	return next
}

// NeedsAttention reports whether a rewind has not been dismissed, or still waits for brokers.
func (r Record) NeedsAttention() bool {
	return r.Generation > 0 && (!r.Dismissed || len(r.Awaited()) > 0)
}

// Awaited returns the brokers that may hold topics which ZooKeeper lost, and have not reported yet.
func (r Record) Awaited() []int32 {
	return slices.DeleteFunc(slices.Clone(r.Expected), func(id int32) bool { return slices.Contains(r.Reported, id) })
}

// Describe says when and how it was noticed, and which topics need their settings again.
func (r Record) Describe() string {
	text := fmt.Sprintf("At %s, %s.", r.NoticedAt.Format(time.RFC3339), r.Reason)
	if len(r.Topics) > 0 {
		text += " These topics were left with no retention or compaction, and need their settings again: " + strings.Join(r.Topics, ", ")
		if r.MoreTopics {
			text += ", and more that the controller's log names"
		}
		text += "."
	}
	if r.SetAside {
		text += " Some replicas differed from the most complete, and have set records aside in -stray folders, which their brokers' logs name."
	}
	if awaited := r.Awaited(); len(awaited) > 0 {
		text += fmt.Sprintf(" Brokers %v may hold forgotten topics, so no new topic starts until they do; if they never will, run 'klamm zk dismiss --give-up'.", awaited)
	}
	return text
}

// AddTopic notes a topic that was left without retention.
func (r *Record) AddTopic(name string) {
	r.Dismissed = false
	switch {
	case slices.Contains(r.Topics, name):
	case len(r.Topics) < maxTopics:
		r.Topics = append(slices.Clip(r.Topics), name)
	default:
		r.MoreTopics = true
	}
}

// KeepAllConfig returns the topic settings that stop the defaults from deleting records after a topic's
// own settings were lost.
func KeepAllConfig(topic string) map[string]string {
	if IsInternal(topic) {
		return map[string]string{"cleanup.policy": "compact", "compression.type": "producer", "segment.bytes": "104857600"}
	}
	return map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
}

// IsInternal reports whether a topic's settings are the same in every cluster.
func IsInternal(topic string) bool {
	return topic == "__consumer_offsets" || topic == "__transaction_state"
}

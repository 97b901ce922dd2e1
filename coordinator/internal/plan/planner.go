package plan

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/internal/znode"
)

const (
	// firstLeaderRebalanceDelay is how long after a takeover leadership is first rebalanced.
	firstLeaderRebalanceDelay = 5 * time.Second
	// retryInterval is how often an election is retried for partitions that have live replicas but no leader.
	retryInterval = 500 * time.Millisecond
)

// Planner is the controller's view of the cluster, like Kafka's ControllerContext with its state machines.
//
// Every input is one step. It updates the view, calls reconcile for each partition that it may affect,
// and ends with finish, which turns the accumulated changes into writes and messages. In a failover,
// Observe sees that a broker's znode has gone, reconcile picks new leaders from the ISRs, and finish
// emits the state writes, LeaderAndIsr and UpdateMetadata.
type Planner struct {
	config  Config
	brokers map[int32]*Broker
	// shuttingDown maps a broker in controlled shutdown to the epoch of the registration that asked.
	shuttingDown map[int32]int64
	rejoins      map[int32]rejoinHistory
	maintenance  []int32
	// formerIDs holds the topic ids known before a ResetForReload, until the first observation.
	formerIDs    map[string][16]byte
	topics       map[string]*topic
	topicsByID   map[[16]byte]*topic
	unreadable   map[string]bool
	reassignment Reassignment
	rebalanceAt  time.Time
	retryAt      time.Time
	sequence     uint64
	rewind       Rewind
	// inventories are kept, by broker, while a recovery or a topic without an id needs them.
	inventories  map[int32]*inventory
	unidentified map[string]*unidentifiedTopic
	// observedLosses are the records of lost writes that are yet to be deleted, at most one for each broker.
	observedLosses []LostWritesRecord
	// lastISRBytes is the size of the child list of /klamm/witnesses, which holds the last ISR members of each partition.
	lastISRBytes int
	step         step
}

type topic struct {
	name       string
	id         [16]byte
	version    int32
	partitions []*partition
	// bytes is what the assignments take in its znode.
	bytes    int
	deleting bool
	// dropped is ZooKeeper's record of the replicas that are no longer assigned and are pending deletion.
	dropped      znode.Drops
	droppedDirty bool
}

type partition struct {
	znode.Assignment
	topic *topic
	index int32
	state znode.State
	// hasState is set if the state znode exists, and unreadable if it cannot be parsed and is left alone.
	hasState, unreadable bool
	// offlineReplicas replicas are on a live broker that cannot use them.
	offlineReplicas []int32
	// pendingDeletion lists the replicas that are to be deleted and have not confirmed it.
	pendingDeletion []int32
	// droppedIn holds, for each replica that a reassignment removed, the first leader epoch without it.
	droppedIn map[int32]int32
	// droppedBeforeTakeover lists the removed replicas that this Planner knows only from ZooKeeper, which
	// may have been rewound.
	droppedBeforeTakeover []int32
	// logEndPoll holds, by broker, the probes and responses of the current leader epoch. See electMostComplete.
	logEndPoll map[int32]*polledLogEnd
	// electedInEpoch is the leader epoch in which this Planner elected the leader, or 0.
	electedInEpoch int32
	// unreachableReports holds when each follower last reported that it cannot reach the leader. replacedAt
	// is when such reports last replaced one.
	unreachableReports map[int32]time.Time
	replacedAt         time.Time
	// electionForced is set if an operator has requested an unclean election during recovery from a rewind.
	electionForced bool
	pending        pendingUpdates
}

func (part *partition) String() string { return fmt.Sprintf("%s-%d", part.topic.name, part.index) }

// active reports whether the partition has a state and is not being deleted.
func (part *partition) active() bool { return part.hasState && !part.topic.deleting }

// New returns a Planner that knows nothing yet.
func New(config Config, now time.Time) *Planner {
	p := &Planner{
		config: config, brokers: map[int32]*Broker{}, shuttingDown: map[int32]int64{}, rejoins: map[int32]rejoinHistory{},
		topics: map[string]*topic{}, topicsByID: map[[16]byte]*topic{}, unreadable: map[string]bool{},
		inventories: map[int32]*inventory{}, unidentified: map[string]*unidentifiedTopic{},
	}
	if config.RebalanceInterval > 0 {
		p.rebalanceAt = now.Add(min(firstLeaderRebalanceDelay, config.RebalanceInterval))
	}
	return p
}

// ResetForReload returns a Planner for the same term that keeps only what ZooKeeper cannot tell it.
func (p *Planner) ResetForReload(now time.Time) *Planner {
	next := New(p.config, now)
	next.shuttingDown, next.rebalanceAt, next.sequence = p.shuttingDown, p.rebalanceAt, p.sequence
	next.rejoins = p.rejoins
	next.formerIDs = map[string][16]byte{}
	maps.Copy(next.formerIDs, p.formerIDs)
	for name, t := range p.topics {
		next.formerIDs[name] = t.id
	}
	return next
}

// LastID returns the id that a topic was last seen with, also across a ResetForReload.
func (p *Planner) LastID(name string) (id [16]byte, known bool) {
	if t := p.topics[name]; t != nil {
		return t.id, true
	}
	id, known = p.formerIDs[name]
	return id, known
}

// Broker returns a broker's present registration.
func (p *Planner) Broker(id int32) (Broker, bool) {
	if b := p.brokers[id]; b != nil {
		return *b, true
	}
	return Broker{}, false
}

// Topic returns a topic's id and how many of its partitions are known: none, if the topic is not.
func (p *Planner) Topic(name string) (id [16]byte, partitions int) {
	if t := p.topics[name]; t != nil {
		return t.id, len(t.partitions)
	}
	return id, 0
}

// NextTick is when Tick has something to do; zero if never.
func (p *Planner) NextTick() time.Time {
	if p.retryAt.IsZero() || (!p.rebalanceAt.IsZero() && p.rebalanceAt.Before(p.retryAt)) {
		return p.rebalanceAt
	}
	return p.retryAt
}

// Tick does what has fallen due.
func (p *Planner) Tick(now time.Time) Effects {
	if !p.retryAt.IsZero() && !now.Before(p.retryAt) {
		p.retryAt, p.step.reviewInventories = time.Time{}, true
		for part := range p.partitions() {
			if part.active() && part.state.Leader == znode.NoLeader {
				maps.DeleteFunc(part.logEndPoll, func(_ int32, a *polledLogEnd) bool { return a.failed })
				p.updateLeaderAndISR(part, updateOptions{})
			}
		}
	}
	if !p.rebalanceAt.IsZero() && !now.Before(p.rebalanceAt) {
		p.rebalanceAt = now.Add(p.config.RebalanceInterval)
		p.autoLeaderRebalance(now)
	}
	return p.finish(now)
}

// Resend returns messages with the full state for a broker, after earlier messages to it were dropped.
func (p *Planner) Resend(now time.Time, broker int32) []Message {
	p.resendFullState(broker)
	return p.finish(now).Messages
}

// resendFullState queues the full state for a broker, and retries the probes and queries that it has not answered.
func (p *Planner) resendFullState(broker int32) {
	p.step.needFullState = append(p.step.needFullState, broker)
	if p.inventoryOf(broker) == nil {
		delete(p.inventories, broker)
		p.step.reviewInventories = true
	}
	for part := range p.partitions() {
		if a := part.logEndPoll[broker]; a != nil && !a.end.Known {
			a.failed, p.step.scheduleElectionRetry = true, true
		}
	}
}

// partitions yields every partition, sorted by topic and index.
func (p *Planner) partitions() iter.Seq[*partition] {
	return func(yield func(*partition) bool) {
		for _, name := range slices.Sorted(maps.Keys(p.topics)) {
			for _, part := range p.topics[name].partitions {
				if !yield(part) {
					return
				}
			}
		}
	}
}

// toZnode returns what the topic's znode is to hold, with the version that it has now.
func (t *topic) toZnode() Topic {
	described := Topic{Name: t.name, Version: t.version, Topic: znode.Topic{ID: t.id}}
	for _, part := range t.partitions {
		described.Partitions = append(described.Partitions, part.Assignment)
	}
	return described
}

func (t *topic) partition(index int32) *partition {
	if t == nil || index < 0 || int(index) >= len(t.partitions) {
		return nil
	}
	return t.partitions[index]
}

// online reports whether a replica can be reached and has its disk.
func (p *Planner) online(part *partition, id int32) bool {
	return p.brokers[id] != nil && slices.Contains(part.Replicas, id) && !slices.Contains(part.offlineReplicas, id)
}

func (p *Planner) writeDenied(t *topic, index int32) bool {
	return p.config.WriteDenied != nil && p.config.WriteDenied(t.name, index)
}

func (p *Planner) isShuttingDown(id int32) bool {
	_, stopping := p.shuttingDown[id]
	return stopping
}

// eligible returns those of ids that may lead or join the ISR: they are online and not shutting down (KIP-841).
func (p *Planner) eligible(part *partition, ids []int32) []int32 {
	return filter(ids, func(id int32) bool { return p.online(part, id) && !p.isShuttingDown(id) })
}

func (p *Planner) warn(format string, args ...any) {
	p.step.Warnings = append(p.step.Warnings, fmt.Sprintf(format, args...))
}

func filter(ids []int32, keep func(int32) bool) []int32 {
	kept := make([]int32, 0, len(ids))
	for _, id := range ids {
		if keep(id) {
			kept = append(kept, id)
		}
	}
	return kept
}

func difference(ids, unwanted []int32) []int32 {
	return filter(ids, func(id int32) bool { return !slices.Contains(unwanted, id) })
}

func intersection(ids, wanted []int32) []int32 {
	return filter(ids, func(id int32) bool { return slices.Contains(wanted, id) })
}

func union(first, second []int32) []int32 { return slices.Concat(first, difference(second, first)) }

func overlaps(a, b []int32) bool {
	return slices.ContainsFunc(a, func(id int32) bool { return slices.Contains(b, id) })
}

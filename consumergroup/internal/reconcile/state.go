// Package reconcile keeps the committed offsets of one partition of __consumer_offsets equal in two
// stores: that partition, called the journal, and one znode for each offset. The caller reports events
// to a State and asks it what to do next. A State has no I/O, clock or goroutine, so a simulator can
// drive it. It is not safe for concurrent use.
//
// A write is appended to the journal, replicated, and then copied to the znodes. Each copy also stores
// the journal position that it reaches, called the progress. Four things stay true.
//
// A commit succeeds only once the journal holds it and, unless ZooKeeper is unavailable, its znode
// does too.
//
// An appended record always takes effect, so memory agrees with a replay of the journal.
//
// Records past the progress override the znodes. Otherwise the znode is the offset, whoever wrote it,
// and a read that finds it edited journals the new value as a ImportZnodeEdit record.
//
// A commit of the offset that its znode already holds is verified by a read, and writes nothing to
// ZooKeeper.
package reconcile

import (
	"slices"

	"github.com/klamm/klamm/coordinator/consumers"
	"github.com/klamm/klamm/log"
)

// Value is a committed offset with what the journal adds to it.
type Value struct {
	Offset      int64
	LeaderEpoch int32
	Metadata    string
	// CommitTime and ExpireTime are Unix milliseconds. ExpireTime is -1 unless
	// the client chose its own retention.
	CommitTime, ExpireTime int64
}

// Change sets or deletes the offset of one partition.
type Change struct {
	log.TopicPartition
	Value
	Delete bool
}

// State is one journal partition's offsets during one term of leadership.
type State struct {
	// unavailable reports whether ZooKeeper has stopped answering.
	unavailable func() bool
	groups      map[string]*group
	// pendingTxnOffsets holds the replicated offsets of unfinished transactions, by producer id.
	pendingTxnOffsets map[int64][]txnChange
	// version is a logical clock. It advances at each event that can make a read of the znodes stale.
	version uint64
	// replay is nil once the State has been attached to ZooKeeper.
	replay *replay
	// znodeOnly holds the groups known to have offsets in ZooKeeper that the journal lacks.
	znodeOnly map[string]bool

	// queue waits to be appended, and appending to be replicated. backlog is the size of all unfinished writes.
	queue, appending []*Write
	backlog          int
	// unchecked waits for a check of its unchanged offsets, and checking for the one under way.
	unchecked, checking []*Write

	// zooKeeperProgress is what ZooKeeper is known to hold, and reached the last record that has taken effect.
	zooKeeperProgress  consumers.Progress
	lastApplied        consumers.Position
	nextZnodeWrite     pendingCopy
	znodeWriteInFlight *pendingCopy
	// cleanups are deletions that nobody waits for. They join the copies a few at a time.
	cleanups []*entry
}

// New returns a State. Call Replay for each record, and then Attach. Until Attach it serves writes and
// reads as it does while ZooKeeper is unavailable.
func New(unavailable func() bool) *State {
	return &State{
		unavailable: unavailable, groups: map[string]*group{}, pendingTxnOffsets: map[int64][]txnChange{}, znodeOnly: map[string]bool{},
		replay:            &replay{origins: map[*entry]origin{}, gap: consumers.Start, lastUnchanged: unchangedCommit{consumers.Start, consumers.Start}},
		zooKeeperProgress: consumers.Progress{All: consumers.Start, Commits: consumers.Start}, lastApplied: consumers.Start,
	}
}

type group struct {
	id      string
	entries map[log.TopicPartition]*entry
	// recent is the entries of the last write, which the next mostly repeats. It is never changed in place.
	recent []*entry
	// readers counts the reads under way. They need deleted entries to
	// stay, to tell a deletion from a znode never seen before.
	readers int
}

// copyState says how an entry's znode is to catch up with memory.
type copyState int8

const (
	inSync copyState = iota
	// cleanupQueued is a deletion that waits in State.cleanups.
	cleanupQueued
	// copyNext is a change in the next copy, and copyUnderWay one in the current copy.
	copyNext
	copyUnderWay
	// copyRefused is an acknowledged value that ZooKeeper refused. Each read retries it.
	copyRefused
)

type entry struct {
	group *group
	tp    log.TopicPartition

	value        Value
	present      bool
	recordOffset int64 // the journal offset of the record behind value

	// pendingWrites counts the submitted changes that have not taken effect or are yet to be checked. Of
	// those, changing counts the ones that may alter the offset, and deleting the cleanups.
	pendingWrites, pendingOffsetChanges, pendingCleanups int32
	copyState                                            copyState
	// ackedWithoutZnode is true if the value was acknowledged to a client although the znode lacks it.
	ackedWithoutZnode bool
	// aheadOfZnodeVersion and importedVersion are values of State.clock: when memory was last ahead of the znode, and
	// when it last took its value from the znode.
	aheadOfZnodeVersion, importedVersion uint64
}

func (e *entry) key() consumers.Key {
	return consumers.Key{Group: e.group.id, Topic: e.tp.Topic, Partition: e.tp.Partition}
}

func (e *entry) inUse() bool { return e.present || e.pendingWrites > 0 }

func (g *group) inUse() bool {
	for _, e := range g.entries {
		if e.inUse() {
			return true
		}
	}
	return false
}

func (s *State) group(id string) *group {
	g := s.groups[id]
	if g == nil {
		g = &group{id: id, entries: map[log.TopicPartition]*entry{}}
		s.groups[id] = g
	}
	return g
}

func (g *group) entry(tp log.TopicPartition) *entry {
	e := g.entries[tp]
	if e == nil {
		e = &entry{group: g, tp: tp, recordOffset: -1}
		g.entries[tp] = e
	}
	return e
}

func (g *group) entriesFor(changes []Change) []*entry {
	if !slices.EqualFunc(g.recent, changes, func(e *entry, c Change) bool { return e.tp == c.TopicPartition }) {
		g.recent = make([]*entry, len(changes))
		for i := range changes {
			g.recent[i] = g.entry(changes[i].TopicPartition)
		}
	}
	return g.recent
}

// apply makes a replicated change take effect, and reports whether it did: a later record may have already.
func (e *entry) apply(c *Change, recordOffset int64) bool {
	if recordOffset <= e.recordOffset {
		return false
	}
	e.value, e.present, e.recordOffset = c.Value, !c.Delete, recordOffset
	return true
}

// forgetIfUnused keeps deletions until Attach, which may find that their znodes remain.
func (s *State) forgetIfUnused(e *entry) {
	if g := e.group; !e.inUse() && e.copyState == inSync && g.readers == 0 && s.Attached() && g.entries[e.tp] == e {
		g.recent = nil
		delete(g.entries, e.tp)
		if len(g.entries) == 0 {
			delete(s.groups, g.id)
		}
	}
}

// Groups lists the groups that have offsets, or are about to.
func (s *State) Groups() []string {
	ids := make([]string, 0, len(s.groups))
	for id, g := range s.groups {
		if g.inUse() {
			ids = append(ids, id)
		}
	}
	return ids
}

// Has reports whether a group has offsets, or is about to.
func (s *State) Has(id string) bool { return s.groups[id] != nil && s.groups[id].inUse() }

// Knows reports whether the journal has any record of an offset, even a tombstone.
func (s *State) Knows(key consumers.Key) bool {
	g := s.groups[key.Group]
	return g != nil && g.entries[log.TopicPartition{Topic: key.Topic, Partition: key.Partition}] != nil
}

// KnowsAllOffsets is false for a group that may have offsets in ZooKeeper alone.
func (s *State) KnowsAllOffsets(id string) bool { return s.Attached() && !s.znodeOnly[id] }

// Offset returns the last offset that has taken effect, or -1.
func (s *State) Offset(id string, tp log.TopicPartition) int64 {
	if g := s.groups[id]; g != nil {
		if e := g.entries[tp]; e != nil && e.present {
			return e.value.Offset
		}
	}
	return -1
}

// Partitions lists where a group has an offset, or is about to.
func (s *State) Partitions(id string) []log.TopicPartition {
	return s.selectEntries(id, (*entry).inUse)
}

// SelectStable lists a group's offsets that pass test and have no change under way.
func (s *State) SelectStable(id string, test func(log.TopicPartition, Value) bool) []log.TopicPartition {
	return s.selectEntries(id, func(e *entry) bool { return e.present && e.pendingWrites == 0 && test(e.tp, e.value) })
}

func (s *State) selectEntries(id string, test func(*entry) bool) (found []log.TopicPartition) {
	if g := s.groups[id]; g != nil {
		for tp, e := range g.entries {
			if test(e) {
				found = append(found, tp)
			}
		}
	}
	return found
}

// Package reconcile keeps the committed offsets of one partition of __consumer_offsets
// the same in two stores: that journal, and a znode each. A State is told what has
// happened and asked what to do next. It has no I/O, clock or goroutine, so that a
// simulator can drive it, and it is for one goroutine at a time.
//
// A write is appended to the journal, replicated, and then copied to the znodes together
// with the journal position reached, the progress. What must stay true:
//
//   - A commit succeeds only once the journal holds it and, unless ZooKeeper is away, its znode.
//   - What was appended is never given up, so memory always agrees with a replay of the journal.
//   - Records past the progress overrule the znodes. In every other case the znode is the
//     offset, whoever wrote it, and a read that finds it changed journals that as a mirror.
//   - A commit of the offset that a znode holds already is checked by a read, and writes nothing there.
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
	// away reports whether ZooKeeper has stopped answering.
	away   func() bool
	groups map[string]*group
	// open holds the replicated offsets of unfinished transactions, by producer id.
	open map[int64][]heldChange
	// clock counts the moments at which a reading of the znodes may have gone stale.
	clock uint64
	// replay is nil once the State has been attached to ZooKeeper.
	replay *replay
	// outsiders are the groups known to have offsets in ZooKeeper that the journal lacks.
	outsiders map[string]bool

	// queue waits to be appended, and appending to be replicated. backlog is the size of all unfinished writes.
	queue, appending []*Write
	backlog          int
	// unchecked waits for a check of its unchanged offsets, and checking for the one under way.
	unchecked, checking []*Write

	// progress is what ZooKeeper is known to hold, and reached the last record that has taken effect.
	progress consumers.Progress
	reached  consumers.Position
	next     pendingCopy
	copying  *pendingCopy
	// cleanups are deletions that nobody waits for. They join the copies a few at a time.
	cleanups []*entry
}

// New returns a State for Replay and then Attach. It serves writes and reads in between, as while ZooKeeper is away.
func New(away func() bool) *State {
	return &State{
		away: away, groups: map[string]*group{}, open: map[int64][]heldChange{}, outsiders: map[string]bool{},
		replay:   &replay{origins: map[*entry]origin{}, gap: consumers.Start, vouched: vouch{consumers.Start, consumers.Start}},
		progress: consumers.Progress{All: consumers.Start, Commits: consumers.Start}, reached: consumers.Start,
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

// debt is what a znode is owed.
type debt int8

const (
	nothing debt = iota
	// cleanup is a deletion in State.cleanups.
	cleanup
	// copyNext is a change in the next copy, and copyUnderWay one in the present.
	copyNext
	copyUnderWay
	// refused is an acknowledged value that ZooKeeper would not take. Each read offers it again.
	refused
)

type entry struct {
	group *group
	tp    log.TopicPartition

	value   Value
	present bool
	order   int64 // the journal offset of the record behind value

	// pending counts the submitted changes that have not taken effect, or are yet to be checked.
	// changing counts those among them that may alter the offset, and doomed the cleanups.
	pending, changing, doomed int32
	debt                      debt
	// promised says that a client was told of the value although the znode lacks it.
	promised bool
	// ahead and mirrored are on the clock: when memory was last ahead of
	// the znode, and when it last took over a value that the znode had held.
	ahead, mirrored uint64
}

func (e *entry) key() consumers.Key {
	return consumers.Key{Group: e.group.id, Topic: e.tp.Topic, Partition: e.tp.Partition}
}

func (e *entry) inUse() bool { return e.present || e.pending > 0 }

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
		e = &entry{group: g, tp: tp, order: -1}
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
func (e *entry) apply(c *Change, order int64) bool {
	if order <= e.order {
		return false
	}
	e.value, e.present, e.order = c.Value, !c.Delete, order
	return true
}

// forgetIfUnused keeps deletions until Attach, which may find that their znodes remain.
func (s *State) forgetIfUnused(e *entry) {
	if g := e.group; !e.inUse() && e.debt == nothing && g.readers == 0 && s.replay == nil && g.entries[e.tp] == e {
		g.recent = nil
		if delete(g.entries, e.tp); len(g.entries) == 0 {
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

// Knows reports whether the journal has a record of an offset, be it a deletion.
func (s *State) Knows(key consumers.Key) bool {
	g := s.groups[key.Group]
	return g != nil && g.entries[log.TopicPartition{Topic: key.Topic, Partition: key.Partition}] != nil
}

// Partitions lists where a group has an offset, or is about to.
func (s *State) Partitions(id string) []log.TopicPartition {
	return s.selectEntries(id, (*entry).inUse)
}

// Settled lists a group's offsets that pass test and have no change under way.
func (s *State) Settled(id string, test func(log.TopicPartition, Value) bool) []log.TopicPartition {
	return s.selectEntries(id, func(e *entry) bool { return e.present && e.pending == 0 && test(e.tp, e.value) })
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

package reconcile

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/coordinator/consumers"
	"github.com/klamm/klamm/log"
)

var errOnlyInZooKeeper = fmt.Errorf("the group may have offsets that only ZooKeeper knows: %w", kerr.CoordinatorNotAvailable)

// Fetched is the answer for one partition.
type Fetched struct {
	Value
	Found bool
	// Unstable says that a commit or a transaction under way may change it.
	Unstable bool
	// Err is set if the znode does not hold a number.
	Err error
}

// Answers may leave out the partitions with nothing to say.
type Answers = map[log.TopicPartition]Fetched

// FromZnodes is the answers that znodes give with no help from the journal.
func FromZnodes(stored []consumers.Stored, now time.Time) Answers {
	answers := make(Answers, len(stored))
	for _, o := range stored {
		answers[log.TopicPartition{Topic: o.Topic, Partition: o.Partition}] = Fetched{
			Value: Value{Offset: o.Offset, LeaderEpoch: -1, CommitTime: now.UnixMilli(), ExpireTime: -1},
			Found: o.Err == nil, Err: o.Err,
		}
	}
	return answers
}

// Read is a read of one group's znodes that is under way.
type Read struct {
	group *group
	only  map[string][]int32
	began uint64
}

// BeginRead must be called before the znodes are read, and EndRead afterwards. only lists the
// partitions by topic, and nil means all.
func (s *State) BeginRead(id string, only map[string][]int32) Read {
	g := s.group(id)
	g.readers++
	return Read{g, only, s.version}
}

// EndRead releases the entries that were kept for a Read.
func (s *State) EndRead(r Read) {
	r.group.readers--
	if r.group.readers > 0 {
		return
	}
	for _, e := range r.group.entries {
		s.forgetIfUnused(e)
	}
	if len(r.group.entries) == 0 {
		delete(s.groups, r.group.id)
	}
}

// entries returns the entries that the read covers.
func (r Read) entries() (found []*entry) {
	if r.only == nil {
		for _, e := range r.group.entries {
			found = append(found, e)
		}
	}
	for topic, partitions := range r.only {
		for _, partition := range partitions {
			if e := r.group.entries[log.TopicPartition{Topic: topic, Partition: partition}]; e != nil {
				found = append(found, e)
			}
		}
	}
	return found
}

// mayBeStale reports whether the znode may have been read before it received the value in memory.
func (r Read) mayBeStale(e *entry) bool {
	return e.copyState != inSync || e.pendingCleanups > 0 || e.aheadOfZnodeVersion > r.began
}

func (e *entry) agrees(answer Fetched) bool {
	return answer.Found == e.present && (!e.present || answer.Offset == e.value.Offset)
}

func (e *entry) answer() Fetched {
	if e.pendingCleanups > 0 {
		return Fetched{Unstable: e.pendingWrites > e.pendingCleanups}
	}
	return Fetched{Value: e.value, Found: e.present, Unstable: e.pendingWrites > 0}
}

// Differs reports whether the znodes disagree with the journal. Before treating that as an edit, the
// caller must verify that ZooKeeper has not gone back in time.
func (s *State) Differs(r Read, znodes Answers) bool {
	differs := false
	for _, e := range r.entries() {
		differs = differs || !r.mayBeStale(e) && !e.agrees(znodes[e.tp])
	}
	for tp := range znodes {
		differs = differs || r.group.entries[tp] == nil
	}
	return differs
}

// Answer merges memory into the answers read from the znodes, in place. The answers are valid once the
// returned writes have finished.
//
// External edits are journalled, so that a Java broker that takes over sees them too. That happens
// only for a group that has members, or offsets in the journal: reading a ZooKeeper-era group's
// offsets does not import them.
func (s *State) Answer(r Read, answers Answers, joined bool, deadline time.Time) (writes []*Write) {
	g, adopt := r.group, joined || r.group.inUse()
	var edits []Change
	var fromMemory, isZnodeOnly bool
	for tp, answer := range answers {
		switch {
		case g.entries[tp] != nil || answer.Err != nil:
		case adopt:
			edits = append(edits, Change{TopicPartition: tp, Value: answer.Value})
		default:
			isZnodeOnly = true
		}
	}
	for _, e := range r.entries() {
		answer := answers[e.tp]
		if e.copyState == copyRefused {
			s.scheduleCopy(e)
		}
		switch {
		case r.mayBeStale(e):
			answers[e.tp], fromMemory = e.answer(), true
			continue
		case answer.Err != nil:
		case e.agrees(answer):
			answer.Value = e.value
		case e.importedVersion > r.began: // either value may be newer; the next read decides
		case adopt && e.pendingWrites == 0: // otherwise the mirror would override a pending commit
			edits = append(edits, Change{TopicPartition: e.tp, Value: answer.Value, Delete: !answer.Found})
		}
		answer.Unstable = e.pendingWrites > 0
		answers[e.tp] = answer
	}
	if isZnodeOnly {
		s.znodeOnly[g.id] = true
	} else if r.only == nil {
		delete(s.znodeOnly, g.id)
	}
	writes = s.SubmitSplit(ImportZnodeEdit, g.id, edits, deadline)
	if fromMemory {
		// Memory is current only if this broker is still the leader.
		writes = append(writes, s.barrier())
	}
	return writes
}

// AnswerFromJournal answers a read while ZooKeeper is unavailable. It fails rather than report no
// offset where ZooKeeper may have one.
func (s *State) AnswerFromJournal(r Read) (Answers, error) {
	answers, found := Answers{}, 0
	for _, e := range r.entries() {
		answers[e.tp] = e.answer()
		if e.present {
			found++
		}
	}
	asked := 0
	for _, partitions := range r.only {
		asked += len(partitions)
	}
	if complete := r.only != nil && found >= asked; !complete && (s.znodeOnly[r.group.id] || !s.Attached() && !r.group.inUse()) {
		return nil, errOnlyInZooKeeper
	}
	return answers, nil
}

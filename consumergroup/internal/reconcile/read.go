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

// Read is a reading of one group's znodes that is under way.
type Read struct {
	group *group
	only  map[string][]int32
	began uint64
}

// BeginRead comes before the znodes are read: those listed in only by topic, or all if only is nil. Follow it with EndRead.
func (s *State) BeginRead(id string, only map[string][]int32) Read {
	g := s.group(id)
	g.readers++
	return Read{g, only, s.clock}
}

// EndRead lets go of what a Read has kept.
func (s *State) EndRead(r Read) {
	if r.group.readers--; r.group.readers > 0 {
		return
	}
	for _, e := range r.group.entries {
		s.forgetIfUnused(e)
	}
	if len(r.group.entries) == 0 {
		delete(s.groups, r.group.id)
	}
}

// entries lists those that the read asks about.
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

// overtaken reports whether the znode may have been read before it got what memory holds.
func (r Read) overtaken(e *entry) bool { return e.debt != nothing || e.doomed > 0 || e.ahead > r.began }

func (e *entry) agrees(answer Fetched) bool {
	return answer.Found == e.present && (!e.present || answer.Offset == e.value.Offset)
}

func (e *entry) answer() Fetched {
	if e.doomed > 0 {
		return Fetched{Unstable: e.pending > e.doomed}
	}
	return Fetched{Value: e.value, Found: e.present, Unstable: e.pending > 0}
}

// Differs reports whether the znodes disagree with the journal. That is an edit only if ZooKeeper has not gone back in time.
func (s *State) Differs(r Read, znodes Answers) bool {
	differs := false
	for _, e := range r.entries() {
		differs = differs || !r.overtaken(e) && !e.agrees(znodes[e.tp])
	}
	for tp := range znodes {
		differs = differs || r.group.entries[tp] == nil
	}
	return differs
}

// Answer sets what the znodes held against memory, in place. The answers stand once the writes have finished.
//
// What someone else changed is journalled, so that a Kafka broker taking over would see it too. That is done only
// for a group that has offsets in the journal or is joined: looking at a ZooKeeper-era group does not adopt it.
func (s *State) Answer(r Read, answers Answers, joined bool, deadline time.Time) (writes []*Write) {
	g, adopt := r.group, joined || r.group.inUse()
	var edits []Change
	var fromMemory, outsider bool
	for tp, answer := range answers {
		switch {
		case g.entries[tp] != nil || answer.Err != nil:
		case adopt:
			edits = append(edits, Change{TopicPartition: tp, Value: answer.Value})
		default:
			outsider = true
		}
	}
	for _, e := range r.entries() {
		answer := answers[e.tp]
		if e.debt == refused {
			s.owe(e)
		}
		switch {
		case r.overtaken(e):
			answers[e.tp], fromMemory = e.answer(), true
			continue
		case answer.Err != nil:
		case e.agrees(answer):
			answer.Value = e.value
		case e.mirrored > r.began: // either may be the newer; the next reading will tell
		case adopt && e.pending == 0: // or else our record would overrule the one under way
			edits = append(edits, Change{TopicPartition: e.tp, Value: answer.Value, Delete: !answer.Found})
		}
		answer.Unstable = e.pending > 0
		answers[e.tp] = answer
	}
	if outsider {
		s.outsiders[g.id] = true
	} else if r.only == nil {
		delete(s.outsiders, g.id)
	}
	writes = s.SubmitSplit(Mirror, g.id, edits, deadline)
	if fromMemory {
		// Memory may speak only for a leader: a successor could have moved on.
		writes = append(writes, s.barrier())
	}
	return writes
}

// AnswerFromJournal is for while ZooKeeper is away. It refuses to say "no offset" where ZooKeeper may have one.
func (s *State) AnswerFromJournal(r Read) (Answers, error) {
	answers, found := Answers{}, 0
	for _, e := range r.entries() {
		if answers[e.tp] = e.answer(); e.present {
			found++
		}
	}
	asked := 0
	for _, partitions := range r.only {
		asked += len(partitions)
	}
	if complete := r.only != nil && found >= asked; !complete && (s.outsiders[r.group.id] || s.replay != nil && !r.group.inUse()) {
		return nil, errOnlyInZooKeeper
	}
	return answers, nil
}

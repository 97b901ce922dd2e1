package reconcile

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/coordinator/consumers"
	"github.com/klamm/klamm/log"
)

const (
	// maxBacklog bounds the unfinished writes of one journal partition, in bytes.
	maxBacklog = 4 << 20
	// recordOverhead stands for the memory a record takes beyond its strings.
	recordOverhead = 240
	// MaxBatchBytes is where batches of our own making are cut, well below max.message.bytes.
	MaxBatchBytes = 256 << 10
)

var errBacklog = fmt.Errorf("too many commits are waiting: %w", kerr.CoordinatorNotAvailable)

// Kind says what a write is for.
type Kind int8

// The kinds of write.
const (
	// Commit sets or deletes offsets for a client.
	Commit Kind = iota
	// ImportZnodeEdit copies an external edit of the znodes into the journal.
	ImportZnodeEdit
	// Recommit journals a commit's unchanged offsets again, after their check has failed.
	Recommit
	// TopicDeletion deletes the offsets of a deleted topic. No client would retry it, so the backlog limit
	// does not apply.
	TopicDeletion
	Membership
	Transaction
	Marker
)

// waitsForZnodes reports whether such a write finishes once the znodes are current, and not once it is replicated.
func (k Kind) waitsForZnodes() bool { return k < TopicDeletion }

// NeedsOwnBatch reports whether such a write cannot share a record batch with others.
func (k Kind) NeedsOwnBatch() bool { return k > TopicDeletion }

// Producer identifies a transactional producer.
type Producer struct {
	ID    int64
	Epoch int16
}

// Write is a set of records to append to the journal as one batch.
type Write struct {
	Kind  Kind
	Group string
	// It has either Changes, with a record for each, or Records.
	Changes []Change
	Records []log.Record
	// Outsider names the client of a Commit that is no member of the group. The State does not use it.
	Outsider string
	// Producer is that of a Transaction or a Marker.
	Producer       Producer
	IsCommitMarker bool
	// Deadline, if not zero, is the time after which it is dropped rather than appended.
	Deadline time.Time

	entries []*entry
	// unchanged, if not nil, is set for each change that equalled its znode's value at the position unchangedSince.
	unchanged      []bool
	unchangedSince consumers.Position
	bytes          int
	appended       bool
	position       consumers.Position // of the last record
	// waitingFor counts the check, copy and Recommit that it still waits for. A Recommit counts as
	// one wait of its parent.
	waitingFor int
	parent     *Write

	done     chan struct{}
	finished bool
	err      error
	refused  map[log.TopicPartition]error
}

// Done is closed once the write has an outcome. Any goroutine may then ask for that.
func (w *Write) Done() <-chan struct{} { return w.done }

// Err is the outcome. After an error the write may still take effect.
func (w *Write) Err() error { return w.err }

// Refused says why ZooKeeper would not take some changes of a write that has no Err.
func (w *Write) Refused() map[log.TopicPartition]error { return w.refused }

// Bytes is an upper bound on the size of its records.
func (w *Write) Bytes() int { return w.bytes }

// Unchanged reports whether a change repeats what its znode held when the progress was since.
func (w *Write) Unchanged(i int) (since consumers.Position, unchanged bool) {
	return w.unchangedSince, w.unchanged != nil && w.unchanged[i]
}

func (c *Change) bytes(group string) int {
	return len(group) + len(c.Topic) + len(c.Metadata) + recordOverhead
}

// Submit queues a write, or fails it at once if the backlog is full.
func (s *State) Submit(w *Write) {
	// Membership writes have twice the limit, so that a flood of commits cannot block rebalances.
	if w.Kind != TopicDeletion && s.backlog > maxBacklog && (w.Kind != Membership || s.backlog > 2*maxBacklog) {
		w.done = make(chan struct{})
		s.finish(w, errBacklog)
		return
	}
	s.enqueue(w)
}

// SubmitSplit is Submit for changes that may span several batches. If the first batch is accepted so
// are the rest, since their size is bounded by the group's offsets.
func (s *State) SubmitSplit(kind Kind, group string, changes []Change, deadline time.Time) (writes []*Write) {
	for len(changes) > 0 {
		n := 0
		for bytes := 0; n < len(changes) && bytes < MaxBatchBytes; n++ {
			bytes += changes[n].bytes(group)
		}
		w := &Write{Kind: kind, Group: group, Changes: changes[:n], Deadline: deadline}
		if len(writes) > 0 && !writes[0].finished {
			s.enqueue(w)
		} else {
			s.Submit(w)
		}
		writes, changes = append(writes, w), changes[n:]
	}
	return writes
}

// Clean deletes every group's offsets for these partitions. Reads find them gone at once.
func (s *State) Clean(deleted map[log.TopicPartition]bool) {
	for id := range s.groups {
		toDelete := s.selectEntries(id, func(e *entry) bool { return deleted[e.tp] && e.inUse() })
		s.SubmitSplit(TopicDeletion, id, Deletions(toDelete), time.Time{})
	}
}

// Deletions returns a change that deletes each of the offsets.
func Deletions(partitions []log.TopicPartition) []Change {
	changes := make([]Change, len(partitions))
	for i, tp := range partitions {
		changes[i] = Change{TopicPartition: tp, Delete: true}
	}
	return changes
}

func (s *State) enqueue(w *Write) {
	s.initAndCountBacklog(w)
	if len(w.Changes) > 0 {
		w.entries = s.group(w.Group).entriesFor(w.Changes)
	}
	mayCheck := w.Kind == Commit && s.Attached()
	for i, e := range w.entries {
		c := &w.Changes[i]
		e.pendingWrites++
		if mayCheck && e.matchesZnode(c) && !s.unavailable() {
			if w.unchanged == nil {
				w.unchanged, w.unchangedSince = make([]bool, len(w.entries)), s.zooKeeperProgress.Commits
			}
			w.unchanged[i] = true
			continue
		}
		e.pendingOffsetChanges++
		if w.Kind == TopicDeletion {
			e.pendingCleanups++
		}
	}
	s.queue = append(s.queue, w)
}

// initAndCountBacklog counts a write in the backlog. Cleanups are not counted, or they would cause commits to be
// rejected.
func (s *State) initAndCountBacklog(w *Write) {
	w.done, w.bytes = make(chan struct{}), recordOverhead
	for i := range w.Changes {
		w.bytes += w.Changes[i].bytes(w.Group)
	}
	for _, r := range w.Records {
		w.bytes += len(r.Key) + len(r.Value) + len(r.Label)
	}
	if w.Kind != TopicDeletion {
		s.backlog += w.bytes
	}
}

// decrementPending removes one change of a write from its entry's counters.
func (w *Write) decrementPending(i int) {
	e := w.entries[i]
	e.pendingWrites--
	if _, unchanged := w.Unchanged(i); !unchanged {
		e.pendingOffsetChanges--
		if w.Kind == TopicDeletion {
			e.pendingCleanups--
		}
	}
}

// finishWait ends one of a write's waits, and finishes the write after the last.
func (s *State) finishWait(w *Write) {
	w.waitingFor--
	if w.waitingFor == 0 {
		s.finish(w, nil)
	}
}

// finish sets a write's outcome. Only the first call has an effect.
func (s *State) finish(w *Write, err error) {
	if w.finished {
		return
	}
	w.finished, w.err = true, err
	if w.Kind != TopicDeletion {
		s.backlog -= w.bytes
	}
	close(w.done)
	if w.parent == nil {
		return
	}
	for tp, why := range w.refused {
		w.parent.refuse(tp, why)
	}
	if err != nil {
		s.finish(w.parent, err)
	} else {
		s.finishWait(w.parent)
	}
}

func (w *Write) refuse(tp log.TopicPartition, why error) {
	if w.finished {
		return
	}
	if w.refused == nil {
		w.refused = map[log.TopicPartition]error{}
	}
	w.refused[tp] = why
}

func (s *State) finishAll(writes []*Write, err error) {
	for _, w := range writes {
		s.finish(w, err)
	}
}

// Close fails every unfinished write.
func (s *State) Close(err error) {
	for _, writes := range [][]*Write{s.queue, s.appending, s.unchecked, s.checking, s.nextZnodeWrite.writes} {
		s.finishAll(writes, err)
	}
	if s.znodeWriteInFlight != nil {
		s.finishAll(s.znodeWriteInFlight.writes, err)
	}
	s.queue = nil
}

// matchesZnode reports whether a change sets the offset that the znode is known to hold, with no other change on its way.
func (e *entry) matchesZnode(c *Change) bool {
	return e.present && !c.Delete && c.Offset == e.value.Offset && e.copyState == inSync && e.pendingOffsetChanges == 0
}

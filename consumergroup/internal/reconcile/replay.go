package reconcile

import (
	"github.com/klamm/klamm/coordinator/consumers"
	"github.com/klamm/klamm/log"
)

// Record is one record of the journal, decoded.
type Record struct {
	Position consumers.Position
	// Kind is Commit, ImportZnodeEdit, Transaction, Marker, or Membership for any other.
	Kind   Kind
	Group  string
	Change Change
	// Unchanged marks a Commit whose offset the znode held when the progress was Since.
	Unchanged bool
	Since     consumers.Position
	// ProducerID is that of a Transaction or a Marker.
	ProducerID int64
	Commits    bool
}

// replay holds what the journal implies about the znodes, until Attach compares that with the
// progress.
type replay struct {
	origins map[*entry]origin
	// gap is the last position that compaction has removed, perhaps with a deletion.
	gap           consumers.Position
	lastUnchanged unchangedCommit
}

// origin is where an entry's value comes from.
type origin struct {
	// last is the entry's last record. The znode is known to have received the value if the progress
	// has reached needs.
	last, needs consumers.Position
	// deleted marks a deletion of a coordinator's own, which only Progress.All covers.
	deleted bool
}

// unchangedCommit is the position of a commit that was marked unchanged, and the progress at that
// time. It proves that a klamm coordinator had processed every earlier record, provided ZooKeeper
// still has that progress.
type unchangedCommit struct{ at, since consumers.Position }

func later(a, b consumers.Position) consumers.Position {
	if a.Before(b) {
		return b
	}
	return a
}

// Replay applies one record of the journal. Call it for every record, in order, before any other
// method.
func (s *State) Replay(r Record) {
	if r.Position.Offset > s.lastApplied.Offset+1 {
		s.replay.gap = consumers.Position{LeaderEpoch: r.Position.LeaderEpoch, Offset: r.Position.Offset - 1}
	}
	s.lastApplied = r.Position
	switch r.Kind {
	case Marker:
		s.endTransaction(r.ProducerID, r.Commits, func(e *entry) { s.replay.origins[e] = origin{last: r.Position, needs: r.Position} })
	case Transaction:
		e := s.group(r.Group).entry(r.Change.TopicPartition)
		e.pendingWrites++
		e.pendingOffsetChanges++
		s.pendingTxnOffsets[r.ProducerID] = append(s.pendingTxnOffsets[r.ProducerID], txnChange{e, r.Change, r.Position.Offset})
	case Commit, ImportZnodeEdit:
		e := s.group(r.Group).entry(r.Change.TopicPartition)
		e.apply(&r.Change, r.Position.Offset)
		s.replay.note(e, r)
	}
}

func (p *replay) note(e *entry, r Record) {
	before, known := p.origins[e]
	if !known {
		before.needs = consumers.Start
	}
	switch {
	case r.Unchanged:
		p.origins[e], p.lastUnchanged = origin{last: r.Position, needs: later(before.needs, r.Since)}, unchangedCommit{r.Position, r.Since}
	case r.Kind == ImportZnodeEdit:
		// The znode held this value, and may have been edited again since. But
		// after compaction the mirror may stand for a commit that the znode never got.
		needs := p.gap
		if needs.Before(p.lastUnchanged.at) {
			needs = p.lastUnchanged.since
		}
		p.origins[e] = origin{last: r.Position, needs: later(before.needs, needs)}
	default:
		p.origins[e] = origin{last: r.Position, needs: r.Position, deleted: r.Change.Delete}
	}
}

// Attached reports whether Attach has been called.
func (s *State) Attached() bool { return s.replay == nil }

// MayHideDeletions reports whether compaction has removed records past the progress that no klamm
// coordinator has seen. A Kafka coordinator may have deleted offsets so long ago that the tombstones are gone too.
func (s *State) MayHideDeletions(progress consumers.Progress) bool {
	p := s.replay
	seen := p.gap.Before(p.lastUnchanged.at) && !progress.All.Before(p.lastUnchanged.since)
	return progress.All.Offset >= 0 && progress.All.Before(p.gap) && progress.All.Offset < p.gap.Offset && !seen
}

// Disown comes before Attach, and keeps it from copying these groups' records to znodes that are now another State's.
func (s *State) Disown(moved func(group string) bool) {
	for id, g := range s.groups {
		if !moved(id) {
			continue
		}
		for _, e := range g.entries {
			delete(s.replay.origins, e)
		}
	}
}

// Attach supplies ZooKeeper's checkpoint, and schedules a copy for each znode that is behind the
// journal. orphans are znodes to delete. znodeOnly lists the groups that have offsets only in
// ZooKeeper.
func (s *State) Attach(checkpoint consumers.Checkpoint, orphans []consumers.Key, znodeOnly []string) {
	p := s.replay
	s.version++
	for _, key := range orphans {
		if !s.Knows(key) {
			s.scheduleCopy(s.group(key.Group).entry(log.TopicPartition{Topic: key.Topic, Partition: key.Partition}))
		}
	}
	for _, id := range znodeOnly {
		s.znodeOnly[id] = true
	}
	s.replay, s.zooKeeperProgress = nil, checkpoint.Progress
	for _, g := range s.groups {
		adopted := checkpoint.Adopted(g.id)
		for _, e := range g.entries {
			switch o, replayed := p.origins[e]; {
			case !replayed || e.copyState != inSync:
			case o.deleted && checkpoint.ZnodesTrusted && o.lags(checkpoint):
				s.scheduleCleanup(e)
			case o.lags(checkpoint), e.present && !adopted: // ZooKeeper had no room for such a group, or refused it
				s.scheduleCopy(e)
				e.ackedWithoutZnode = true
			}
			s.forgetIfUnused(e)
		}
	}
	// After a rewind or restore the progress is rewritten even if it is current, so that the next
	// leader can trust it.
	s.nextZnodeWrite.wanted = s.nextZnodeWrite.wanted || s.lastApplied != checkpoint.Progress.All || checkpoint.Progress.All.Offset >= 0 && !checkpoint.ZnodesTrusted
	s.lastApplied = later(s.lastApplied, checkpoint.Progress.Commits)
}

func (o origin) lags(checkpoint consumers.Checkpoint) bool {
	progress := checkpoint.Progress.Commits
	if o.deleted {
		progress = checkpoint.Progress.All
	}
	if checkpoint.ZnodesTrusted {
		return progress.Before(o.needs)
	}
	// After a rewind the progress may carry an epoch from the lost history, so the offsets are
	// compared too.
	return progress.Before(o.last) || progress.Offset < o.last.Offset
}

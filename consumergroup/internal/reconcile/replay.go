package reconcile

import (
	"github.com/klamm/klamm/coordinator/consumers"
	"github.com/klamm/klamm/log"
)

// Record is one record of the journal, decoded.
type Record struct {
	Position consumers.Position
	// Kind is Commit, Mirror, Transaction, Marker, or Membership for any other.
	Kind   Kind
	Group  string
	Change Change
	// Unchanged marks a Commit whose offset the znode held when the progress was Since.
	Unchanged bool
	Since     consumers.Position
	// ProducerID is that of a Transaction or a Marker, which Commits it or not.
	ProducerID int64
	Commits    bool
}

// replay is what the journal says about the znodes, until Attach can hold that against the progress.
type replay struct {
	origins map[*entry]origin
	// gap is the last position that compaction has removed, perhaps with a deletion.
	gap     consumers.Position
	vouched vouch
}

// origin is where an entry's value comes from.
type origin struct {
	// last is its last record. needs is the progress from which the znode is known to have held the value.
	last, needs consumers.Position
	// deleted marks a deletion of a coordinator's own, which only Progress.All covers.
	deleted bool
}

// vouch is an unchanged commit: it shows that a klamm coordinator had dealt with all before it, given that progress.
type vouch struct{ at, since consumers.Position }

func later(a, b consumers.Position) consumers.Position {
	if a.Before(b) {
		return b
	}
	return a
}

// Replay takes the journal's records, in order and before anything else.
func (s *State) Replay(r Record) {
	if r.Position.Offset > s.reached.Offset+1 {
		s.replay.gap = consumers.Position{LeaderEpoch: r.Position.LeaderEpoch, Offset: r.Position.Offset - 1}
	}
	s.reached = r.Position
	switch r.Kind {
	case Marker:
		s.endTransaction(r.ProducerID, r.Commits, func(e *entry) { s.replay.origins[e] = origin{last: r.Position, needs: r.Position} })
	case Transaction:
		e := s.group(r.Group).entry(r.Change.TopicPartition)
		e.pending++
		e.changing++
		s.open[r.ProducerID] = append(s.open[r.ProducerID], heldChange{e, r.Change, r.Position.Offset})
	case Commit, Mirror:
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
		p.origins[e], p.vouched = origin{last: r.Position, needs: later(before.needs, r.Since)}, vouch{r.Position, r.Since}
	case r.Kind == Mirror:
		// The znode held this value, and may have been edited again since. But
		// after compaction the mirror may stand for a commit that the znode never got.
		needs := p.gap
		if needs.Before(p.vouched.at) {
			needs = p.vouched.since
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
	seen := p.gap.Before(p.vouched.at) && !progress.All.Before(p.vouched.since)
	return progress.All.Offset >= 0 && progress.All.Before(p.gap) && progress.All.Offset < p.gap.Offset && !seen
}

// Attach says where the znodes stand, and has those that lag behind the journal brought up to date.
// orphans are to be deleted. outsiders are the groups that have offsets in ZooKeeper alone.
func (s *State) Attach(standing consumers.Standing, orphans []consumers.Key, outsiders []string) {
	p := s.replay
	s.clock++
	for _, key := range orphans {
		if !s.Knows(key) {
			s.owe(s.group(key.Group).entry(log.TopicPartition{Topic: key.Topic, Partition: key.Partition}))
		}
	}
	for _, id := range outsiders {
		s.outsiders[id] = true
	}
	s.replay, s.progress = nil, standing.Progress
	for _, g := range s.groups {
		adopted := standing.Adopted(g.id)
		for _, e := range g.entries {
			switch o, replayed := p.origins[e]; {
			case !replayed || e.debt != nothing:
			case o.deleted && standing.Continues && o.lags(standing):
				s.oweCleanup(e)
			case o.lags(standing), e.present && !adopted: // ZooKeeper had no room for such a group, or refused it
				s.owe(e)
				e.promised = true
			}
			s.forgetIfUnused(e)
		}
	}
	// A progress that does not continue is written even if it is current, so that the next term's does.
	s.next.wanted = s.next.wanted || s.reached != standing.Progress.All || standing.Progress.All.Offset >= 0 && !standing.Continues
	s.reached = later(s.reached, standing.Progress.Commits)
}

func (o origin) lags(standing consumers.Standing) bool {
	progress := standing.Progress.Commits
	if o.deleted {
		progress = standing.Progress.All
	}
	if standing.Continues {
		return progress.Before(o.needs)
	}
	// After a rewind the progress may bear an epoch of another history, so the offset counts too.
	return progress.Before(o.last) || progress.Offset < o.last.Offset
}

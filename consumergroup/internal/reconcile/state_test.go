package reconcile

import (
	"testing"
	"time"

	"github.com/klamm/klamm/coordinator/consumers"
)

func at(offset int64) consumers.Position { return consumers.Position{Offset: offset} }

func attached(progress int64, records ...Record) *State {
	s := New(func() bool { return false })
	for _, r := range records {
		s.Replay(r)
	}
	s.Attach(consumers.Checkpoint{
		Progress: consumers.Progress{All: at(progress), Commits: at(progress)}, ZnodesTrusted: true, Adopted: func(string) bool { return true },
	}, nil, nil)
	return s
}

func znodeHolds(offset int64) Answers {
	return FromZnodes([]consumers.Stored{{Topic: "t", Offset: offset}}, time.Time{})
}

// An operator has set the znode to 10, and the journal takes that over while a second
// fetch is reading. That reading may be from before the edit, or after a further one.
func TestAReadingThatOverlapsAMirrorIsAnsweredButNotJournalled(t *testing.T) {
	for _, offset := range []int64{5, 15} {
		s := attached(0, Record{Position: at(0), Group: simGroup, Change: change(0, 5)})
		slow := s.BeginRead(simGroup, nil)
		s.Answer(s.BeginRead(simGroup, nil), znodeHolds(10), true, time.Time{})
		s.OnAppended(s.NextAppend(time.Time{})[0], at(1))
		s.OnReplicated()

		answers := znodeHolds(offset)
		if writes := s.Answer(slow, answers, true, time.Time{}); answers[partitionOf(0)].Offset != offset || len(writes) != 0 {
			t.Errorf("a reading of %d is answered with %v and %d writes", offset, answers, len(writes))
		}
		if writes := s.Answer(s.BeginRead(simGroup, nil), znodeHolds(offset), true, time.Time{}); len(writes) != 1 || writes[0].Changes[0].Offset != offset {
			t.Errorf("a later reading of %d journals %+v", offset, writes)
		}
	}
}

// Compaction has left only the last of an idle consumer's commits.
func TestAnUnchangedCommitIsCopiedOnlyIfTheZnodeMayNeverHaveHeldIt(t *testing.T) {
	idle := Record{Position: at(900), Group: simGroup, Change: change(0, 42), Unchanged: true, Since: at(7)}
	for progress, want := range map[int64]int{6: 1, 7: 0} {
		unattached := New(nil)
		unattached.Replay(idle)
		hides := unattached.MayHideDeletions(consumers.Progress{All: at(progress)})
		if c, _ := attached(progress, idle).NextCopy(0); len(c.Changes) != want || hides != (want > 0) {
			t.Errorf("at progress %d it copies %v, and suspects deletions: %v", progress, c.Changes, hides)
		}
	}
}

package reconcile

import (
	"slices"

	"github.com/klamm/klamm/coordinator/consumers"
)

// An idle consumer keeps committing the same offsets. Writing them would fill ZooKeeper's transaction
// log, so their znodes are only read, which is called a check. Their records are marked as unchanged,
// because the progress does not advance past them, and a replay must not mistake them for unfinished
// copies. If an operator has edited such a znode, or it cannot be read, the offset is journalled again
// as a Recommit, which is copied like any commit.

// NeedsCheck reports whether NextCheck has something.
func (s *State) NeedsCheck() bool { return len(s.unchecked) > 0 }

// NextCheck returns the offsets that the znodes should hold. Follow it with OnChecked or OnNotChecked.
func (s *State) NextCheck() (expected []consumers.Change) {
	s.checking, s.unchecked = s.unchecked, nil
	seen := map[*entry]bool{}
	for _, w := range s.checking {
		for i, e := range w.entries {
			if w.unchanged[i] && !seen[e] {
				seen[e], expected = true, append(expected, consumers.Change{Key: e.key(), Offset: e.value.Offset})
			}
		}
	}
	return expected
}

// OnChecked says which of the expected offsets the znodes held.
func (s *State) OnChecked(expected []consumers.Change, holds []bool) {
	var wrong map[consumers.Key]bool
	for i, c := range expected {
		if !holds[i] {
			if wrong == nil {
				wrong = map[consumers.Key]bool{}
			}
			wrong[c.Key] = true
		}
	}
	for _, w := range s.checking {
		s.finishVerification(w, func(e *entry) bool { return !wrong[e.key()] })
	}
	s.checking = nil
	s.AckWaitersIfUnavailable()
}

// OnNotChecked reports that the check failed, and queues it again.
func (s *State) OnNotChecked() { s.checking, s.unchecked = nil, slices.Concat(s.checking, s.unchecked) }

func (s *State) finishVerification(w *Write, holds func(*entry) bool) {
	repeat := &Write{Kind: Recommit, Group: w.Group, parent: w}
	for i, e := range w.entries {
		if !w.unchanged[i] {
			continue
		}
		switch {
		case !e.present || e.value.Offset != w.Changes[i].Offset: // a later record has its own copy
			if e.copyState == cleanupQueued {
				s.scheduleCopy(e)
			}
			if e.copyState != inSync {
				s.awaitCopy(w)
			}
		case !holds(e):
			e.pendingWrites++
			e.pendingOffsetChanges++
			repeat.entries = append(repeat.entries, e)
		}
		w.decrementPending(i)
		s.forgetIfUnused(e)
	}
	if len(repeat.entries) == 0 {
		s.finishWait(w)
		return
	}
	s.initAndCountBacklog(repeat)
	s.queue = slices.Insert(s.queue, 0, repeat)
}

// fillRecommit sets a Recommit's changes, and reports whether there are any. It runs when every earlier
// record has taken effect and no later one has been appended, so the Recommit overwrites no newer
// commit.
func (s *State) fillRecommit(w *Write) bool {
	inTransaction := map[*entry]bool{}
	for _, held := range s.pendingTxnOffsets {
		for _, h := range held {
			inTransaction[h.entry] = true
		}
	}
	w.entries = slices.DeleteFunc(w.entries, func(e *entry) bool {
		if e.present && !inTransaction[e] {
			w.Changes = append(w.Changes, Change{TopicPartition: e.tp, Value: e.value})
			return false
		}
		e.pendingWrites--
		e.pendingOffsetChanges--
		s.scheduleCopy(e) // a new record would override the transaction's
		return true
	})
	return len(w.Changes) > 0
}

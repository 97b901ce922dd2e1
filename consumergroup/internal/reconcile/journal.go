package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/consumers"
)

// ErrTimeout fails a write whose deadline has passed.
var ErrTimeout = fmt.Errorf("offsets.commit.timeout.ms passed: %w", context.DeadlineExceeded)

// heldChange is an offset of an open transaction. It keeps its entry pending.
type heldChange struct {
	entry  *entry
	change Change
	order  int64
}

// Queued is how many writes wait for NextAppend.
func (s *State) Queued() int { return len(s.queue) }

// NextAppend returns the writes to append now, in order. Report each as Appended or
// Dropped, and then call Replicated, before asking again.
func (s *State) NextAppend(now time.Time) []*Write {
	queue := s.queue
	s.queue = nil
	defer s.Outage()
	return slices.DeleteFunc(queue, func(w *Write) bool {
		switch {
		case w.Kind == Repeat && !s.fillRepeat(w):
			s.awaitCopy(w)
		case !w.Deadline.IsZero() && now.After(w.Deadline):
			s.Dropped(w, ErrTimeout)
		default:
			s.appending = append(s.appending, w)
			return false
		}
		return true
	})
}

// Appended says where a write's last record lies.
func (s *State) Appended(w *Write, last consumers.Position) { w.position, w.appended = last, true }

// Dropped undoes the submission of a write that never reached the journal.
func (s *State) Dropped(w *Write, err error) {
	for i, e := range w.entries {
		w.release(i)
		s.forgetIfUnused(e)
	}
	s.finish(w, err)
}

// NotReplicated fails the appended writes. They are in the log all the same, so Replicated must still follow.
func (s *State) NotReplicated(err error) { s.finishAll(s.appending, err) }

// Replicated makes the appended writes take effect.
func (s *State) Replicated() {
	s.clock++
	for _, w := range s.appending {
		if w.appended {
			s.takeEffect(w)
		}
	}
	s.appending = nil
	s.Outage()
}

func (s *State) takeEffect(w *Write) {
	s.reached = w.position
	first, changed := w.position.Offset-int64(len(w.Changes))+1, len(w.Changes) == 0
	for i, e := range w.entries {
		c, order := &w.Changes[i], first+int64(i)
		if w.Kind == Transaction {
			s.open[w.Producer.ID] = append(s.open[w.Producer.ID], heldChange{e, *c, order})
			continue
		}
		e.apply(c, order)
		if _, unchanged := w.Unchanged(i); unchanged {
			continue // it stays pending, or a read could take the very edit that it must overwrite
		}
		w.release(i)
		switch changed = true; w.Kind {
		case Mirror:
			if e.mirrored = s.clock; c.Delete {
				s.next.emptied = append(s.next.emptied, e.key())
			}
			s.forgetIfUnused(e)
		case Cleanup:
			s.oweCleanup(e)
		default:
			s.owe(e)
		}
	}
	if w.Kind == Marker {
		s.endTransaction(w.Producer.ID, w.Commits, func(e *entry) {
			s.owe(e)
			e.promised = true
		})
	}
	if w.Kind >= Cleanup {
		s.next.wanted = s.next.wanted || changed && w.Kind != Cleanup
		s.finish(w, nil)
		return
	}
	if w.unchanged != nil {
		w.steps++
		s.unchecked = append(s.unchecked, w)
	}
	if changed {
		s.awaitCopy(w)
	}
}

// endTransaction applies each offset in the place of its record, not of the
// marker: a plain commit made in between stays.
func (s *State) endTransaction(producerID int64, commit bool, applied func(*entry)) {
	for _, held := range s.open[producerID] {
		e := held.entry
		e.pending--
		e.changing--
		if commit && e.apply(&held.change, held.order) {
			applied(e)
		}
		s.forgetIfUnused(e)
	}
	delete(s.open, producerID)
}

// Outage is called when ZooKeeper may have stopped answering. If so, the writes that wait for it rest on the journal alone.
func (s *State) Outage() {
	if !s.away() {
		return
	}
	for _, w := range slices.Concat(s.checking, s.unchecked) {
		s.checked(w, func(*entry) bool { return false })
	}
	s.checking, s.unchecked = nil, nil
	for _, pending := range []*pendingCopy{s.copying, &s.next} {
		if pending == nil {
			continue
		}
		for _, w := range pending.writes {
			for _, e := range w.entries {
				e.promised = e.promised || e.debt != nothing
			}
			s.step(w)
		}
		pending.writes = nil
	}
}

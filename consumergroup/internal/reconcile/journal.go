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

// txnChange is an offset in an open transaction. It counts in its entry's pending.
type txnChange struct {
	entry        *entry
	change       Change
	recordOffset int64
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
		c, recordOffset := &w.Changes[i], first+int64(i)
		if w.Kind == Transaction {
			s.open[w.Producer.ID] = append(s.open[w.Producer.ID], txnChange{e, *c, recordOffset})
			continue
		}
		e.apply(c, recordOffset)
		if _, unchanged := w.Unchanged(i); unchanged {
			continue // it stays pending, or a read could mirror an edit that this commit must overwrite
		}
		w.release(i)
		changed = true
		switch w.Kind {
		case Mirror:
			e.mirroredAt = s.clock
			if c.Delete {
				s.next.emptied = append(s.next.emptied, e.key())
			}
			s.forgetIfUnused(e)
		case Cleanup:
			s.scheduleCleanup(e)
		default:
			s.scheduleCopy(e)
		}
	}
	if w.Kind == Marker {
		s.endTransaction(w.Producer.ID, w.Commits, func(e *entry) {
			s.scheduleCopy(e)
			e.acked = true
		})
	}
	if w.Kind >= Cleanup {
		s.next.wanted = s.next.wanted || changed && w.Kind != Cleanup
		s.finish(w, nil)
		return
	}
	if w.unchanged != nil {
		w.waitingFor++
		s.unchecked = append(s.unchecked, w)
	}
	if changed {
		s.awaitCopy(w)
	}
}

// endTransaction applies a committed transaction's offsets. Each is ordered by its own record and not
// by the marker, so a plain commit made in between wins.
func (s *State) endTransaction(producerID int64, commit bool, applied func(*entry)) {
	for _, held := range s.open[producerID] {
		e := held.entry
		e.pending--
		e.changing--
		if commit && e.apply(&held.change, held.recordOffset) {
			applied(e)
		}
		s.forgetIfUnused(e)
	}
	delete(s.open, producerID)
}

// Outage checks whether ZooKeeper is unavailable. If so, it stops making writes wait for their znodes,
// so they succeed on the journal alone.
func (s *State) Outage() {
	if !s.unavailable() {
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
				e.acked = e.acked || e.copyState != inSync
			}
			s.finishWait(w)
		}
		pending.writes = nil
	}
}

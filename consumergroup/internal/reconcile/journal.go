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

// NextAppend returns the writes to append now, in order. Report each as OnAppended or
// OnDropped, and then call OnReplicated, before asking again.
func (s *State) NextAppend(now time.Time) []*Write {
	queue := s.queue
	s.queue = nil
	due := queue[:0]
	for _, w := range queue {
		hasChanges := true
		if w.Kind == Recommit {
			hasChanges = s.fillRecommit(w)
		}
		switch {
		case !hasChanges:
			s.awaitCopy(w)
		case !w.Deadline.IsZero() && now.After(w.Deadline):
			s.OnDropped(w, ErrTimeout)
		default:
			s.appending, due = append(s.appending, w), append(due, w)
		}
	}
	s.AckWaitersIfUnavailable()
	return due
}

// OnAppended says where a write's last record lies.
func (s *State) OnAppended(w *Write, last consumers.Position) { w.position, w.appended = last, true }

// OnDropped undoes the submission of a write that never reached the journal.
func (s *State) OnDropped(w *Write, err error) {
	for i, e := range w.entries {
		w.decrementPending(i)
		s.forgetIfUnused(e)
	}
	s.finish(w, err)
}

// OnNotReplicated fails the appended writes. They are in the log all the same, so OnReplicated must still follow.
func (s *State) OnNotReplicated(err error) { s.finishAll(s.appending, err) }

// OnReplicated makes the appended writes take effect.
func (s *State) OnReplicated() {
	s.version++
	for _, w := range s.appending {
		if w.appended {
			s.takeEffect(w)
		}
	}
	s.appending = nil
	s.AckWaitersIfUnavailable()
}

func (s *State) takeEffect(w *Write) {
	s.lastApplied = w.position
	// A record without offsets still advances the progress.
	first, needsZnodeWrite := w.position.Offset-int64(len(w.Changes))+1, len(w.Changes) == 0
	for i, e := range w.entries {
		c, recordOffset := &w.Changes[i], first+int64(i)
		if w.Kind == Transaction {
			s.pendingTxnOffsets[w.Producer.ID] = append(s.pendingTxnOffsets[w.Producer.ID], txnChange{e, *c, recordOffset})
			continue
		}
		e.apply(c, recordOffset)
		if _, unchanged := w.Unchanged(i); unchanged {
			continue // it stays pending, or a read could mirror an edit that this commit must overwrite
		}
		w.decrementPending(i)
		needsZnodeWrite = true
		switch w.Kind {
		case ImportZnodeEdit:
			e.importedVersion = s.version
			if c.Delete {
				s.nextZnodeWrite.externallyDeleted = append(s.nextZnodeWrite.externallyDeleted, e.key())
			}
			s.forgetIfUnused(e)
		case TopicDeletion:
			s.scheduleCleanup(e)
		default:
			s.scheduleCopy(e)
		}
	}
	if w.Kind == Marker {
		s.endTransaction(w.Producer.ID, w.IsCommitMarker, func(e *entry) {
			s.scheduleCopy(e)
			e.ackedWithoutZnode = true
		})
	}
	if !w.Kind.waitsForZnodes() {
		s.nextZnodeWrite.wanted = s.nextZnodeWrite.wanted || needsZnodeWrite && w.Kind != TopicDeletion
		s.finish(w, nil)
		return
	}
	if w.unchanged != nil {
		w.waitingFor++
		s.unchecked = append(s.unchecked, w)
	}
	if needsZnodeWrite {
		s.awaitCopy(w)
	}
}

// endTransaction applies a committed transaction's offsets. Each is ordered by its own record and not
// by the marker, so a plain commit made in between wins.
func (s *State) endTransaction(producerID int64, commit bool, applied func(*entry)) {
	for _, held := range s.pendingTxnOffsets[producerID] {
		e := held.entry
		e.pendingWrites--
		e.pendingOffsetChanges--
		if commit {
			changed := e.apply(&held.change, held.recordOffset)
			if changed {
				applied(e)
			}
		}
		s.forgetIfUnused(e)
	}
	delete(s.pendingTxnOffsets, producerID)
}

// AckWaitersIfUnavailable checks whether ZooKeeper is unavailable. If so, it stops making writes wait for their znodes,
// so they succeed on the journal alone.
func (s *State) AckWaitersIfUnavailable() {
	if !s.unavailable() {
		return
	}
	for _, w := range slices.Concat(s.checking, s.unchecked) {
		s.finishVerification(w, func(*entry) bool { return false })
	}
	s.checking, s.unchecked = nil, nil
	for _, pending := range []*pendingCopy{s.znodeWriteInFlight, &s.nextZnodeWrite} {
		if pending == nil {
			continue
		}
		for _, w := range pending.writes {
			for _, e := range w.entries {
				e.ackedWithoutZnode = e.ackedWithoutZnode || e.copyState != inSync
			}
			s.finishWait(w)
		}
		pending.writes = nil
	}
}

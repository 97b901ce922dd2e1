package reconcile

import (
	"slices"

	"github.com/klamm/klamm/coordinator/consumers"
)

// pendingCopy is one attempt to bring the znodes up to date. However often an
// offset was committed since the last, its znode is written once.
type pendingCopy struct {
	// wanted is set if there is something to copy, if only the progress.
	wanted  bool
	entries []*entry
	emptied []consumers.Key
	writes  []*Write
}

// scheduleCopy puts an entry's value into the next copy.
func (s *State) scheduleCopy(e *entry) {
	e.aheadAt = s.clock
	if e.copyState != copyNext {
		e.copyState, s.next.entries = copyNext, append(s.next.entries, e)
	}
	s.next.wanted = true
}

func (s *State) scheduleCleanup(e *entry) {
	e.acked = true
	e.aheadAt = s.clock
	if e.copyState != copyNext && e.copyState != cleanupQueued {
		e.copyState, s.cleanups = cleanupQueued, append(s.cleanups, e)
	}
}

func (s *State) awaitCopy(w *Write) {
	w.waitingFor++
	s.next.wanted, s.next.writes = true, append(s.next.writes, w)
}

// NeedsCopy reports whether NextCopy has something.
func (s *State) NeedsCopy() bool {
	return s.replay == nil && s.copying == nil && (s.next.wanted || len(s.cleanups) > 0)
}

// NextCopy returns what to write to the znodes, or nil, and how many cleanups that includes. Follow it with Copied.
func (s *State) NextCopy(maxCleanups int) (c *consumers.Copy, cleanups int) {
	if !s.NeedsCopy() {
		return nil, 0
	}
	for ; len(s.cleanups) > 0 && cleanups < maxCleanups; s.cleanups = s.cleanups[1:] {
		if e := s.cleanups[0]; e.copyState == cleanupQueued {
			s.scheduleCopy(e)
			cleanups++
		}
		s.next.wanted = true
	}
	if !s.next.wanted {
		return nil, 0
	}
	c = &consumers.Copy{
		Changes: make([]consumers.Change, len(s.next.entries)), Emptied: s.next.emptied,
		Progress: consumers.Progress{All: s.reached, Commits: s.reached},
	}
	if len(s.cleanups) > 0 {
		c.Progress.All = s.progress.All
	} else {
		s.cleanups = nil
	}
	for i, e := range s.next.entries {
		e.copyState, c.Changes[i] = copyUnderWay, consumers.Change{Key: e.key(), Offset: e.value.Offset, Delete: !e.present}
	}
	s.copying, s.next = new(s.next), pendingCopy{}
	return c, cleanups
}

// Copied reports the outcome of a copy. After an error its writes wait for the next copy, or fail if
// giveUp is set.
func (s *State) Copied(c *consumers.Copy, giveUp bool) {
	pending := s.copying
	s.copying = nil
	s.clock++
	if c.Err != nil {
		s.retry(pending, c.Err, giveUp)
		return
	}
	s.progress = c.Progress
	if len(c.Refused) > 0 {
		recordRefusals(pending, c.Refused)
	}
	for i, e := range pending.entries {
		e.aheadAt = s.clock
		if e.copyState != copyUnderWay {
			continue
		}
		e.acked = e.acked && c.Refused[i] != nil
		if e.acked {
			e.copyState = copyRefused
		} else {
			e.copyState = inSync
			s.forgetIfUnused(e)
		}
	}
	for _, w := range pending.writes {
		s.finishWait(w)
	}
}

func (s *State) retry(failed *pendingCopy, err error, giveUp bool) {
	for _, e := range failed.entries {
		s.scheduleCopy(e)
	}
	s.next.wanted, s.next.emptied = true, append(s.next.emptied, failed.emptied...)
	s.next.writes = slices.Concat(failed.writes, s.next.writes)
	if giveUp {
		s.finishAll(s.next.writes, err)
		s.next.writes = nil
	}
}

// recordRefusals records in each write which of its changes ZooKeeper refused.
func recordRefusals(pending *pendingCopy, refusals map[int]error) {
	reasons := make(map[*entry]error, len(refusals))
	for i, why := range refusals {
		reasons[pending.entries[i]] = why
	}
	for _, w := range pending.writes {
		for _, e := range w.entries {
			if why := reasons[e]; why != nil {
				w.refuse(e.tp, why)
			}
		}
	}
}

// barrier returns a write that succeeds once a fenced multi that starts after this call has succeeded.
// That proves that the znodes hold everything now in memory, and that this broker was still the
// leader.
func (s *State) barrier() *Write {
	w := &Write{}
	s.begin(w)
	s.awaitCopy(w)
	s.Outage()
	return w
}

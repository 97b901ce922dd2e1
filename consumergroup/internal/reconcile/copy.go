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

// owe puts an entry's value into the next copy.
func (s *State) owe(e *entry) {
	if e.ahead = s.clock; e.debt != copyNext {
		e.debt, s.next.entries = copyNext, append(s.next.entries, e)
	}
	s.next.wanted = true
}

func (s *State) oweCleanup(e *entry) {
	e.promised = true
	if e.ahead = s.clock; e.debt != copyNext && e.debt != cleanup {
		e.debt, s.cleanups = cleanup, append(s.cleanups, e)
	}
}

func (s *State) awaitCopy(w *Write) {
	w.steps++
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
		if e := s.cleanups[0]; e.debt == cleanup {
			s.owe(e)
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
		e.debt, c.Changes[i] = copyUnderWay, consumers.Change{Key: e.key(), Offset: e.value.Offset, Delete: !e.present}
	}
	s.copying, s.next = new(s.next), pendingCopy{}
	return c, cleanups
}

// Copied takes the outcome of a copy. After an error its writes wait for the next, unless giveUp is set.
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
		blame(pending, c.Refused)
	}
	for i, e := range pending.entries {
		if e.ahead = s.clock; e.debt != copyUnderWay {
			continue
		}
		if e.promised = e.promised && c.Refused[i] != nil; e.promised {
			e.debt = refused
		} else {
			e.debt = nothing
			s.forgetIfUnused(e)
		}
	}
	for _, w := range pending.writes {
		s.step(w)
	}
}

func (s *State) retry(failed *pendingCopy, err error, giveUp bool) {
	for _, e := range failed.entries {
		s.owe(e)
	}
	s.next.wanted, s.next.emptied = true, append(s.next.emptied, failed.emptied...)
	if s.next.writes = slices.Concat(failed.writes, s.next.writes); giveUp {
		s.finishAll(s.next.writes, err)
		s.next.writes = nil
	}
}

// blame tells each write which of its changes were refused.
func blame(pending *pendingCopy, refusals map[int]error) {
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

// barrier returns a write that succeeds once a fenced multi begun after this
// moment has: the znodes then hold all that memory does now, and the term still ran.
func (s *State) barrier() *Write {
	w := &Write{}
	s.begin(w)
	s.awaitCopy(w)
	s.Outage()
	return w
}

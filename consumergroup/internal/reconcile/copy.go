package reconcile

import (
	"slices"

	"github.com/klamm/klamm/coordinator/consumers"
)

// pendingCopy is one attempt to bring the znodes up to date. However often an
// offset was committed since the last, its znode is written once.
type pendingCopy struct {
	// wanted is set if offsets or the progress must be written.
	wanted            bool
	entries           []*entry
	externallyDeleted []consumers.Key
	writes            []*Write
}

// scheduleCopy puts an entry's value into the next copy.
func (s *State) scheduleCopy(e *entry) {
	e.aheadOfZnodeVersion = s.version
	if e.copyState != copyNext {
		e.copyState, s.nextZnodeWrite.entries = copyNext, append(s.nextZnodeWrite.entries, e)
	}
	s.nextZnodeWrite.wanted = true
}

func (s *State) scheduleCleanup(e *entry) {
	e.ackedWithoutZnode = true
	e.aheadOfZnodeVersion = s.version
	if e.copyState != copyNext && e.copyState != cleanupQueued {
		e.copyState, s.cleanups = cleanupQueued, append(s.cleanups, e)
	}
}

func (s *State) awaitCopy(w *Write) {
	w.waitingFor++
	s.nextZnodeWrite.wanted, s.nextZnodeWrite.writes = true, append(s.nextZnodeWrite.writes, w)
}

// NeedsCopy reports whether NextCopy has something.
func (s *State) NeedsCopy() bool {
	return s.Attached() && s.znodeWriteInFlight == nil && (s.nextZnodeWrite.wanted || len(s.cleanups) > 0)
}

// NextCopy returns what to write to the znodes, or nil, and how many cleanups that includes. Follow it with OnCopied.
func (s *State) NextCopy(maxCleanups int) (c *consumers.OffsetWrite, cleanups int) {
	if !s.NeedsCopy() {
		return nil, 0
	}
	for ; len(s.cleanups) > 0 && cleanups < maxCleanups; s.cleanups = s.cleanups[1:] {
		if e := s.cleanups[0]; e.copyState == cleanupQueued {
			s.scheduleCopy(e)
			cleanups++
		}
		s.nextZnodeWrite.wanted = true
	}
	if !s.nextZnodeWrite.wanted {
		return nil, 0
	}
	c = &consumers.OffsetWrite{
		Changes: make([]consumers.Change, len(s.nextZnodeWrite.entries)), Emptied: s.nextZnodeWrite.externallyDeleted,
		Progress: consumers.Progress{All: s.lastApplied, Commits: s.lastApplied},
	}
	if len(s.cleanups) > 0 {
		c.Progress.All = s.zooKeeperProgress.All
	} else {
		s.cleanups = nil
	}
	for i, e := range s.nextZnodeWrite.entries {
		e.copyState, c.Changes[i] = copyUnderWay, consumers.Change{Key: e.key(), Offset: e.value.Offset, Delete: !e.present}
	}
	s.znodeWriteInFlight, s.nextZnodeWrite = new(s.nextZnodeWrite), pendingCopy{}
	return c, cleanups
}

// OnCopied reports the outcome of a copy. After an error its writes wait for the next copy, or fail if
// giveUp is set.
func (s *State) OnCopied(c *consumers.OffsetWrite, giveUp bool) {
	pending := s.znodeWriteInFlight
	s.znodeWriteInFlight = nil
	s.version++
	if c.Err != nil {
		s.retry(pending, c.Err, giveUp)
		return
	}
	s.zooKeeperProgress = c.Progress
	if len(c.Refused) > 0 {
		recordRefusals(pending, c.Refused)
	}
	for i, e := range pending.entries {
		e.aheadOfZnodeVersion = s.version
		if e.copyState != copyUnderWay {
			continue
		}
		e.ackedWithoutZnode = e.ackedWithoutZnode && c.Refused[i] != nil
		if e.ackedWithoutZnode {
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
	s.nextZnodeWrite.wanted, s.nextZnodeWrite.externallyDeleted = true, append(s.nextZnodeWrite.externallyDeleted, failed.externallyDeleted...)
	s.nextZnodeWrite.writes = slices.Concat(failed.writes, s.nextZnodeWrite.writes)
	if giveUp {
		s.finishAll(s.nextZnodeWrite.writes, err)
		s.nextZnodeWrite.writes = nil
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
	s.initAndCountBacklog(w)
	s.awaitCopy(w)
	s.AckWaitersIfUnavailable()
	return w
}

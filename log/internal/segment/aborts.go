package segment

import "github.com/klamm/klamm/log/internal/index"

func byMarker(e index.Abort) int64 { return e.MarkerOffset }

// AddAbort records a transaction whose abort marker is in this segment.
func (s *Segment) AddAbort(entry index.Abort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.aborts.Append(entry)
}

// HasAborts reports whether the transaction index has an entry, or may have lost one.
func (s *Segment) HasAborts() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.aborts.Len() > 0 || s.faults&BadAborts != 0
}

// Aborts visits this segment's aborted transactions that overlap the offsets
// [from, to). It reports complete if no later segment can have one.
func (s *Segment) Aborts(from, to int64, visit func(index.Abort)) (complete bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.faults&BadAborts != 0 {
		return false, &Damage{s.file.Path(), 0, errBadAborts}
	}
	if s.aborts.Len() == 0 {
		return false, nil
	}
	_, before, err := s.aborts.Floor(byMarker, from-1)
	if err != nil {
		return false, err
	}
	err = s.aborts.Visit(before+1, func(e index.Abort) bool {
		if e.FirstOffset < to {
			visit(e)
		}
		complete = e.LastStableOffset >= to
		return !complete
	})
	return complete, err
}

// AbortsPlausible reports whether the transaction index is well formed below the offset end.
func (s *Segment) AbortsPlausible(end int64) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	plausible, previous := !s.aborts.HasPartialEntry(), s.Base-1
	err := s.aborts.Visit(0, func(e index.Abort) bool {
		plausible = plausible && e.Version == 0 && e.ProducerID >= 0 && e.FirstOffset >= 0 && e.FirstOffset < e.MarkerOffset &&
			e.MarkerOffset > previous && e.MarkerOffset < end && e.LastStableOffset >= 0 && e.LastStableOffset <= e.MarkerOffset+1
		previous = e.MarkerOffset
		return plausible
	})
	return plausible, err
}

// keepAborts drops the entries whose markers are at or after offset, and whatever a crash left behind them.
func (s *Segment) keepAborts(offset int64) error {
	n, previous := 0, s.Base-1
	err := s.aborts.Visit(0, func(e index.Abort) bool {
		if e.MarkerOffset <= previous || e.MarkerOffset >= offset || e.FirstOffset >= e.MarkerOffset {
			return false
		}
		n, previous = n+1, e.MarkerOffset
		return true
	})
	if err != nil {
		return err
	}
	return s.aborts.Truncate(n)
}

// DropAborts empties the transaction index, for a replay to fill it again.
func (s *Segment) DropAborts() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.faults&(Shortened|Altered|BadAborts) == 0 {
		s.entry.Sealed = false // So that ManifestEntry computes a new checksum.
	}
	return s.aborts.Truncate(0)
}

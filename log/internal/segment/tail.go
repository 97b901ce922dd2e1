package segment

import "slices"

// maxBoundaries bounds the memory of a tail to 8 KiB.
const maxBoundaries = 1024

// boundary lies between two batches: those after it begin at position and have
// relative offsets of at least next.
type boundary struct{ next, position uint32 }

// tail remembers the newest batch boundaries, so that followers and live
// consumers are served without reading the disk.
type tail struct {
	boundaries []boundary
	busy       bool
	// hasEmpty says that a batch has no records, as when a follower copies a compacted log.
	hasEmpty bool
}

func (t *tail) begin(next, position int64) {
	if t.busy = true; len(t.boundaries) == 0 {
		t.add(next, position)
	}
}

func (t *tail) add(next, position int64) {
	if len(t.boundaries) == maxBoundaries {
		t.boundaries = slices.Delete(t.boundaries, 0, maxBoundaries/2)
	}
	t.boundaries = append(t.boundaries, boundary{uint32(next), uint32(position)})
}

// last returns the index of the last boundary within both limits, or -1.
func (t *tail) last(next, position int64) int {
	low, high := -1, len(t.boundaries)
	for high-low > 1 {
		middle := (low + high) / 2
		if b := t.boundaries[middle]; int64(b.next) <= next && int64(b.position) <= position {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}

// maxChecked bounds how many checked stretches a segment remembers.
const maxChecked = 8

type stretch struct{ from, to int64 }

// trust records which bytes may be served without checking them again. It
// fades, because disks rot under a running broker too.
type trust struct {
	fresh   int64 // Bytes from here on were written recently.
	mark    int64 // The size at the last fading.
	checked []stretch
}

// until returns where the trusted bytes that begin at position end.
func (t *trust) until(position, size int64) int64 {
	for _, s := range t.checked {
		if s.from <= position && position < s.to {
			position = s.to
		}
	}
	if position >= t.fresh {
		return size
	}
	return position
}

func (t *trust) add(added stretch) {
	t.checked = slices.DeleteFunc(t.checked, func(s stretch) bool {
		touches := s.from <= added.to && added.from <= s.to
		if touches {
			added = stretch{min(s.from, added.from), max(s.to, added.to)}
		}
		return touches
	})
	if len(t.checked) == maxChecked {
		t.checked = slices.Delete(t.checked, 0, 1)
	}
	t.checked = append(t.checked, added)
}

// Distrust forgets what has been checked, and what was written before the previous call.
func (s *Segment) Distrust() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trust.fresh, s.trust.mark, s.trust.checked = s.trust.mark, s.size, nil
}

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
	t.busy = true
	if len(t.boundaries) == 0 {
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

// maxChecked bounds how many checked ranges a segment remembers.
const maxChecked = 8

type byteRange struct{ from, to int64 }

// checksumCache records which bytes may be served without verifying their checksums
// again. It expires, because a disk can corrupt data while the broker runs.
type checksumCache struct {
	fresh   int64 // Bytes from here on were written recently.
	mark    int64 // The size at the last expiry.
	checked []byteRange
}

// until returns where the verified bytes that begin at position end.
func (c *checksumCache) until(position, size int64) int64 {
	for _, s := range c.checked {
		if s.from <= position && position < s.to {
			position = s.to
		}
	}
	if position >= c.fresh {
		return size
	}
	return position
}

func (c *checksumCache) add(added byteRange) {
	c.checked = slices.DeleteFunc(c.checked, func(s byteRange) bool {
		touches := s.from <= added.to && added.from <= s.to
		if touches {
			added = byteRange{min(s.from, added.from), max(s.to, added.to)}
		}
		return touches
	})
	if len(c.checked) == maxChecked {
		c.checked = slices.Delete(c.checked, 0, 1)
	}
	c.checked = append(c.checked, added)
}

// ExpireChecksumCache forgets what has been checked, and what was written before the previous call.
func (s *Segment) ExpireChecksumCache() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checksums.fresh, s.checksums.mark, s.checksums.checked = s.checksums.mark, s.size, nil
}

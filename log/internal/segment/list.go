package segment

import (
	"slices"
	"sort"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/epoch"
	"github.com/klamm/klamm/log/internal/index"
)

// List is consecutive segments of one log, oldest first. A log replaces its List and never
// modifies one in place, so a List can be used without any lock. Its segments may be retired meanwhile.
type List []*Segment

// Active returns the last segment.
func (l List) Active() *Segment { return l[len(l)-1] }

// Index returns the position of the last segment that begins at or below offset, or 0.
func (l List) Index(offset int64) int {
	return max(0, sort.Search(len(l), func(i int) bool { return l[i].Base > offset })-1)
}

// At returns the segment at Index(offset).
func (l List) At(offset int64) *Segment { return l[l.Index(offset)] }

// From returns the segments from Index(offset) on.
func (l List) From(offset int64) List { return l[l.Index(offset):] }

// Limit returns the base offset of the segment after the i-th, or end if there is none.
func (l List) Limit(i int, end int64) int64 {
	if i+1 < len(l) {
		return l[i+1].Base
	}
	return end
}

// Size returns the bytes of batches in all segments.
func (l List) Size() (size int64) {
	for _, s := range l {
		size += s.Size()
	}
	return size
}

// HasFault reports whether any segment has one of the faults.
func (l List) HasFault(faults Faults) bool {
	return slices.ContainsFunc(l, func(s *Segment) bool { return s.Faults()&faults != 0 })
}

// Retire retires every segment.
func (l List) Retire() {
	for _, s := range l {
		s.Retire()
	}
}

// Aborts visits the aborted transactions that overlap the offsets [from, to).
func (l List) Aborts(from, to int64, visit func(index.Abort)) error {
	for _, s := range l {
		if complete, err := s.Aborts(from, to, visit); complete || err != nil {
			return err
		}
	}
	return nil
}

// Epochs reads the leader epochs from the intact batches below an offset.
func (l List) Epochs(end int64) (epoch.History, error) {
	epochs := epoch.History{Changed: true}
	for _, s := range l {
		err := s.WalkIntact(func(c *Cursor) error {
			if c.BaseOffset < end && c.LeaderEpoch != epochs.Latest() {
				epochs.Assign(c.LeaderEpoch, c.BaseOffset)
			}
			return nil
		})
		if err != nil {
			return epochs, err
		}
	}
	return epochs, nil
}

// FindTime returns the first record at or after the offset start whose timestamp is at least the given one.
func (l List) FindTime(timestamp, start int64) (Found, bool, error) {
	for _, s := range l {
		if found, ok, err := s.FindTime(timestamp, start); ok || err != nil {
			return found, ok, err
		}
	}
	return Found{}, false, nil
}

// FindMaxTime returns the first record with the highest timestamp at or after the offset start.
func (l List) FindMaxTime(start int64) (Found, bool, error) {
	highest := int64(-1)
	for _, s := range l {
		_, timestamp, _, err := s.Times()
		if err != nil {
			return Found{}, false, err
		}
		highest = max(highest, timestamp)
	}
	if highest < 0 {
		return Found{}, false, nil
	}
	if found, ok, err := l.FindTime(highest, start); ok || err != nil {
		return found, ok, err
	}
	// The record that the indexes name was deleted or compacted away, so scan.
	best := Found{Timestamp: -1}
	for _, s := range l {
		err := s.Walk(start, func(c *Cursor) (bool, error) {
			if c.MaxTimestamp <= best.Timestamp {
				return true, nil
			}
			b, err := c.Bytes()
			if err != nil {
				return false, err
			}
			return true, c.Each(b, func(r *batch.Record) error {
				if r.Offset >= start && r.Timestamp > best.Timestamp {
					best = Found{Timestamp: r.Timestamp, Offset: r.Offset, LeaderEpoch: c.LeaderEpoch}
				}
				return nil
			})
		})
		if err != nil {
			return best, false, err
		}
	}
	return best, best.Timestamp >= 0, nil
}

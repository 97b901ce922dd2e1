package segment

import (
	"errors"
	"math"
	"syscall"

	"github.com/klamm/klamm/log/internal/index"
)

// ErrTruncated means that a pinned range was cut from its segment.
var ErrTruncated = errors.New("the log was truncated during the read")

// Range is a run of whole batches. Unless it is empty, it pins the segment until Release.
type Range struct {
	segment  *Segment
	position int64
	// Next is the offset after the last batch.
	Next        int64
	Length      int
	truncations uint32
}

// Request says which batches to read.
type Request struct {
	// The first batch reaches Offset, and the last ends below Limit.
	Offset, Limit int64
	MaxBytes      int64
	// AtLeastOne lets the first batch exceed MaxBytes.
	AtLeastOne bool
	// SkipEmpty passes over the batches at the start that compaction has left without records.
	SkipEmpty bool
}

// Outcome says why a range ends where it does.
type Outcome int8

// The outcomes. Damage after at least one good batch counts as AtMaxBytes.
const (
	AtSegmentEnd Outcome = iota
	AtLimit
	AtMaxBytes
)

// Read finds the batches that answer a request.
func (s *Segment) Read(q Request) (r Range, outcome Outcome, err error) {
	if r, outcome, ok := s.readTail(q); ok {
		return r, outcome, nil
	}
	err = s.withIndexRebuild(func() (err error) {
		r, outcome, err = s.readFile(q)
		return err
	})
	return r, outcome, err
}

func (s *Segment) readTail(q Request) (r Range, outcome Outcome, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := s.tail.last(q.Offset-s.Base, math.MaxInt64)
	if first < 0 || int64(s.tail.boundaries[first].position) < s.checksums.fresh || q.SkipEmpty && s.tail.hasEmpty || s.faults&Altered != 0 {
		return r, outcome, false
	}
	position := int64(s.tail.boundaries[first].position)
	allowed := max(first, s.tail.last(q.Limit-s.Base, math.MaxInt64))
	last := max(first, s.tail.last(q.Limit-s.Base, position+q.MaxBytes))
	if q.AtLeastOne && last == first && allowed > first {
		last++
	}
	switch {
	case last < allowed:
		outcome = AtMaxBytes
	case last < len(s.tail.boundaries)-1:
		outcome = AtLimit
	}
	end := s.tail.boundaries[last]
	return s.pin(position, int64(end.position), s.Base+int64(end.next)), outcome, true
}

func (s *Segment) readFile(q Request) (Range, Outcome, error) {
	c, err := s.seek(q.Offset, true)
	if c == nil {
		return Range{}, AtSegmentEnd, err
	}
	defer c.Close()
	for q.SkipEmpty && c.Magic == 2 && c.Count == 0 && c.LastOffset < q.Limit {
		if ok, err := c.NextChecked(); !ok {
			return Range{}, AtSegmentEnd, err
		}
	}
	start, bound := c.Position, c.Position+q.MaxBytes
	if q.AtLeastOne {
		bound = max(bound, start+int64(c.Size))
	}
	s.mu.Lock()
	verified := max(s.checksums.until(start, c.end), start+int64(c.Size))
	s.mu.Unlock()
	if err := s.skipByIndex(c, min(bound, verified), q.Limit); err != nil {
		return Range{}, 0, err
	}

	end, next, outcome := c.Position, c.floor, AtSegmentEnd
	for ok := true; ok && err == nil; ok, err = c.Next() {
		if c.LastOffset >= q.Limit {
			outcome = AtLimit
			break
		}
		if c.Position+int64(c.Size) > bound {
			outcome = AtMaxBytes
			break
		}
		if c.Position+int64(c.Size) > verified {
			if err = c.Check(); err != nil {
				break
			}
		}
		end, next = c.Position+int64(c.Size), c.LastOffset+1
	}
	if IsDamage(err) {
		outcome = AtMaxBytes // The next read begins at the damage and reports it.
	} else if err != nil {
		return Range{}, 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if start < s.checksums.fresh && end > start {
		s.checksums.add(byteRange{start, end})
	}
	return s.pin(start, end, next), outcome, nil
}

// skipByIndex moves the cursor ahead by the index, to a batch that ends at or before
// the position bound and below the offset limit, if that saves reading.
func (s *Segment) skipByIndex(c *Cursor, bound, limit int64) error {
	if bound-c.Position < 4*headerChunk {
		return nil
	}
	var entry index.Offset
	s.mu.Lock()
	_, i, err := s.offsets.Floor(byPosition, bound-1)
	if i > 0 {
		// The batch of the entry before ends within the bound.
		if entry, err = s.offsets.At(i - 1); err == nil && s.Base+entry.Relative >= limit {
			entry, err = s.floor(limit)
		}
	}
	s.mu.Unlock()
	if err != nil || entry.Position <= c.Position {
		return err
	}
	if err := c.moveToEntry(entry); err != nil {
		return err
	}
	if c.Position+int64(c.Size) > bound {
		return errBadIndex
	}
	return nil
}

// pin returns the range [from, to). The caller holds s.mu.
func (s *Segment) pin(from, to, next int64) Range {
	if from == to {
		return Range{}
	}
	s.pins++
	return Range{segment: s, position: from, Length: int(to - from), Next: next, truncations: s.truncations}
}

// Release unpins the segment.
func (r Range) Release() {
	s := r.segment
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pins--
	if s.pins == 0 && s.held {
		s.held = false
		s.file.Release()
		s.file.Retire()
	}
}

// ReadInto fills dst from the start of the range.
func (r Range) ReadInto(dst []byte) error {
	f, err := r.segment.file.Acquire()
	if err != nil {
		return err
	}
	defer r.segment.file.Release()
	return r.unlessTruncated(f.ReadAt(dst, r.position))
}

// SendTo writes the range to a socket without copying it.
func (r Range) SendTo(conn syscall.RawConn) error {
	if err := r.unlessTruncated(nil); err != nil {
		return err
	}
	f, err := r.segment.file.Acquire()
	if err != nil {
		return err
	}
	defer r.segment.file.Release()
	return r.unlessTruncated(f.SendTo(conn, r.position, r.Length))
}

func (r Range) unlessTruncated(err error) error {
	r.segment.mu.Lock()
	defer r.segment.mu.Unlock()
	if r.truncations != r.segment.truncations {
		return ErrTruncated
	}
	return err
}

// ReadPart fills dst from the range, starting that many bytes into it.
func (r Range) ReadPart(dst []byte, from int) error {
	r.position += int64(from)
	return r.ReadInto(dst)
}

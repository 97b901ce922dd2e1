package segment

import (
	"errors"
	"math"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/index"
)

// errBadIndex means that an index entry does not match the batches.
var errBadIndex = errors.New("an index does not match its segment")

func byOffset(e index.Offset) int64   { return e.Relative }
func byPosition(e index.Offset) int64 { return e.Position }
func byTime(e index.Time) int64       { return e.Timestamp }

// moveToEntry makes the batch that an index entry names current. An entry that a
// Java follower wrote may point a few batches early.
func (c *Cursor) moveToEntry(entry index.Offset) error {
	c.moveTo(entry.Position)
	for {
		ok, err := c.Next()
		switch {
		case err != nil && !IsDamage(err):
			return err
		case !ok || c.LastOffset > c.segment.Base+entry.Relative:
			return errBadIndex
		case c.LastOffset == c.segment.Base+entry.Relative:
			return nil
		}
	}
}

// seek makes the first batch that reaches offset current, starting from an
// entry below it. Batches that end after the position verified are checked on the way, since
// a damaged header could otherwise hide the offset.
func (c *Cursor) seek(entry index.Offset, offset, verified int64) (bool, error) {
	c.moveTo(0)
	if entry.Position > 0 {
		if err := c.moveToEntry(entry); err != nil {
			return false, err
		}
	}
	for {
		ok, err := c.Next()
		if ok && c.Position+int64(c.Size) > verified {
			err = c.Check()
		}
		if IsDamage(err) && entry.Position > 0 {
			// The indexed batch's own length may be what is damaged, so go back and check it.
			if err := c.moveToEntry(entry); err != nil {
				return false, err
			}
			c.floor, c.current, entry.Position, verified = c.BaseOffset, false, 0, 0
			continue
		}
		if IsDamage(err) {
			damage := err
			if ok, err = c.Skip(); err == nil && (!ok || c.BaseOffset > offset) {
				err = damage
			}
		}
		if err != nil || !ok {
			return false, err
		}
		if c.LastOffset >= offset {
			return true, nil
		}
	}
}

// floor returns the last index entry below offset, or the zero entry. The caller holds s.mu.
func (s *Segment) floor(offset int64) (index.Offset, error) {
	entry, i, err := s.offsets.Floor(byOffset, offset-1-s.Base)
	if i < 0 {
		return index.Offset{}, err
	}
	return entry, err
}

// CursorAt returns a cursor at the first batch that reaches offset, already
// checked, or nil if there is none. It sees the batches appended so far.
func (s *Segment) CursorAt(offset int64) (*Cursor, error) {
	var c *Cursor
	err := s.withIndexRebuild(func() (err error) {
		c, err = s.seek(offset, false)
		return err
	})
	return c, err
}

func (s *Segment) seek(offset int64, useCache bool) (*Cursor, error) {
	s.mu.Lock()
	size, limit, readError := s.size, s.readLimit(), s.readError(offset)
	entry, err := s.floor(offset)
	var verified int64
	if useCache {
		verified = s.checksums.until(entry.Position, size)
	}
	s.mu.Unlock()
	if readError != nil {
		return nil, readError
	}
	if err != nil {
		return nil, err
	}
	c, err := s.cursor(size, limit)
	if err != nil {
		return nil, err
	}
	if found, err := c.seek(entry, offset, verified); !found {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (s *Segment) readLimit() int64 {
	if s.limit == Unsealed {
		return s.next
	}
	return s.limit
}

// Walk visits the checked batches from the one that reaches offset, until visit returns false.
func (s *Segment) Walk(offset int64, visit func(*Cursor) (bool, error)) error {
	c, err := s.CursorAt(offset)
	if c == nil {
		return err
	}
	defer c.Close()
	for ok := true; ok; {
		if more, err := visit(c); !more || err != nil {
			return err
		}
		if ok, err = c.NextChecked(); err != nil {
			s.report(err)
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.readError(s.next)
}

// WalkIntact visits every intact batch and skips damage. It is for rebuilding state, of which a part is better than none.
func (s *Segment) WalkIntact(visit func(*Cursor) error) error {
	s.mu.Lock()
	size, limit := s.size, s.readLimit()
	s.mu.Unlock()
	c, err := s.cursor(size, limit)
	if err != nil {
		return err
	}
	defer c.Close()
	for {
		ok, err := c.NextChecked()
		if IsDamage(err) {
			s.report(err)
			ok, err = c.Skip()
		}
		if !ok {
			return err
		}
		if err := visit(c); err != nil && !IsDamage(err) {
			return err
		}
	}
}

// Times returns the first batch's timestamp and the highest, each -1 if unknown,
// and the file's modification time.
func (s *Segment) Times() (first, highest, modified int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.load()
	return s.firstTime, s.maxTime, s.modified, err
}

// Found is a record found by time.
type Found struct {
	Timestamp, Offset int64
	LeaderEpoch       int32
}

// FindTime returns the first record at or after the offset from whose timestamp is at least the given one.
func (s *Segment) FindTime(timestamp, from int64) (found Found, ok bool, err error) {
	if _, highest, _, err := s.Times(); err != nil || highest < timestamp {
		return found, false, err
	}
	err = s.withIndexRebuild(func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		entry, i, err := s.times.Floor(byTime, timestamp)
		if i < 0 {
			return err
		}
		start, err := s.checkTimeEntry(entry)
		if err == nil {
			from = max(from, start)
		}
		return err
	})
	if err != nil {
		return found, false, err
	}
	err = s.Walk(from, func(c *Cursor) (more bool, err error) {
		if c.MaxTimestamp >= timestamp {
			found, ok, err = c.FirstRecord(timestamp, from)
		}
		return !ok, err
	})
	return found, ok, err
}

// FirstRecord returns the current batch's first record that has at least that timestamp and that offset.
func (c *Cursor) FirstRecord(timestamp, from int64) (found Found, ok bool, err error) {
	b, err := c.Bytes()
	if err != nil {
		return found, false, err
	}
	err = c.Each(b, func(r *batch.Record) error {
		if !ok && r.Timestamp >= timestamp && r.Offset >= from {
			found, ok = Found{r.Timestamp, r.Offset, c.LeaderEpoch}, true
		}
		return nil
	})
	return found, ok, err
}

// checkTimeEntry compares an entry with its batch, and returns an offset that
// is above the previous batch and not above this one. The caller holds s.mu.
func (s *Segment) checkTimeEntry(entry index.Time) (int64, error) {
	offset := s.Base + entry.Relative
	near, err := s.floor(offset)
	if err != nil {
		return 0, err
	}
	c, err := s.cursor(s.size, s.limit)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	found, err := c.seek(near, offset, math.MaxInt64)
	switch {
	case err != nil && !IsDamage(err):
		return 0, err
	case !found || c.MaxTimestamp != entry.Timestamp:
		return 0, errBadIndex
	}
	return c.floor, nil
}

// TimeSpan returns the first and highest timestamps, or without them the file's modification time.
func (s *Segment) TimeSpan() (oldest, newest int64, err error) {
	oldest, newest, modified, err := s.Times()
	if newest < 0 {
		newest = modified
	}
	if oldest < 0 {
		oldest = newest
	}
	return oldest, newest, err
}

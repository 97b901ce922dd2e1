package segment

import (
	"errors"
	"io"

	"github.com/klamm/klamm/log/internal/index"
	"github.com/klamm/klamm/log/internal/vfs"
)

// withIndexRebuild runs a look-up, and again after a rebuild if it met a bad index.
func (s *Segment) withIndexRebuild(lookUp func() error) error {
	s.mu.Lock()
	err := s.load()
	s.mu.Unlock()
	if err != nil {
		return err
	}
	if err = lookUp(); isBadIndex(err) {
		s.mu.Lock()
		err = s.rebuild()
		s.mu.Unlock()
		if err == nil {
			err = lookUp()
		}
		if isBadIndex(err) {
			err = &Damage{s.file.Path(), 0, errBadIndex}
		}
	}
	s.report(err)
	return err
}

// isBadIndex includes an index file that shrank; a .log file that did is Damage.
func isBadIndex(err error) bool {
	return errors.Is(err, errBadIndex) || errors.Is(err, io.ErrUnexpectedEOF)
}

// report records damage, and logs it unless the last report was of the same position.
func (s *Segment) report(err error) {
	if err == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reportLocked(err)
}

func (s *Segment) reportLocked(err error) {
	var d *Damage
	if !errors.As(err, &d) {
		return
	}
	if s.faults == 0 || s.faults == NeedsRefetch {
		s.addFaults(BadBatch)
		s.firstDamage = d.Position
	}
	s.firstDamage = min(s.firstDamage, d.Position)
	if s.reported != d.Position+1 {
		s.reported = d.Position + 1
		s.folder.Logger.Error().Str("file", d.Path).Int64("position", d.Position).AnErr("cause", d.Cause).
			Msg("a segment is damaged; the damaged records are not served until they are repaired")
	}
}

// load derives a sealed segment's summary from the ends of its indexes. The caller holds s.mu.
func (s *Segment) load() error {
	if s.loaded {
		return nil
	}
	err := errBadIndex
	if s.offsets.Exists() && s.times.Exists() && !s.offsets.HasPartialEntry() && !s.times.HasPartialEntry() {
		err = s.loadFromIndexes()
	}
	if isBadIndex(err) {
		err = s.rebuild()
	}
	s.loaded = err == nil
	return err
}

func (s *Segment) loadFromIndexes() error {
	c, err := s.cursor(s.size, s.limit)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := s.summarizeFromIndexes(c); err != nil {
		return err
	}
	for {
		ok, err := c.Next()
		switch {
		case IsDamage(err) || ok && c.MaxTimestamp > s.maxTime:
			return errBadIndex
		case !ok:
			return err
		}
		s.next = c.LastOffset + 1
	}
}

// summarizeFromIndexes checks the last entry of each index and takes the summary from
// them. The cursor's next batch is then the first that the summary may not cover.
func (s *Segment) summarizeFromIndexes(c *Cursor) error {
	s.summary = emptySummary(s.Base)
	if n := s.times.Len(); n > 0 {
		entry, err := s.times.At(n - 1)
		if err == nil {
			_, err = s.checkTimeEntry(entry)
		}
		if err != nil {
			return err
		}
		s.maxTime, s.indexedTime, s.maxTimeOffset = entry.Timestamp, entry.Timestamp, s.Base+entry.Relative
	}
	ok, err := c.Next()
	if ok {
		s.firstTime = c.MaxTimestamp
	} else if err != nil && !IsDamage(err) {
		return err
	}
	c.moveTo(0)
	if s.offsets.Len() == 0 {
		return nil
	}
	if s.indexed, err = s.offsets.At(s.offsets.Len() - 1); err != nil {
		return err
	}
	if err := c.moveToEntry(s.indexed); err != nil {
		return err
	}
	if s.indexed.Position == 0 || c.MaxTimestamp > s.maxTime {
		return errBadIndex
	}
	c.floor, c.current = c.BaseOffset, false
	return nil
}

// resume keeps the index entries below the offset from and positions the
// cursor after them, or at the start if they do not match the batches.
func (s *Segment) resume(c *Cursor, from int64) error {
	if err := errors.Join(s.offsets.Create(), s.times.Create()); err != nil && !vfs.IsFull(err) {
		return err
	}
	if from > s.Base {
		err := keepWhile(&s.offsets, func(previous, e index.Offset) bool {
			return e.Position > previous.Position && e.Position < s.size && e.Relative > previous.Relative && s.Base+e.Relative < from
		})
		if err == nil {
			err = keepWhile(&s.times, func(previous, e index.Time) bool {
				return e.Timestamp > previous.Timestamp && e.Relative >= previous.Relative && s.Base+e.Relative < from
			})
		}
		if err == nil {
			err = s.summarizeFromIndexes(c)
		}
		if !isBadIndex(err) {
			return err
		}
	}
	s.summary = emptySummary(s.Base)
	c.moveTo(0)
	return errors.Join(s.offsets.Truncate(0), s.times.Truncate(0))
}

// keepWhile truncates a table at the first entry that does not follow from the
// one before. A table whose last entry is fine is kept unread.
func keepWhile[E index.Entry[E]](t *index.Table[E], follows func(previous, e E) bool) error {
	var previous E
	n := t.Len()
	if n == 0 {
		return t.Truncate(0)
	}
	last, err := t.At(n - 1)
	if err == nil && !follows(previous, last) {
		n = 0
		err = t.Visit(0, func(e E) bool {
			if !follows(previous, e) {
				return false
			}
			n, previous = n+1, e
			return true
		})
	}
	if err != nil {
		return err
	}
	return t.Truncate(n)
}

// reindex indexes the batches after the entries below from, stepping over damage. The caller holds s.mu.
func (s *Segment) reindex(from int64) error {
	c, err := s.cursor(s.size, s.limit)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := s.resume(c, from); err != nil {
		return err
	}
	for {
		ok, err := c.NextChecked()
		skipped := IsDamage(err)
		if skipped {
			s.reportLocked(err)
			ok, err = c.Skip()
		}
		if !ok {
			return err
		}
		s.indexBatch(&c.Header, c.Position, skipped)
	}
}

// rebuild replaces both indexes. The caller holds s.mu.
func (s *Segment) rebuild() error {
	s.folder.Logger.Warn().Str("file", s.file.Path()).Msg("an index is missing or does not match its segment; rebuilding it")
	newest := index.Time{Relative: -1}
	if n := s.times.Len(); n > 0 && s.limit != Unsealed {
		if entry, err := s.times.At(n - 1); err == nil {
			newest = entry
		}
	}
	before := s.summary
	if err := s.reindex(s.Base); err != nil {
		if s.limit == Unsealed {
			s.summary = before
			return vfs.Fatal(err) // Appends would build on half an index.
		}
		s.loaded = false
		return err
	}
	if s.limit == Unsealed {
		s.next = before.next // Even if the last batch is damaged, its offsets are taken.
		return nil
	}
	s.indexMaxTime()
	// Compaction leaves gaps too, so only the index can tell that batches are
	// missing. Its entry is kept as the evidence.
	s.cutShort = s.Base+newest.Relative >= s.next && s.Base+newest.Relative < s.limit
	if s.cutShort && newest.Timestamp > s.maxTime {
		s.maxTime, s.maxTimeOffset = newest.Timestamp, s.Base+newest.Relative
		s.indexMaxTime()
	}
	err := s.writeIndexes()
	if vfs.IsFull(err) {
		return nil // The entries serve from memory.
	}
	if err != nil {
		return err
	}
	return syncAll(s.takeUnsynced(true))
}

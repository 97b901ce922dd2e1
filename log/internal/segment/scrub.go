package segment

import (
	"errors"

	"github.com/klamm/klamm/log/internal/batch"
)

// Scrub checks every batch, and the digest, as the disk holds them, and records any fault. It
// bypasses the page cache. visit sees the intact batches. ErrTruncated means that the segment changed meanwhile.
func (s *Segment) Scrub(visit func(*batch.Header) error) error {
	if _, _, _, err := s.Times(); err != nil {
		return err
	}
	s.mu.Lock()
	size, limit, truncations, known := s.size, s.readLimit(), s.truncations, s.integrity
	s.mu.Unlock()
	c, err := s.cursor(size, limit)
	if err != nil {
		return err
	}
	defer c.Close()
	uncached, err := s.folder.Pool.OpenUncached(s.file.Path())
	if err != nil {
		return err
	}
	defer func() { _ = uncached.Close() }() // It was only read.
	c.file = uncached

	var digest uint64
	var damage error
	for {
		ok, err := c.NextChecked()
		if IsDamage(err) {
			damage = err
			ok, err = c.Skip()
		}
		if IsDamage(err) { // The file has shrunk, so nothing follows.
			break
		}
		if err != nil {
			return err
		}
		if !ok {
			break
		}
		digest += Fingerprint(&c.Header)
		if end := c.Position + int64(c.Size); c.Position < known.digested && end >= known.digested && digest != known.digest && damage == nil {
			damage = &Damage{s.file.Path(), 0, errAltered}
		}
		if err := visit(&c.Header); err != nil {
			return err
		}
	}
	return s.recordScrub(truncations, size, digest, damage)
}

func (s *Segment) recordScrub(truncations uint32, size int64, digest uint64, damage error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.truncations != truncations {
		return ErrTruncated
	}
	if errors.Is(damage, errAltered) {
		s.addFaults(Altered)
	}
	s.reportLocked(damage)
	if s.faults == 0 && s.digested < size {
		s.digested, s.digest = size, digest
	}
	return nil
}

package inspect

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/klamm/klamm/log/internal/segment"
)

// maxProblems bounds the problems reported for one segment.
const maxProblems = 10

// Segment sums up a .log file. Offsets and the time are -1 if it is empty.
type Segment struct {
	Path         string   `json:"path"`
	FirstOffset  int64    `json:"first_offset"`
	LastOffset   int64    `json:"last_offset"`
	Batches      int64    `json:"batches"`
	Records      int64    `json:"records"`
	Bytes        int64    `json:"bytes"`
	MaxTimestamp int64    `json:"max_timestamp"`
	Problems     []string `json:"problems"`
}

// Check reads a .log file in full, and compares its indexes with it. A missing
// index is no problem, since a broker builds it again.
func Check(path string) (Segment, error) {
	s := Segment{Path: path, FirstOffset: -1, LastOffset: -1, MaxTimestamp: -1, Problems: []string{}}
	base, _, _ := Kind(path)
	// The indexes are read first, so that a running broker can only add to the log what they lack.
	indexes := map[string][][]int64{}
	for _, kind := range []string{segment.IndexSuffix, segment.TimeIndexSuffix, segment.TxnIndexSuffix} {
		entries, err := ReadEntries(strings.TrimSuffix(path, segment.LogSuffix) + kind)
		indexes[kind] = entries.Rows
		if errors.Is(err, ErrDamaged) {
			s.problem("the %s file is %v", kind, err)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return s, err
		}
	}
	offsets := indexes[segment.IndexSuffix]
	err := Batches(path, func(b *Batch) error {
		s.add(b, base)
		if len(offsets) > 0 && offsets[0][1] == b.Position && offsets[0][0] >= b.FirstOffset {
			offsets = offsets[1:]
		}
		return nil
	})
	switch {
	case errors.Is(err, ErrDamaged):
		s.problem("%s is %v", filepath.Base(path), err)
	case err != nil:
		return s, err
	case len(offsets) > 0:
		s.problem("the .index file puts offset %d at byte %d, where no such batch begins", offsets[0][0], offsets[0][1])
	default:
		s.checkOrder(segment.IndexSuffix, indexes, 0, 0)
		s.checkOrder(segment.TimeIndexSuffix, indexes, 0, 1)
		s.checkOrder(segment.TxnIndexSuffix, indexes, 2, 2)
	}
	return s, nil
}

func (s *Segment) add(b *Batch, base int64) {
	s.Batches, s.Bytes = s.Batches+1, s.Bytes+int64(b.Bytes)
	if b.Damage != "" {
		s.problem("the batch at byte %d (offset %d) is damaged: %s", b.Position, b.FirstOffset, b.Damage)
		return
	}
	if b.FirstOffset < base {
		s.problem("offset %d is below the one in the file's name", b.FirstOffset)
	}
	if s.FirstOffset < 0 {
		s.FirstOffset = b.FirstOffset
	}
	s.LastOffset, s.MaxTimestamp = b.LastOffset, max(s.MaxTimestamp, b.MaxTimestamp)
	if b.Control == "" {
		s.Records += int64(b.Count)
	}
}

// checkOrder checks that one column of an index rises, and that another names offsets that the segment has.
func (s *Segment) checkOrder(kind string, indexes map[string][][]int64, rising, offset int) {
	rows := indexes[kind]
	for i, row := range rows {
		if i > 0 && row[rising] < rows[i-1][rising] || len(s.Problems) == 0 && row[offset] > s.LastOffset {
			s.problem("entry %d of the %s file is out of order or past the segment's end", i, kind)
			return
		}
	}
}

func (s *Segment) problem(format string, args ...any) {
	if len(s.Problems) < maxProblems {
		s.Problems = append(s.Problems, fmt.Sprintf(format, args...))
	}
}

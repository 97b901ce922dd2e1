package log

import (
	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/segment"
)

var noTimestampOffset = TimestampOffset{Timestamp: -1, Offset: -1, LeaderEpoch: -1}

// OffsetForTimestamp returns the first record, in offset order, whose timestamp
// is at least ms. It searches to the log's end, beyond the high watermark.
func (l *Log) OffsetForTimestamp(ms int64) (TimestampOffset, bool, error) {
	return l.lookUp(func(segments []*segment.Segment, start int64) (segment.Found, bool, error) {
		return findTime(segments, max(ms, 0), start)
	})
}

// OffsetOfMaxTimestamp returns the first record that has the log's highest timestamp.
func (l *Log) OffsetOfMaxTimestamp() (TimestampOffset, bool, error) {
	return l.lookUp(func(segments []*segment.Segment, start int64) (segment.Found, bool, error) {
		highest := int64(-1)
		for _, s := range segments {
			_, timestamp, _, err := s.Times()
			if err != nil {
				return segment.Found{}, false, err
			}
			highest = max(highest, timestamp)
		}
		if highest < 0 {
			return segment.Found{}, false, nil
		}
		if found, ok, err := findTime(segments, highest, start); ok || err != nil {
			return found, ok, err
		}
		// That record was deleted or compacted away, so the indexes cannot say.
		return scanForMaxTime(segments, start)
	})
}

func (l *Log) lookUp(find func([]*segment.Segment, int64) (segment.Found, bool, error)) (TimestampOffset, bool, error) {
	l.shape.RLock()
	defer l.shape.RUnlock()
	if err := l.usable(); err != nil {
		return noTimestampOffset, false, err
	}
	segments, start := l.currentSegments(), l.start.Load()
	found, ok, err := find(segments[segmentFor(segments, start):], start)
	if !ok || err != nil {
		return noTimestampOffset, false, l.failure(err)
	}
	return TimestampOffset(found), true, nil
}

func findTime(segments []*segment.Segment, timestamp, start int64) (segment.Found, bool, error) {
	for _, s := range segments {
		if found, ok, err := s.FindTime(timestamp, start); ok || err != nil {
			return found, ok, err
		}
	}
	return segment.Found{}, false, nil
}

func scanForMaxTime(segments []*segment.Segment, start int64) (segment.Found, bool, error) {
	best := segment.Found{Timestamp: -1}
	for _, s := range segments {
		err := s.Walk(start, func(c *segment.Cursor) (bool, error) {
			if c.MaxTimestamp <= best.Timestamp {
				return true, nil
			}
			b, err := c.Bytes()
			if err != nil {
				return false, err
			}
			return true, c.Each(b, func(r *batch.Record) error {
				if r.Offset >= start && r.Timestamp > best.Timestamp {
					best = segment.Found{Timestamp: r.Timestamp, Offset: r.Offset, LeaderEpoch: c.LeaderEpoch}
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

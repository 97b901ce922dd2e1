package log

import (
	"github.com/klamm/klamm/log/internal/segment"
)

var noTimestampOffset = TimestampOffset{Timestamp: -1, Offset: -1, LeaderEpoch: -1}

// OffsetForTimestamp returns the first record, in offset order, whose timestamp
// is at least ms. It searches to the log's end, beyond the high watermark.
func (l *Log) OffsetForTimestamp(ms int64) (TimestampOffset, bool, error) {
	return l.lookUp(func(segments segment.List, start int64) (segment.Found, bool, error) {
		return segments.FindTime(max(ms, 0), start)
	})
}

// OffsetOfMaxTimestamp returns the first record that has the log's highest timestamp (KIP-734).
func (l *Log) OffsetOfMaxTimestamp() (TimestampOffset, bool, error) {
	return l.lookUp(segment.List.FindMaxTime)
}

func (l *Log) lookUp(find func(segment.List, int64) (segment.Found, bool, error)) (TimestampOffset, bool, error) {
	l.segmentsMu.RLock()
	defer l.segmentsMu.RUnlock()
	if err := l.checkUsable(); err != nil {
		return noTimestampOffset, false, err
	}
	segments, start := l.currentSegments(), l.start.Load()
	found, ok, err := find(segments.From(start), start)
	if !ok || err != nil {
		return noTimestampOffset, false, l.handleError(err)
	}
	return TimestampOffset(found), true, nil
}

package log

import (
	"errors"
	"math"

	"github.com/klamm/klamm/log/internal/batch"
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

// maxPassedBatches bounds the markers and emptied batches that FirstRecordTime passes over.
const maxPassedBatches = 1000

var errNoRecordNear = errors.New("no record follows that offset closely")

// FirstRecordTime returns the timestamp of the first record from offset up to end that is not a transaction marker.
func (l *Log) FirstRecordTime(offset, end int64) (timestamp int64, ok bool, err error) {
	passed := 0
	found, ok, err := l.lookUp(func(segments segment.List, start int64) (first segment.Found, ok bool, err error) {
		from, done := max(offset, start), false
		for _, s := range segments.From(from) {
			if done || err != nil {
				break
			}
			err = s.Walk(max(from, s.Base), func(c *segment.Cursor) (more bool, err error) {
				if c.BaseOffset < end && !c.Has(batch.FlagControl) {
					first, ok, err = c.FirstRecord(math.MinInt64, from)
				}
				passed++
				done = ok || c.LastOffset+1 >= end || passed > maxPassedBatches
				return !done, err
			})
		}
		return first, ok, err
	})
	if !ok && err == nil && passed > maxPassedBatches {
		err = errNoRecordNear
	}
	return found.Timestamp, ok, err
}

package log

import (
	"errors"
	"fmt"
	"io"
	"math"
	"syscall"

	"github.com/klamm/klamm/log/internal/index"
	"github.com/klamm/klamm/log/internal/segment"
)

// Fetched is the result of a read. Its offsets were taken at one instant.
type Fetched struct {
	Span                                                    Span
	StartOffset, EndOffset, HighWatermark, LastStableOffset int64
	// Aborted lists the aborted transactions that overlap the span, under ToLastStable.
	Aborted []AbortedTransaction
	// More says that readable data lies beyond the span.
	More bool
}

// Span is a run of whole batches in one segment. It stays readable until
// Release, even if the segment is deleted. The zero Span is empty.
type Span struct {
	log     *Log
	batches segment.Range
}

// Len returns the span's size in bytes.
func (s Span) Len() int { return s.batches.Length }

// Release ends the use of the span. Call it once, whatever copies were made.
func (s Span) Release() { s.batches.Release() }

// ReadInto copies the span to the start of dst. It fails with ErrClosed if the
// log has been truncated meanwhile.
func (s Span) ReadInto(dst []byte) error {
	if s.Len() == 0 {
		return nil
	}
	if len(dst) < s.Len() {
		return io.ErrShortBuffer
	}
	return s.handleError(s.batches.ReadInto(dst[:s.Len()]))
}

// SendTo writes the span to a socket by sendfile. After an error the connection must be closed.
func (s Span) SendTo(conn syscall.RawConn) error {
	if s.Len() == 0 {
		return nil
	}
	return s.handleError(s.batches.SendTo(conn))
}

func (s Span) handleError(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: %w", ErrCorruptBatch, err)
	}
	return s.log.handleError(err)
}

// Read returns the batches from the one that holds offset, up to maxBytes and
// the isolation's limit. With atLeastOneBatch the first may exceed maxBytes.
// The offsets in Fetched are set even with an error. A read that begins at a
// damaged batch fails with ErrCorruptBatch.
func (l *Log) Read(offset int64, maxBytes int, upTo Isolation, atLeastOneBatch bool) (Fetched, error) {
	l.segmentsMu.RLock()
	defer l.segmentsMu.RUnlock()
	l.stateMu.Lock()
	f := Fetched{StartOffset: l.start.Load(), EndOffset: l.end.Load(), HighWatermark: l.highWatermark.Load(), LastStableOffset: l.stable.Load()}
	segments := l.segments
	l.stateMu.Unlock()
	if err := l.checkUsable(); err != nil {
		return f, err
	}
	if offset < f.StartOffset || offset > f.EndOffset {
		return f, fmt.Errorf("%w: %d, and %s holds [%d, %d)", ErrOffsetOutOfRange, offset, l.tp, f.StartOffset, f.EndOffset)
	}
	q := segment.Request{Offset: offset, Limit: f.EndOffset, MaxBytes: int64(min(max(maxBytes, 0), math.MaxInt32)), AtLeastOne: atLeastOneBatch}
	switch upTo {
	case ToHighWatermark:
		q.Limit = f.HighWatermark
	case ToLastStable:
		q.Limit = f.LastStableOffset
	case ToLogEnd:
	}
	if offset >= q.Limit {
		return f, nil
	}
	if upTo == ToLastStable && l.ProducersIncomplete() {
		return f, fmt.Errorf("%w: which transactions of %s were aborted is not known until it is repaired", ErrCorruptBatch, l.tp)
	}
	segments = segments.From(offset)
	if l.manifest.HasFaults.Load() && segments.HasFault(segment.NeedsRefetch) {
		return f, fmt.Errorf("%w: %s may show deleted records until its repair is over", ErrCorruptBatch, l.tp)
	}
	// Some clients, kafka-go among them, never get past a response that begins with an empty batch.
	// Others need one at the very end, to learn that nothing is left before it.
	q.SkipEmpty = upTo != ToLogEnd
	err := l.readSegments(&f, segments, q, upTo)
	if err == nil && q.SkipEmpty && f.Span.Len() == 0 && !f.More {
		q.SkipEmpty = false
		err = l.readSegments(&f, segments, q, upTo)
	}
	return f, l.handleError(err)
}

// readSegments fills f from the first of the segments that has batches to return.
func (l *Log) readSegments(f *Fetched, segments segment.List, q segment.Request, upTo Isolation) error {
	for offset := q.Offset; len(segments) > 0 && segments[0].Base < q.Limit; segments = segments[1:] {
		q.Offset = max(offset, segments[0].Base)
		run, outcome, err := segments[0].Read(q)
		if err != nil {
			return err
		}
		if run.Length == 0 && outcome == segment.AtSegmentEnd {
			continue
		}
		if run.Length > 0 && upTo == ToLastStable {
			if f.Aborted, err = l.abortedBetween(segments, q.Offset, run.Next); err != nil {
				run.Release()
				return err
			}
		}
		if run.Length > 0 {
			f.Span = Span{l, run}
		}
		f.More = outcome == segment.AtMaxBytes || outcome == segment.AtSegmentEnd && run.Next < q.Limit
		break
	}
	return nil
}

// abortedBetween lists the aborted transactions that overlap the offsets [from, to). Their markers may lie in any
// later segment, so the search remembers the sealed segments that have none, for the next read to pass over.
func (l *Log) abortedBetween(segments segment.List, from, to int64) (aborted []AbortedTransaction, err error) {
	if !l.manifest.HasFaults.Load() {
		segments = l.skipAbortFree(segments)
	}
	err = segments.Aborts(from, to, func(e index.Abort) {
		aborted = append(aborted, AbortedTransaction{e.ProducerID, e.FirstOffset})
	})
	return aborted, err
}

// skipAbortFree drops the leading sealed segments that have no abort marker. The caller holds segmentsMu.
func (l *Log) skipAbortFree(segments segment.List) segment.List {
	free, known := Extent{From: segments[0].Base}, l.abortFree.Load()
	if known != nil && known.From <= free.From && free.From < known.To {
		free.From = known.From
	}
	for len(segments) > 1 && !segments[0].HasAborts() {
		if base := segments[0].Base; known != nil && known.From <= base && base < known.To {
			segments = segments.From(known.To)
		} else {
			segments = segments[1:]
		}
	}
	if free.To = segments[0].Base; free.To > free.From && (known == nil || free != *known) {
		l.abortFree.Store(new(free))
	}
	return segments
}

// ReadPart is ReadInto for a piece of the span: it fills dst, starting that many bytes in.
func (s Span) ReadPart(dst []byte, from int) error {
	if from < 0 || from+len(dst) > s.Len() {
		return io.ErrUnexpectedEOF
	}
	if len(dst) == 0 {
		return nil
	}
	return s.handleError(s.batches.ReadPart(dst, from))
}

package log

import (
	"fmt"
	"slices"

	"github.com/klamm/klamm/log/internal/batch"
)

const scanBytes = 256 << 10

// Scan visits the records from an offset to the log's end at the time of the
// call, control and aborted records included. It begins no lower than the log's
// start. Key and Value are valid during the call only. No lock is held while
// visit runs, and its error ends the scan.
func (l *Log) Scan(from int64, visit func(Record) error) error {
	var buf []byte
	var visitErr error
	for end := l.EndOffset(); from < end; {
		from = max(from, l.StartOffset())
		f, err := l.Read(from, scanBytes, ToLogEnd, true)
		if err != nil && from < f.StartOffset {
			continue
		}
		if err != nil || f.Span.Len() == 0 {
			return err
		}
		buf, err = eachBatch(f.Span, buf, func(h *batch.Header, b []byte) error {
			if err := h.ParseWhole(b); err != nil {
				return err
			}
			return h.Each(b, func(r *batch.Record) error {
				if r.Offset >= from && r.Offset < end {
					visitErr = visit(Record{
						Offset: r.Offset, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value, Label: r.Label(),
						ProducerID: h.ProducerID, ProducerEpoch: h.ProducerEpoch, LeaderEpoch: h.LeaderEpoch,
						Transactional: h.Has(batch.FlagTransactional), Control: h.Has(batch.FlagControl),
					})
				}
				return visitErr
			})
		})
		if visitErr != nil {
			return visitErr
		}
		if err != nil {
			return l.handleError(err)
		}
		from = f.Span.batches.Next
	}
	return l.checkUsable()
}

// eachBatch reads a span into buf, releases it, and visits its batches.
func eachBatch(span Span, buf []byte, visit func(*batch.Header, []byte) error) ([]byte, error) {
	buf = slices.Grow(buf[:0], span.Len())[:span.Len()]
	err := span.ReadInto(buf)
	span.Release()
	var h batch.Header
	for rest := buf; len(rest) > 0 && err == nil; rest = rest[h.Size:] {
		if err = h.Parse(rest); err == nil && h.Size > len(rest) {
			err = batch.ErrShort
		}
		if err != nil {
			break
		}
		err = visit(&h, rest[:h.Size])
	}
	return buf, err
}

// ReadConverted is Read for consumers of message format 0 or 1. It returns the
// messages themselves, and an empty Span. Record headers and transaction markers
// are left out, and zstd fails with ErrUnsupportedCompression. If any message is
// returned the first is whole, even when converting took it past maxBytes.
func (l *Log) ReadConverted(offset int64, maxBytes int, upTo Isolation, atLeastOneBatch bool, format int8) ([]byte, Fetched, error) {
	if format != 0 && format != 1 {
		return nil, Fetched{}, fmt.Errorf("%w: there is no old message format %d", ErrInvalidRecord, format)
	}
	var buf, converted []byte
	for {
		// Converting costs memory, so a large request is answered in parts.
		f, err := l.Read(offset, min(maxBytes, 1<<20), upTo, atLeastOneBatch)
		span := f.Span
		f.Span = Span{}
		if err != nil || span.Len() == 0 {
			return nil, f, err
		}
		full := false
		buf, err = eachBatch(span, buf, func(h *batch.Header, b []byte) error {
			if full {
				return nil
			}
			// The messages get new checksums, which would hide damage, so verify the old one.
			if err := h.ParseWhole(b); err != nil {
				return err
			}
			longer, err := h.Downgrade(converted, b, format, offset)
			if err != nil {
				full = len(converted) > 0
				if full {
					return nil // The next read begins here and reports it.
				}
				return err
			}
			fits := fittingMessages(longer, len(converted), maxBytes)
			converted, full = longer[:fits], fits < len(longer)
			return nil
		})
		if err != nil {
			return nil, f, err
		}
		f.More = f.More || full
		if len(converted) > 0 || !f.More {
			return converted, f, nil
		}
		offset = span.batches.Next // Only markers and emptied batches so far.
	}
}

// fittingMessages returns how many bytes of whole messages fit in maxBytes,
// given that the first size bytes do. The first message always fits.
func fittingMessages(messages []byte, size, maxBytes int) int {
	var h batch.Header
	for h.Parse(messages[size:]) == nil && (size == 0 || size+h.Size <= maxBytes) {
		size += h.Size
	}
	return size
}

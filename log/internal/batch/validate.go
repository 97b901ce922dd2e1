package batch

import (
	"errors"
	"fmt"
	"math"

	"github.com/klamm/klamm/log/internal/codec"
)

// Rules says what a producer may send and how it is to be stored.
type Rules struct {
	MaxBytes int64
	// Timestamps other than -1 must lie in [EarliestTime, LatestTime].
	EarliestTime, LatestTime int64
	Levels                   codec.Levels
	// Codec replaces the producer's if ForceCodec is set.
	Codec                                        codec.Codec
	ForceCodec                                   bool
	RequireKey, AllowLegacy, AllowZstd, Internal bool
	LogAppendTime                                bool
}

// validate is Validate for a batch that decompresses to at most limit bytes.
func (h *Header) validate(b []byte, rules *Rules, limit int) ([]byte, error) {
	if len(b) == 0 {
		return nil, fmt.Errorf("%w: there are no records", ErrInvalidRecord)
	}
	if err := h.parseIncoming(b, rules); err != nil {
		return nil, err
	}
	if h.needsSlot(limit) {
		decompressSlots <- struct{}{}
		defer func() { <-decompressSlots }()
	}
	if h.Magic < 2 {
		return h.upgrade(b, rules, limit)
	}
	if err := h.checkHeader(len(b), rules); err != nil {
		return nil, err
	}
	// Tools that mirror whole batches pass on flags that only a broker may set.
	sent := h.Attributes
	h.Attributes &^= FlagLogAppendTime | FlagDeleteHorizon
	body, buf, err := h.body(b, limit)
	if err != nil {
		return nil, err
	}
	defer recycle(buf)

	maxTime, numbered, err := h.checkRecords(body, rules)
	if err != nil {
		return nil, err
	}
	if target := rules.target(h.Codec()); !numbered || target != h.Codec() && !h.Has(FlagControl) {
		return h.rebuild(body, target, rules)
	}
	if maxTime != h.MaxTimestamp || h.Attributes != sent {
		h.MaxTimestamp = maxTime
		h.WriteHeaderAndCRC(b)
	}
	return b, nil
}

// checkRecords returns the highest timestamp, and whether the offsets count up from zero.
func (h *Header) checkRecords(body []byte, rules *Rules) (maxTime int64, numbered bool, err error) {
	var r Record
	var rejected *RecordsError
	at, maxTime, numbered := 0, int64(math.MinInt64), true
	for i := range h.Count {
		next, timeDelta, hasKey := decodeFast(body, at, i)
		timestamp := h.BaseTimestamp + timeDelta
		if next < 0 {
			next = h.decode(body, at, &r)
			if next < 0 {
				return 0, false, errMalformed(i)
			}
			timestamp, hasKey, numbered = r.Timestamp, r.Key != nil, numbered && r.Offset == int64(i)
		}
		if !rules.allows(hasKey, timestamp) {
			rejected = rules.reject(rejected, hasKey, timestamp, i)
		}
		at, maxTime = next, max(maxTime, timestamp)
	}
	if at != len(body) {
		return 0, false, errSurplus(h.Count)
	}
	if rejected != nil {
		return 0, false, rejected
	}
	return maxTime, numbered, nil
}

// decodeFast is decode for the usual record, several times faster: it has the expected
// offset, no headers, and no number of more than two bytes. For any other, valid
// or not, it returns a negative position.
func decodeFast(body []byte, at int, index int32) (next int, timeDelta int64, hasKey bool) {
	if len(body)-at < 16 {
		return -1, 0, false
	}
	// These are zigzag numbers: twice the value, or odd if it is negative. A null length is 1.
	front := (*[16]byte)(body[at:])
	length, start := twoBytes(front[0], front[1], 0)
	time, n := twoBytes(front[(start+1)&15], front[(start+2)&15], start+1)
	offset, n := twoBytes(front[n&15], front[(n+1)&15], n)
	key, n := twoBytes(front[n&15], front[(n+1)&15], n)
	next, n = at+start+length>>1, at+n+key>>1
	if next > len(body) || n+2 > next {
		return -1, 0, false
	}
	value, n := twoBytes(body[n], body[n+1], n)
	if length|time|offset|key|value >= 1<<14 || length&1 != 0 || offset != 2*int(index) ||
		key&1 != 0 && key != 1 || value&1 != 0 && value != 1 || n+value>>1 != next-1 || body[next-1] != 0 {
		return -1, 0, false
	}
	return next, int64(time>>1 ^ -(time & 1)), key != 1
}

// twoBytes reads an unsigned varint at a position. One that is longer gives 1<<14 or more.
func twoBytes(first, second byte, at int) (value, next int) {
	if first < 0x80 {
		return int(first), at + 1
	}
	return int(first&0x7f) | int(second)<<7, at + 2
}

func (h *Header) parseIncoming(b []byte, rules *Rules) error {
	switch err := h.ParseWhole(b); {
	case errors.Is(err, ErrShort):
		return fmt.Errorf("%w: the batch is cut short", ErrInvalidRecord) // Resending would not help.
	case err != nil:
		return err
	case int64(h.Size) > rules.MaxBytes:
		return rules.tooLarge(h.Size)
	case h.Magic < 2 && !rules.AllowLegacy:
		return fmt.Errorf("%w: this request version needs message format 2, not %d", ErrInvalidRecord, h.Magic)
	case h.Codec() > codec.Zstd:
		return fmt.Errorf("%w: unknown compression type %d", ErrInvalidRecord, h.Codec())
	case h.Codec() == codec.Zstd && !rules.AllowZstd:
		return fmt.Errorf("%w: zstd needs Produce version 7", ErrUnsupportedCompression)
	case h.Has(FlagLogAppendTime) && rules.LogAppendTime:
		return fmt.Errorf("%w: only the broker may set the timestamp type LogAppendTime", ErrInvalidTimestamp)
	}
	return nil
}

func (h *Header) checkHeader(size int, rules *Rules) error {
	var problem string
	switch {
	case h.Size != size:
		problem = "a partition may be sent only one batch per request"
	case h.BaseOffset != 0:
		problem = fmt.Sprintf("the base offset is %d, not 0", h.BaseOffset)
	case h.Count <= 0 || h.LastOffset != int64(h.Count)-1:
		problem = fmt.Sprintf("the batch declares %d records and %d offsets", h.Count, h.LastOffset+1)
	case h.Has(FlagControl) && !rules.Internal:
		problem = "clients may not write control records"
	case h.ProducerID >= 0 && h.BaseSequence < 0 && !rules.Internal:
		problem = fmt.Sprintf("producer %d sent sequence number %d", h.ProducerID, h.BaseSequence)
	case h.ProducerID >= 0 && h.ProducerEpoch < 0:
		problem = fmt.Sprintf("producer %d sent epoch %d", h.ProducerID, h.ProducerEpoch)
	case h.ProducerID < 0 && h.Has(FlagTransactional):
		problem = "a transactional batch has no producer id"
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", ErrInvalidRecord, problem)
}

func (rules *Rules) allows(hasKey bool, timestamp int64) bool {
	return (hasKey || !rules.RequireKey) && (timestamp >= rules.EarliestTime && timestamp <= rules.LatestTime || timestamp == -1)
}

// reject adds a record to an error, which may be nil. As in Kafka, a bad timestamp takes precedence over a missing key.
func (rules *Rules) reject(r *RecordsError, hasKey bool, timestamp int64, index int32) *RecordsError {
	if r == nil {
		r = new(RecordsError)
	}
	if len(r.Records) < maxRejected {
		r.Records = append(r.Records, index)
	}
	switch lacksKey := !hasKey && rules.RequireKey; {
	case lacksKey && r.error == nil:
		r.error = fmt.Errorf("%w: record %d has no key, which a compacted topic needs", ErrInvalidRecord, index)
	case !lacksKey && !errors.Is(r.error, ErrInvalidTimestamp):
		r.error = fmt.Errorf("%w: record %d has timestamp %d, outside [%d, %d]",
			ErrInvalidTimestamp, index, timestamp, rules.EarliestTime, rules.LatestTime)
	}
	return r
}

func (rules *Rules) tooLarge(size int) error {
	return fmt.Errorf("%w: %d bytes, and max.message.bytes is %d", ErrTooLarge, size, rules.MaxBytes)
}

func (rules *Rules) target(sent codec.Codec) codec.Codec {
	if rules.ForceCodec {
		return rules.Codec
	}
	return sent
}

// rebuild renumbers the checked records in body and compresses them with target.
func (h *Header) rebuild(body []byte, target codec.Codec, rules *Rules) ([]byte, error) {
	w := NewBuilder(*h, HeaderSize+len(body))
	err := h.eachIn(body, func(r *Record) error {
		r.Offset = int64(w.Header.Count)
		w.Add(r)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return h.finish(&w, target, rules)
}

// upgrade turns a set of old messages into one batch.
func (h *Header) upgrade(b []byte, rules *Rules, limit int) ([]byte, error) {
	w := NewBuilder(Anonymous(0), HeaderSize+len(b))
	add := func(r *Record) error {
		if !rules.allows(r.Key != nil, r.Timestamp) {
			return rules.reject(nil, r.Key != nil, r.Timestamp, w.Header.Count)
		}
		if len(w.buf)+len(r.Key)+len(r.Value) > limit {
			return errInflated(limit)
		}
		r.Offset = int64(w.Header.Count)
		w.Add(r)
		return nil
	}
	sent := codec.None
	for ; len(b) > 0; b = b[h.Size:] {
		if err := h.parseIncoming(b, rules); err != nil {
			return nil, err
		}
		if h.Magic == 2 {
			return nil, fmt.Errorf("%w: message formats are mixed", ErrInvalidRecord)
		}
		if h.Codec() != codec.None {
			sent = h.Codec()
		}
		if err := h.eachLegacy(b, limit, add); err != nil {
			return nil, err
		}
	}
	return h.finish(&w, rules.target(sent), rules)
}

func (h *Header) finish(w *Builder, target codec.Codec, rules *Rules) ([]byte, error) {
	b, err := w.Finish(target, rules.Levels)
	if err != nil {
		return nil, err
	}
	if int64(len(b)) > rules.MaxBytes {
		return nil, rules.tooLarge(len(b))
	}
	*h = w.Header
	return b, nil
}

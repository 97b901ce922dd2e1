package batch

import (
	"fmt"
	"math"
	"runtime"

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
}

// inflating bounds how many batches are held decompressed at once.
var inflating = make(chan struct{}, 2*runtime.GOMAXPROCS(0))

// Validate checks what a producer sent and returns it as one batch of format 2
// at offset 0, described by h. Where it can, it works in place and returns b.
func (h *Header) Validate(b []byte, rules *Rules) ([]byte, error) {
	if len(b) == 0 {
		return nil, fmt.Errorf("%w: there are no records", ErrInvalidRecord)
	}
	if err := h.parseIncoming(b, rules); err != nil {
		return nil, err
	}
	if h.Magic < 2 || h.Codec() != codec.None {
		inflating <- struct{}{}
		defer func() { <-inflating }()
	}
	if h.Magic < 2 {
		return h.upgrade(b, rules)
	}
	if err := h.checkHeader(len(b), rules); err != nil {
		return nil, err
	}
	body, buf, err := h.body(b, MaxIncomingBytes)
	if err != nil {
		return nil, err
	}
	defer recycle(buf)

	var r Record
	at, maxTime, numbered := 0, int64(math.MinInt64), true
	for i := range h.Count {
		if at = h.decode(body, at, &r); at < 0 {
			return nil, errMalformed(i)
		}
		if !rules.allows(&r) {
			return nil, rules.refusal(&r, i)
		}
		maxTime = max(maxTime, r.Timestamp)
		numbered = numbered && r.Offset == int64(i)
	}
	if at != len(body) {
		return nil, errSurplus(h.Count)
	}
	if target := rules.target(h.Codec()); !numbered || target != h.Codec() && !h.Has(FlagControl) {
		return h.rebuild(body, target, rules)
	}
	if maxTime != h.MaxTimestamp || h.Has(FlagDeleteHorizon) {
		h.MaxTimestamp = maxTime
		h.Attributes &^= FlagDeleteHorizon
		h.Seal(b)
	}
	return b, nil
}

func (h *Header) parseIncoming(b []byte, rules *Rules) error {
	if err := h.ParseWhole(b); err != nil {
		return err
	}
	switch {
	case int64(h.Size) > rules.MaxBytes:
		return rules.tooLarge(h.Size)
	case h.Magic < 2 && !rules.AllowLegacy:
		return fmt.Errorf("%w: this request version needs message format 2, not %d", ErrInvalidRecord, h.Magic)
	case h.Codec() > codec.Zstd:
		return fmt.Errorf("%w: unknown compression type %d", ErrInvalidRecord, h.Codec())
	case h.Codec() == codec.Zstd && !rules.AllowZstd:
		return fmt.Errorf("%w: zstd needs Produce version 7", ErrUnsupportedCompression)
	case h.Has(FlagLogAppendTime):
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

func (rules *Rules) allows(r *Record) bool {
	return (r.Key != nil || !rules.RequireKey) &&
		(r.Timestamp >= rules.EarliestTime && r.Timestamp <= rules.LatestTime || r.Timestamp == -1)
}

func (rules *Rules) refusal(r *Record, index int32) error {
	if r.Key == nil && rules.RequireKey {
		return fmt.Errorf("%w: record %d has no key, which a compacted topic needs", ErrInvalidRecord, index)
	}
	return fmt.Errorf("%w: record %d has timestamp %d, outside [%d, %d]",
		ErrInvalidTimestamp, index, r.Timestamp, rules.EarliestTime, rules.LatestTime)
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
	template := *h
	template.Attributes &^= FlagDeleteHorizon
	w := NewBuilder(template, HeaderSize+len(body))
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
func (h *Header) upgrade(b []byte, rules *Rules) ([]byte, error) {
	w := NewBuilder(Anonymous(0), HeaderSize+len(b))
	add := func(r *Record) error {
		if !rules.allows(r) {
			return rules.refusal(r, w.Header.Count)
		}
		if len(w.buf)+len(r.Key)+len(r.Value) > MaxIncomingBytes {
			return fmt.Errorf("%w: it decompresses to more than %d bytes", ErrTooLarge, MaxIncomingBytes)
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
		if err := h.eachLegacy(b, MaxIncomingBytes, add); err != nil {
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

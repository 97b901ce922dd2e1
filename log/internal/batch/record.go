package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/klamm/klamm/log/internal/codec"
)

// Limits on the decompressed size of one batch. A stored batch may have been
// accepted by a Java broker, which has no limit.
const (
	MaxIncomingBytes = 128 << 20
	maxStoredBytes   = 1 << 30
	maxPooledBytes   = 8 << 20
)

// Record is one record. Its slices alias the batch or a scratch buffer.
type Record struct {
	Offset, Timestamp int64
	Key, Value        []byte
	// Headers is the encoded header count and list. Nil means none.
	Headers []byte
}

// Labelled returns the Headers of a record with one header, whose value is null.
// The empty name gives none.
func Labelled(name string) []byte {
	if name == "" {
		return nil
	}
	headers := binary.AppendVarint(binary.AppendVarint(nil, 1), int64(len(name)))
	return binary.AppendVarint(append(headers, name...), -1)
}

// Label returns the name of the first header, or "".
func (r *Record) Label() string {
	_, at := varint(r.Headers, 0)
	name, _ := varbytes(r.Headers, at)
	return string(name)
}

var scratch = sync.Pool{New: func() any { return new([]byte) }}

func recycle(buf *[]byte) {
	if buf != nil && cap(*buf) <= maxPooledBytes {
		scratch.Put(buf)
	} else if buf != nil && cap(*buf) == largeScratchBytes {
		largeScratch.Put(buf)
	}
}

// inflate decompresses into a pooled buffer, which the caller recycles.
func inflate(c codec.Codec, src []byte, limit int) (*[]byte, error) {
	pool := &scratch
	if limit == MaxIncomingBytes {
		pool = &largeScratch
	}
	buf := pool.Get().(*[]byte)
	out, err := c.Decompress(*buf, src, limit)
	if err != nil {
		recycle(buf)
		if errors.Is(err, codec.ErrLimit) {
			return nil, errInflated(limit)
		}
		return nil, fmt.Errorf("%w: cannot decompress it: %s", ErrInvalidRecord, err.Error())
	}
	*buf = out
	return buf, nil
}

// body returns the uncompressed records of a format 2 batch, and the buffer to recycle.
func (h *Header) body(b []byte, limit int) ([]byte, *[]byte, error) {
	if h.Codec() == codec.None || h.Size == HeaderSize {
		return b[HeaderSize:h.Size], nil, nil
	}
	buf, err := inflate(h.Codec(), b[HeaderSize:h.Size], limit)
	if err != nil {
		return nil, nil, err
	}
	return *buf, buf, nil
}

// Each visits the records of the stored batch b, of any format. The record is
// valid during the call only.
func (h *Header) Each(b []byte, visit func(*Record) error) error {
	if h.Magic < 2 {
		return h.eachLegacy(b, maxStoredBytes, visit)
	}
	body, buf, err := h.body(b, maxStoredBytes)
	if err != nil {
		return err
	}
	defer recycle(buf)
	return h.eachIn(body, visit)
}

func (h *Header) eachIn(body []byte, visit func(*Record) error) error {
	var r Record
	at := 0
	for i := range h.Count {
		at = h.decode(body, at, &r)
		if at < 0 {
			return errMalformed(i)
		}
		if h.Has(FlagLogAppendTime) {
			r.Timestamp = h.MaxTimestamp
		}
		if err := visit(&r); err != nil {
			return err
		}
	}
	if at != len(body) {
		return errSurplus(h.Count)
	}
	return nil
}

func errMalformed(index int32) error {
	return fmt.Errorf("%w: record %d of the batch is malformed or missing", ErrInvalidRecord, index)
}

func errSurplus(count int32) error {
	return fmt.Errorf("%w: bytes remain after the %d records the batch declares", ErrInvalidRecord, count)
}

// varint reads a zigzag number at b[at:]. Here and below, a negative position
// means failure and passes through, so that a caller checks only once.
func varint(b []byte, at int) (value int64, next int) {
	var u uint64
	for shift := uint(0); uint(at) < uint(len(b)) && shift < 64; shift += 7 {
		c := b[at]
		at++
		u |= uint64(c&0x7f) << shift
		if c < 0x80 {
			return int64(u>>1) ^ -int64(u&1), at
		}
	}
	return 0, -1
}

func varbytes(b []byte, at int) (value []byte, next int) {
	n, at := varint(b, at)
	switch {
	case at < 0 || n < -1 || n > int64(len(b)-at):
		return nil, -1
	case n == -1:
		return nil, at
	}
	return b[at : at+int(n)], at + int(n)
}

// decode reads the record at body[at:] and returns where the next begins.
func (h *Header) decode(body []byte, at int, r *Record) int {
	length, at := varint(body, at)
	if at < 0 || length < 1 || length > int64(len(body)-at) {
		return -1
	}
	b := body[:at+int(length)]
	timeDelta, at := varint(b, at+1) // After the unused attributes.
	offsetDelta, at := varint(b, at)
	r.Timestamp, r.Offset = h.BaseTimestamp+timeDelta, h.BaseOffset+offsetDelta
	r.Key, at = varbytes(b, at)
	r.Value, at = varbytes(b, at)
	if at == len(b)-1 && b[at] == 0 {
		r.Headers = nil
		return len(b)
	}
	if at < 0 {
		return -1
	}
	r.Headers = b[at:]
	count, at := varint(b, at)
	for ; count > 0; count-- {
		var name []byte
		name, at = varbytes(b, at)
		if name == nil {
			return -1
		}
		_, at = varbytes(b, at)
	}
	if count < 0 || at != len(b) {
		return -1
	}
	return at
}

// Builder assembles a batch of format 2.
type Builder struct {
	// Header supplies the base offset, flags, epoch and producer. Add maintains the rest.
	Header Header
	buf    []byte
}

// NewBuilder starts a batch like the template. Under FlagDeleteHorizon the
// template's base timestamp is kept, and under FlagLogAppendTime its maximum.
func NewBuilder(template Header, sizeHint int) Builder {
	template.Count = 0
	template.Attributes &^= codecMask
	return Builder{Header: template, buf: make([]byte, HeaderSize, max(sizeHint, HeaderSize))}
}

// Add appends a record, whose offset must exceed the previous one's.
func (w *Builder) Add(r *Record) {
	h := &w.Header
	if h.Count == 0 && !h.Has(FlagDeleteHorizon) {
		h.BaseTimestamp = r.Timestamp
	}
	if !h.Has(FlagLogAppendTime) && (h.Count == 0 || r.Timestamp > h.MaxTimestamp) {
		h.MaxTimestamp = r.Timestamp
	}
	h.Count++
	h.LastOffset = max(h.LastOffset, r.Offset)

	var frontSpace [1 + 3*binary.MaxVarintLen64]byte
	var middleSpace [binary.MaxVarintLen64]byte
	front := binary.AppendVarint(frontSpace[:1], r.Timestamp-h.BaseTimestamp)
	front = binary.AppendVarint(front, r.Offset-h.BaseOffset)
	front = binary.AppendVarint(front, nullableLength(r.Key))
	middle := binary.AppendVarint(middleSpace[:0], nullableLength(r.Value))
	headers := r.Headers
	if headers == nil {
		headers = []byte{0}
	}
	w.buf = binary.AppendVarint(w.buf, int64(len(front)+len(r.Key)+len(middle)+len(r.Value)+len(headers)))
	w.buf = append(append(w.buf, front...), r.Key...)
	w.buf = append(append(append(w.buf, middle...), r.Value...), headers...)
}

func nullableLength(b []byte) int64 {
	if b == nil {
		return -1
	}
	return int64(len(b))
}

// Plain returns the batch uncompressed.
func (w *Builder) Plain() []byte {
	w.Header.WriteHeaderAndCRC(w.buf)
	return w.buf
}

// Finish returns the batch compressed with c, unless it is empty.
func (w *Builder) Finish(c codec.Codec, levels codec.Levels) ([]byte, error) {
	if c == codec.None || w.Header.Count == 0 {
		return w.Plain(), nil
	}
	b, err := c.Compress(make([]byte, HeaderSize, HeaderSize+len(w.buf)/2), w.buf[HeaderSize:], levels)
	if err != nil {
		return nil, err
	}
	w.Header.Attributes |= int16(c)
	w.Header.WriteHeaderAndCRC(b)
	return b, nil
}

// Anonymous returns the header of an empty batch with no producer, epoch or time.
func Anonymous(baseOffset int64) Header {
	return Header{
		BaseOffset: baseOffset, LastOffset: baseOffset, BaseTimestamp: -1, MaxTimestamp: -1,
		ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1, LeaderEpoch: -1, Magic: 2,
	}
}

// Marker is the content of a control batch that ends a transaction.
type Marker struct {
	// Present is false for a data batch, an unknown control type or a marker that compaction emptied.
	Present, Commit  bool
	CoordinatorEpoch int32
}

// Marker reads the transaction marker in the batch b, if it holds one.
func (h *Header) Marker(b []byte) (Marker, error) {
	if !h.Has(FlagControl) {
		return Marker{}, nil
	}
	var m Marker
	err := h.Each(b, func(r *Record) error {
		if len(r.Key) < 4 {
			return fmt.Errorf("%w: a control record has a key of %d bytes", ErrInvalidRecord, len(r.Key))
		}
		kind := big.Uint16(r.Key[2:])
		if kind > 1 {
			return nil
		}
		if len(r.Value) < 6 {
			return fmt.Errorf("%w: a transaction marker has a value of %d bytes", ErrInvalidRecord, len(r.Value))
		}
		m = Marker{Present: true, Commit: kind == 1, CoordinatorEpoch: int32(big.Uint32(r.Value[2:]))}
		return nil
	})
	return m, err
}

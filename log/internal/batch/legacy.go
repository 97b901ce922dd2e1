package batch

import (
	"fmt"
	"hash/crc32"

	"github.com/klamm/klamm/log/internal/codec"
)

// A message of format 0 or 1 is: offset, length, CRC-32, magic, attributes,
// timestamp (format 1 only), key and value, each with an int32 length.
//
// A compressed message wraps others in its value and bears the last one's
// offset. Inner offsets are absolute in format 0 and relative in format 1.
const (
	legacyCRCAt, legacyAttributesAt, legacyTimeAt = 12, 17, 18
)

func legacyKeyAt(magic int8) int { return legacyTimeAt + 8*int(magic) }

func legacyCodec(c codec.Codec, magic int8) codec.Codec {
	if c == codec.LZ4 && magic == 0 {
		return codec.LegacyLZ4
	}
	return c
}

func (h *Header) parseLegacy(b []byte) error {
	magic, size := h.Magic, h.Size
	if size < legacyKeyAt(magic)+8 {
		return fmt.Errorf("%w: length %d is less than a message", ErrCorrupt, size-prefixSize)
	}
	if len(b) < legacyKeyAt(magic) {
		return ErrShort
	}
	*h = Anonymous(h.BaseOffset)
	h.Magic, h.Size, h.Count = magic, size, 1
	h.CRC = big.Uint32(b[legacyCRCAt:])
	h.Attributes = int16(b[legacyAttributesAt] & codecMask)
	if magic == 1 {
		h.Attributes |= int16(b[legacyAttributesAt] & FlagLogAppendTime)
		h.MaxTimestamp = int64(big.Uint64(b[legacyTimeAt:]))
		h.BaseTimestamp = h.MaxTimestamp
	}
	return nil
}

func sizedBytes(b []byte) (value, rest []byte, ok bool) {
	if len(b) < 4 {
		return nil, nil, false
	}
	n, b := int(int32(big.Uint32(b))), b[4:]
	switch {
	case n < -1 || n > len(b):
		return nil, nil, false
	case n == -1:
		return nil, b, true
	}
	return b[:n], b[n:], true
}

func (h *Header) decodeLegacy(b []byte, r *Record) error {
	key, rest, keyOK := sizedBytes(b[legacyKeyAt(h.Magic):h.Size])
	value, rest, valueOK := sizedBytes(rest)
	if !keyOK || !valueOK || len(rest) > 0 {
		return fmt.Errorf("%w: a message's key and value do not match its length", ErrInvalidRecord)
	}
	*r = Record{Offset: h.LastOffset, Timestamp: h.MaxTimestamp, Key: key, Value: value}
	return nil
}

func (h *Header) eachLegacy(b []byte, limit int, visit func(*Record) error) error {
	var r Record
	if err := h.decodeLegacy(b, &r); err != nil {
		return err
	}
	switch h.Codec() {
	case codec.None:
		return visit(&r)
	case codec.Zstd:
		return fmt.Errorf("%w: zstd needs message format 2", ErrUnsupportedCompression)
	default:
	}
	buf, err := inflate(legacyCodec(h.Codec(), h.Magic), r.Value, limit)
	if err != nil {
		return err
	}
	defer recycle(buf)
	if len(*buf) == 0 {
		return fmt.Errorf("%w: a compressed message is empty", ErrInvalidRecord)
	}
	var inner Header
	for rest := *buf; len(rest) > 0; rest = rest[inner.Size:] {
		if err := inner.ParseWhole(rest); err != nil {
			return err
		}
		if inner.Magic != h.Magic || inner.Codec() != codec.None {
			return fmt.Errorf("%w: a compressed message holds one that is compressed or of another format", ErrInvalidRecord)
		}
	}
	var shift int64
	if h.Magic == 1 {
		shift = h.LastOffset - inner.LastOffset
	}
	for rest := *buf; len(rest) > 0; rest = rest[inner.Size:] {
		if err := inner.Parse(rest); err != nil {
			return err
		}
		if err := inner.decodeLegacy(rest, &r); err != nil {
			return err
		}
		r.Offset += shift
		if h.Has(FlagLogAppendTime) {
			r.Timestamp = h.MaxTimestamp
		}
		if err := visit(&r); err != nil {
			return err
		}
	}
	return nil
}

func appendLegacy(dst []byte, magic int8, attributes int16, r *Record) []byte {
	start := len(dst)
	dst = big.AppendUint64(dst, uint64(r.Offset))
	dst = big.AppendUint64(dst, 0) // Length and checksum.
	dst = append(dst, byte(magic), byte(attributes))
	if magic == 1 {
		dst = big.AppendUint64(dst, uint64(r.Timestamp))
	}
	dst = append(big.AppendUint32(dst, uint32(nullableLength(r.Key))), r.Key...)
	dst = append(big.AppendUint32(dst, uint32(nullableLength(r.Value))), r.Value...)
	message := dst[start:]
	big.PutUint32(message[lengthAt:], uint32(len(message)-prefixSize))
	big.PutUint32(message[legacyCRCAt:], crc32.ChecksumIEEE(message[MagicAt:]))
	return dst
}

// Downgrade appends the batch b in format 0 or 1, leaving out records below
// the offset from. Headers and control batches have no place in those formats.
func (h *Header) Downgrade(dst, b []byte, magic int8, from int64) ([]byte, error) {
	switch {
	case h.Magic <= magic:
		return append(dst, b[:h.Size]...), nil
	case h.Has(FlagControl):
		return dst, nil
	case h.Codec() == codec.Zstd:
		return nil, fmt.Errorf("%w: zstd needs message format 2", ErrUnsupportedCompression)
	}
	var attributes int16
	if magic == 1 {
		attributes = h.Attributes & FlagLogAppendTime
	}
	compressed := h.Codec() != codec.None
	var inner []byte
	wrapper, first := Record{Timestamp: -1}, int64(-1)
	err := h.Each(b, func(r *Record) error {
		switch {
		case r.Offset < from:
		case !compressed:
			dst = appendLegacy(dst, magic, attributes, r)
		default:
			if first < 0 {
				first = r.Offset
			}
			wrapper.Offset, wrapper.Timestamp = r.Offset, max(wrapper.Timestamp, r.Timestamp)
			if magic == 1 {
				r.Offset -= first
			}
			inner = appendLegacy(inner, magic, 0, r)
		}
		return nil
	})
	if err != nil || inner == nil {
		return dst, err
	}
	if wrapper.Value, err = legacyCodec(h.Codec(), magic).Compress(nil, inner, codec.Levels{}); err != nil {
		return nil, err
	}
	return appendLegacy(dst, magic, attributes|int16(h.Codec()), &wrapper), nil
}

package codec

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"

	"github.com/klauspost/compress/snappy"
)

// Java frames snappy as the xerial library does: a magic, two big-endian
// version numbers, then blocks with a length each. Other clients send one bare block.
var xerialHeader = []byte{0x82, 'S', 'N', 'A', 'P', 'P', 'Y', 0, 0, 0, 0, 1, 0, 0, 0, 1}

const (
	xerialMagicSize = 8
	xerialBlockSize = 32 << 10
	// maxSnappyRatio is above what the format can reach: 64 bytes from a 3-byte copy.
	maxSnappyRatio = 32
)

func unsnappy(buf, src []byte, limit int) ([]byte, error) {
	if len(src) < len(xerialHeader) || !bytes.HasPrefix(src, xerialHeader[:xerialMagicSize]) {
		return appendSnappyBlock(buf, src, limit)
	}
	for src = src[len(xerialHeader):]; len(src) > 0; {
		if len(src) < 4 || int64(binary.BigEndian.Uint32(src)) > int64(len(src)-4) {
			return nil, io.ErrUnexpectedEOF
		}
		end := 4 + int(binary.BigEndian.Uint32(src))
		var err error
		if buf, err = appendSnappyBlock(buf, src[4:end], limit); err != nil {
			return nil, err
		}
		src = src[end:]
	}
	return buf, nil
}

func appendSnappyBlock(buf, block []byte, limit int) ([]byte, error) {
	size, err := snappy.DecodedLen(block)
	switch {
	case err != nil:
		return nil, err
	case size > limit-len(buf):
		return nil, ErrLimit
	case size > len(block)*maxSnappyRatio:
		return nil, snappy.ErrCorrupt
	}
	start := len(buf)
	buf = slices.Grow(buf, size)[:start+size]
	// The lenient decoder also accepts S2, which no consumer could read.
	_, err = snappy.DecodeStrict(buf[start:], block)
	return buf, err
}

func appendSnappy(dst, src []byte) []byte {
	dst = append(dst, xerialHeader...)
	for block := range slices.Chunk(src, xerialBlockSize) {
		dst = slices.Grow(dst, 4+snappy.MaxEncodedLen(len(block)))
		encoded := snappy.Encode(dst[len(dst)+4:cap(dst)], block)
		dst = binary.BigEndian.AppendUint32(dst, uint32(len(encoded)))
		dst = dst[:len(dst)+len(encoded)]
	}
	return dst
}

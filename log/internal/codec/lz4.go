package codec

import (
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"slices"

	"github.com/pierrec/lz4/v4"
)

// The LZ4 frame is handled here and only its blocks by the library: that
// decodes straight into the caller's buffer, refuses what Java consumers
// refuse, and allows for the checksum mistake of message format 0.
const (
	lz4Magic           = 0x184D2204
	lz4Version         = 1 << 6
	lz4Independent     = 1 << 5
	lz4BlockChecksums  = 1 << 4
	lz4ContentSize     = 1 << 3
	lz4ContentChecksum = 1 << 2
	lz4Stored          = 1 << 31
	lz4SmallestBlock   = 4 // Size code of 64 KiB.
	lz4DefaultLevel    = 9 // Kafka's default, which selects the fast compressor.
	maxLZ4Ratio        = 255
)

var (
	errLZ4Header   = errors.New("lz4: bad or unsupported frame header")
	errLZ4Checksum = errors.New("lz4: checksum mismatch")
	errLZ4Block    = errors.New("lz4: bad block size")
	little         = binary.LittleEndian
)

func lz4Header(src []byte, legacy bool) (flags byte, blockSize int, rest []byte, err error) {
	if len(src) < 7 || little.Uint32(src) != lz4Magic {
		return 0, 0, nil, errLZ4Header
	}
	flags, code, end := src[4], src[5]>>4, 6
	if flags&lz4ContentSize != 0 {
		end += 8
	}
	const optional = lz4BlockChecksums | lz4ContentSize | lz4ContentChecksum
	if flags&^optional != lz4Version|lz4Independent || src[5]&0x8f != 0 || code < lz4SmallestBlock || len(src) <= end {
		return 0, 0, nil, errLZ4Header
	}
	if !legacy && src[end] != byte(xxh32(src[4:end])>>8) {
		return 0, 0, nil, errLZ4Checksum
	}
	return flags, 1 << (8 + 2*code), src[end+1:], nil
}

func unlz4(buf, src []byte, limit int, legacy bool) ([]byte, error) {
	flags, blockSize, src, err := lz4Header(src, legacy)
	if err != nil {
		return nil, err
	}
	for {
		if len(src) < 4 {
			return nil, io.ErrUnexpectedEOF
		}
		word := little.Uint32(src)
		size := int(word &^ lz4Stored)
		src = src[4:]
		if size == 0 {
			break
		}
		if size > blockSize || size > len(src) {
			return nil, errLZ4Block
		}
		block := src[:size]
		src = src[size:]
		if flags&lz4BlockChecksums != 0 {
			if len(src) < 4 || little.Uint32(src) != xxh32(block) {
				return nil, errLZ4Checksum
			}
			src = src[4:]
		}
		if word&lz4Stored != 0 {
			buf = append(buf, block...)
		} else {
			room := min(blockSize, size*maxLZ4Ratio)
			buf = slices.Grow(buf, room)
			n, err := lz4.UncompressBlock(block, buf[len(buf):len(buf)+room])
			if err != nil {
				return nil, err
			}
			buf = buf[:len(buf)+n]
		}
		if len(buf) > limit {
			return nil, ErrLimit
		}
	}
	if flags&lz4ContentChecksum != 0 {
		if len(src) < 4 || little.Uint32(src) != xxh32(buf) {
			return nil, errLZ4Checksum
		}
		src = src[4:]
	}
	if len(src) > 0 {
		return nil, errors.New("lz4: bytes after the frame")
	}
	return buf, nil
}

func appendLZ4(dst, src []byte, level int, legacy bool) ([]byte, error) {
	summed := len(dst) + 4
	if legacy {
		summed = len(dst) // Format 0 wrongly includes the magic.
	}
	dst = append(little.AppendUint32(dst, lz4Magic), lz4Version|lz4Independent, lz4SmallestBlock<<4)
	dst = append(dst, byte(xxh32(dst[summed:])>>8))
	for block := range slices.Chunk(src, 64<<10) {
		dst = slices.Grow(dst, 4+lz4.CompressBlockBound(len(block)))
		room := dst[len(dst)+4 : cap(dst)]
		var n int
		var err error
		if level <= 0 || level == lz4DefaultLevel {
			n, err = lz4.CompressBlock(block, room, nil)
		} else {
			n, err = lz4.CompressBlockHC(block, room, lz4.CompressionLevel(1)<<(min(level, 17)-1), nil, nil)
		}
		switch {
		case err != nil:
			return nil, err
		case n == 0 || n >= len(block):
			dst = append(little.AppendUint32(dst, uint32(len(block))|lz4Stored), block...)
		default:
			dst = little.AppendUint32(dst, uint32(n))[:len(dst)+4+n]
		}
	}
	return little.AppendUint32(dst, 0), nil
}

// xxh32 is the 32-bit xxHash with seed 0, which the lz4 library does not export.
func xxh32(b []byte) uint32 {
	const p1, p2, p3, p4, p5 uint32 = 2654435761, 2246822519, 3266489917, 668265263, 374761393
	h, length := p5, uint32(len(b))
	if len(b) >= 16 {
		v1, v2, v3, v4 := p1, p2, uint32(0), uint32(0)
		v1 += p2
		v4 -= p1
		for ; len(b) >= 16; b = b[16:] {
			v1 = bits.RotateLeft32(v1+little.Uint32(b)*p2, 13) * p1
			v2 = bits.RotateLeft32(v2+little.Uint32(b[4:])*p2, 13) * p1
			v3 = bits.RotateLeft32(v3+little.Uint32(b[8:])*p2, 13) * p1
			v4 = bits.RotateLeft32(v4+little.Uint32(b[12:])*p2, 13) * p1
		}
		h = bits.RotateLeft32(v1, 1) + bits.RotateLeft32(v2, 7) + bits.RotateLeft32(v3, 12) + bits.RotateLeft32(v4, 18)
	}
	for h += length; len(b) >= 4; b = b[4:] {
		h = bits.RotateLeft32(h+little.Uint32(b)*p3, 17) * p4
	}
	for _, c := range b {
		h = bits.RotateLeft32(h+uint32(c)*p5, 11) * p1
	}
	h = (h ^ h>>15) * p2
	h = (h ^ h>>13) * p3
	return h ^ h>>16
}

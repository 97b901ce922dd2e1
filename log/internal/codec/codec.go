// Package codec compresses and decompresses records in the four framings that
// Kafka uses. Decompression never produces more than the caller's limit.
//
// It keeps only pooled scratch state and is safe for concurrent use.
package codec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// Codec is a compression type, numbered as in a batch's attributes.
type Codec int8

// The codecs. LegacyLZ4 is LZ4 with the wrong header checksum of message
// format 0; it never appears in attributes.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
	LegacyLZ4 Codec = -1
)

// Levels holds Kafka's compression.<codec>.level settings. Zero means the default.
type Levels struct{ Gzip, LZ4, Zstd int }

// ErrLimit means that the data inflates beyond the limit.
var ErrLimit = errors.New("decompressed size exceeds the limit")

// Named returns the codec that a value of compression.type forces, if any.
func Named(name string) (c Codec, forced bool) {
	switch name {
	case "uncompressed":
		return None, true
	case "gzip":
		return Gzip, true
	case "snappy":
		return Snappy, true
	case "lz4":
		return LZ4, true
	case "zstd":
		return Zstd, true
	}
	return None, false
}

// Decompress returns the content of src, reusing buf's memory.
func (c Codec) Decompress(buf, src []byte, limit int) ([]byte, error) {
	buf = buf[:0]
	switch c {
	case Gzip:
		return gunzip(buf, src, limit)
	case Snappy:
		return unsnappy(buf, src, limit)
	case LZ4, LegacyLZ4:
		return unlz4(buf, src, limit, c == LegacyLZ4)
	case Zstd:
		return unzstd(buf, src, limit)
	default:
		return nil, fmt.Errorf("unknown codec %d", c)
	}
}

// Compress appends the compressed form of src to dst.
func (c Codec) Compress(dst, src []byte, levels Levels) ([]byte, error) {
	switch c {
	case None:
		return append(dst, src...), nil
	case Gzip:
		return appendGzip(dst, src, levels.Gzip)
	case Snappy:
		return appendSnappy(dst, src), nil
	case LZ4, LegacyLZ4:
		return appendLZ4(dst, src, levels.LZ4, c == LegacyLZ4)
	case Zstd:
		return appendZstd(dst, src, levels.Zstd)
	default:
		return nil, fmt.Errorf("unknown codec %d", c)
	}
}

type gzipReader struct {
	gzip.Reader
	source bytes.Reader
}

var (
	gzipReaders = sync.Pool{New: func() any { return new(gzipReader) }}
	gzipWriters [gzip.BestCompression + 1]sync.Pool // By level; 0 is the default.
)

func gunzip(buf, src []byte, limit int) ([]byte, error) {
	r := gzipReaders.Get().(*gzipReader)
	defer gzipReaders.Put(r)
	defer r.source.Reset(nil)
	r.source.Reset(src)
	if err := r.Reset(&r.source); err != nil {
		return nil, err
	}
	for {
		buf = slices.Grow(buf, 32<<10)
		n, err := r.Read(buf[len(buf):cap(buf)])
		buf = buf[:len(buf)+n]
		switch {
		case len(buf) > limit:
			return nil, ErrLimit
		case errors.Is(err, io.EOF):
			return buf, nil
		case err != nil:
			return nil, err
		}
	}
}

func appendGzip(dst, src []byte, level int) ([]byte, error) {
	pool := &gzipWriters[0]
	if level >= gzip.BestSpeed && level <= gzip.BestCompression {
		pool = &gzipWriters[level]
	} else {
		level = gzip.DefaultCompression
	}
	out := bytes.NewBuffer(dst)
	w, ok := pool.Get().(*gzip.Writer)
	if ok {
		w.Reset(out)
	} else {
		var err error
		if w, err = gzip.NewWriterLevel(out, level); err != nil {
			return nil, err
		}
	}
	defer pool.Put(w)
	_, err := w.Write(src)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

type zstdReader struct {
	*zstd.Decoder
	limit int
}

var (
	zstdReaders sync.Pool
	zstdWriters [zstd.SpeedUltraCompression + 1]sync.Pool
)

func unzstd(buf, src []byte, limit int) ([]byte, error) {
	r, ok := zstdReaders.Get().(*zstdReader)
	if !ok || r.limit != limit {
		d, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(uint64(limit)))
		if err != nil {
			return nil, err
		}
		r = &zstdReader{d, limit}
	}
	defer zstdReaders.Put(r)
	buf, err := r.DecodeAll(src, buf)
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, zstd.ErrWindowSizeExceeded) || len(buf) > limit {
		return nil, ErrLimit
	}
	return buf, err
}

func appendZstd(dst, src []byte, level int) ([]byte, error) {
	speed := zstd.SpeedDefault
	if level != 0 {
		speed = min(zstd.EncoderLevelFromZstd(level), zstd.SpeedUltraCompression)
	}
	w, ok := zstdWriters[speed].Get().(*zstd.Encoder)
	if !ok {
		var err error
		w, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(speed), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
		if err != nil {
			return nil, err
		}
	}
	defer zstdWriters[speed].Put(w)
	return w.EncodeAll(src, dst), nil
}

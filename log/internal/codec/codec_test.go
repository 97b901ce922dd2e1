package codec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/pierrec/lz4/v4"
)

var all = []Codec{Gzip, Snappy, LZ4, LegacyLZ4, Zstd}

// sample is text followed by noise, so that some blocks compress and some do not.
func sample() []byte {
	random := rand.NewChaCha8([32]byte{})
	var b []byte
	for len(b) < 70_000 {
		b = fmt.Appendf(b, `{"id":%d,"name":"user-%d"}`, random.Uint64()%1000, random.Uint64()%50)
	}
	noise := make([]byte, 130_000)
	_, _ = random.Read(noise)
	return append(b, noise...)
}

func TestRoundTripUpToTheLimitAndNoFurther(t *testing.T) {
	plain := sample()
	for _, c := range all {
		packed, err := c.Compress([]byte("x"), plain, Levels{})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := c.Decompress(nil, packed[1:], len(plain)); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("codec %d: %v", c, err)
		}
		if _, err := c.Decompress(nil, packed[1:], len(plain)-1); !errors.Is(err, ErrLimit) {
			t.Errorf("codec %d past the limit: %v", c, err)
		}
		if _, err := c.Decompress(nil, packed[1:len(packed)-1], len(plain)); err == nil {
			t.Errorf("codec %d accepts a cut stream", c)
		}
	}
}

func TestLevelsTakeEffect(t *testing.T) {
	plain := sample()[:70_000]
	for _, c := range []Codec{Gzip, LZ4, Zstd} {
		quick, err1 := c.Compress(nil, plain, Levels{Gzip: 1, LZ4: 9, Zstd: 1})
		thorough, err2 := c.Compress(nil, plain, Levels{Gzip: 9, LZ4: 12, Zstd: 19})
		got, err3 := c.Decompress(nil, thorough, len(plain))
		if err := errors.Join(err1, err2, err3); err != nil || len(thorough) >= len(quick) || !bytes.Equal(got, plain) {
			t.Errorf("codec %d: %d bytes quickly, %d thoroughly: %v", c, len(quick), len(thorough), err)
		}
	}
}

func TestEveryLevelThatKafkaAllowsWorks(t *testing.T) {
	plain := sample()[:2000]
	for _, level := range []int{-131072, -1, 0, 1, 2, 3, 6, 9, 10, 17, 22} {
		for _, c := range all {
			packed, err1 := c.Compress(nil, plain, Levels{level, level, level})
			got, err2 := c.Decompress(nil, packed, len(plain))
			if err := errors.Join(err1, err2); err != nil || !bytes.Equal(got, plain) {
				t.Errorf("codec %d at level %d: %v", c, level, err)
			}
		}
	}
}

func TestFramesAgreeWithTheLibraries(t *testing.T) {
	plain := sample()
	var framed bytes.Buffer
	w := lz4.NewWriter(&framed)
	err := w.Apply(lz4.BlockChecksumOption(true), lz4.ChecksumOption(true), lz4.SizeOption(uint64(len(plain))))
	_, writeErr := w.Write(plain)
	if err := errors.Join(err, writeErr, w.Close()); err != nil {
		t.Fatal(err)
	}
	for i, theirs := range []struct {
		Codec
		packed []byte
	}{{LZ4, framed.Bytes()}, {Snappy, snappy.Encode(nil, plain)}, {Snappy, xerial.Encode(nil, plain)}} {
		if got, err := theirs.Decompress(nil, theirs.packed, len(plain)); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("their frame %d: %v", i, err)
		}
	}
	ours, _ := LZ4.Compress(nil, plain, Levels{})
	if got, err := io.ReadAll(lz4.NewReader(bytes.NewReader(ours))); err != nil || !bytes.Equal(got, plain) {
		t.Errorf("our lz4: %v", err)
	}
	ours, _ = Snappy.Compress(nil, plain, Levels{})
	if got, err := xerial.Decode(ours); err != nil || !bytes.Equal(got, plain) {
		t.Errorf("our snappy: %v", err)
	}
	// One literal, a copy, and a copy at distance zero, which only S2 allows.
	if _, err := Snappy.Decompress(nil, []byte{9, 0, 'a', 1, 1, 1, 0}, 9); err == nil {
		t.Error("S2 passes for snappy")
	}
	ours, _ = LegacyLZ4.Compress(nil, plain, Levels{})
	if _, err := LZ4.Decompress(nil, ours, len(plain)); !errors.Is(err, errLZ4Checksum) {
		t.Errorf("the checksum of format 0 outside format 0: %v", err)
	}
}

func FuzzDecompress(f *testing.F) {
	for i, c := range all {
		packed, _ := c.Compress(nil, sample()[:500], Levels{})
		f.Add(uint8(i), packed)
	}
	f.Fuzz(func(t *testing.T, which uint8, packed []byte) {
		const limit = 1 << 16
		if got, err := all[int(which)%len(all)].Decompress(nil, packed, limit); err == nil && len(got) > limit {
			t.Fatalf("got %d bytes", len(got))
		}
	})
}

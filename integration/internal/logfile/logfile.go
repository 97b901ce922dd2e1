// Package logfile reads record batches straight from a replica's folder. It shares
// no code with the broker, so that it can judge what the broker wrote.
package logfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const headerBytes = 61

// Batch is one record batch, as stored.
type Batch []byte

// FirstOffset is the offset of its first record.
func (b Batch) FirstOffset() int64 { return int64(binary.BigEndian.Uint64(b)) }

// NextOffset is the offset after its last record.
func (b Batch) NextOffset() int64 {
	return b.FirstOffset() + int64(binary.BigEndian.Uint32(b[23:])) + 1
}

// LeaderEpoch is the epoch in which it was written.
func (b Batch) LeaderEpoch() int32 { return int32(binary.BigEndian.Uint32(b[12:])) }

// Codec is 0 for none, then gzip, snappy, lz4 and zstd.
func (b Batch) Codec() int { return int(b[22] & 7) }

// Records is how many records it holds.
func (b Batch) Records() int { return int(binary.BigEndian.Uint32(b[57:])) }

// Split returns the whole batches at the start of data.
func Split(data []byte) (batches []Batch) {
	for len(data) >= headerBytes {
		size := 12 + int(binary.BigEndian.Uint32(data[8:]))
		if size < headerBytes || size > len(data) {
			break
		}
		batches, data = append(batches, Batch(data[:size])), data[size:]
	}
	return batches
}

// Files lists the files in dir that end in suffix, such as ".log", in offset order.
func Files(dir, suffix string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var paths []string
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == suffix {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

// Read returns the whole batches of all the segments in dir.
func Read(dir string) (batches []Batch, err error) {
	segments, err := Files(dir, ".log")
	if err != nil {
		return nil, err
	}
	for _, segment := range segments {
		data, err := os.ReadFile(segment)
		if err != nil {
			return nil, err
		}
		batches = append(batches, Split(data)...)
	}
	return batches, nil
}

// End is the offset after the last of the batches, or 0 if there is none.
func End(batches []Batch) int64 {
	if len(batches) == 0 {
		return 0
	}
	return batches[len(batches)-1].NextOffset()
}

// Compare checks that two replicas hold every offset from start up to end, in the same bytes.
func Compare(a, b []Batch, start, end int64) error {
	outside := func(batch Batch) bool { return batch.NextOffset() <= start || batch.FirstOffset() >= end }
	a, b = slices.DeleteFunc(slices.Clone(a), outside), slices.DeleteFunc(slices.Clone(b), outside)
	for i, next := 0, start; next < end; i++ {
		if i == len(a) || i == len(b) || a[i].FirstOffset() > next || b[i].FirstOffset() > next {
			return fmt.Errorf("offset %d is missing from one of them", next)
		}
		if !bytes.Equal(a[i], b[i]) {
			return fmt.Errorf("they differ at offset %d: %d bytes of leader epoch %d against %d bytes of epoch %d",
				next, len(a[i]), a[i].LeaderEpoch(), len(b[i]), b[i].LeaderEpoch())
		}
		next = a[i].NextOffset()
	}
	if len(a) != len(b) {
		return fmt.Errorf("they hold %d and %d batches below offset %d", len(a), len(b), end)
	}
	return nil
}

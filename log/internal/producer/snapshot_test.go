package producer

import (
	"bytes"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/klamm/klamm/log/internal/batch"
)

func FuzzSnapshot(f *testing.F) {
	var s State
	f.Add(s.Snapshot())
	s.Apply(&batch.Header{ProducerID: 7, BaseOffset: 3, LastOffset: 5, Attributes: batch.FlagTransactional}, batch.Marker{})
	s.Apply(&batch.Header{ProducerID: 8, BaseOffset: 6, LastOffset: 6}, batch.Marker{Present: true, CoordinatorEpoch: 2})
	f.Add(s.Snapshot())
	f.Fuzz(func(t *testing.T, content []byte) {
		if content = slices.Clone(content); len(content) >= snapshotHeader {
			big.PutUint32(content[crcAt:], crc32.Checksum(content[countAt:], castagnoli))
		}
		first, err := Restore(content, 10)
		if err != nil {
			return
		}
		second, err := Restore(first.Snapshot(), 10)
		if err != nil || !bytes.Equal(first.Snapshot(), second.Snapshot()) || first.FirstOpen() != second.FirstOpen() {
			t.Fatalf("%+v came back as %+v: %v", first.All(), second.All(), err)
		}
	})
}

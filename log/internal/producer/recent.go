package producer

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
)

// Kafka's snapshot has room for a producer's last batch only, though five may be retried. After a restart
// a retry of an earlier one would be refused as out of order, and the client would then store it twice.
// So klamm keeps the five beside the snapshot: entries of a fixed size, and a CRC-32C of them all.

type recentEntry struct {
	ID      int64
	Epoch   int16
	Count   int8
	Batches [retainedBatches]Written
}

// Recent encodes the batches of the producers that have more than one, or returns nil.
func (s *State) Recent() []byte {
	var entries []recentEntry
	for _, id := range s.idsWith(2) {
		p := s.producers[id]
		entries = append(entries, recentEntry{p.ID, p.Epoch, p.count, p.recent})
	}
	if len(entries) == 0 {
		return nil
	}
	b, _ := binary.Append(nil, big, entries) // the type has a fixed size
	return big.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// RestoreRecent adds to a restored state the batches before each producer's last. What is
// damaged is ignored, and so is a list that does not hold that last batch, as Kafka would leave it.
func (s *State) RestoreRecent(b []byte) {
	size := len(b) - crc32.Size
	if size < 0 || crc32.Checksum(b[:size], castagnoli) != big.Uint32(b[size:]) {
		return
	}
	entries := make([]recentEntry, size/binary.Size(recentEntry{}))
	if _, err := binary.Decode(b, big, entries); err != nil {
		return
	}
	for _, e := range entries {
		p := s.producers[e.ID]
		if p == nil || p.Epoch != e.Epoch || p.count != 1 || e.Count < 0 || e.Count > retainedBatches {
			continue
		}
		last := p.recent[0]
		if i := slices.IndexFunc(e.Batches[:e.Count], func(w Written) bool { return w.LastOffset == last.LastOffset && w.LastSequence == last.LastSequence }); i >= 0 {
			p.count = int8(copy(p.recent[:], e.Batches[i:e.Count]))
		}
	}
}

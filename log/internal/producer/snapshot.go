package producer

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
)

// A .snapshot file is a version, a CRC-32C of all that follows it, a count and the entries.
const (
	snapshotVersion                = 1
	crcAt, countAt, snapshotHeader = 2, 6, 10
	snapshotEntrySize              = 46
)

// ErrBadSnapshot means that a snapshot is damaged or of an unknown version.
var ErrBadSnapshot = errors.New("damaged producer snapshot")

var (
	big        = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Snapshot encodes the state. The format has room for each producer's last batch only.
func (s *State) Snapshot() []byte {
	b := make([]byte, snapshotHeader, snapshotHeader+len(s.producers)*snapshotEntrySize)
	for _, id := range s.idsWith(0) {
		p := s.producers[id]
		last := p.Last()
		b = big.AppendUint64(b, uint64(p.ID))
		b = big.AppendUint16(b, uint16(p.Epoch))
		b = big.AppendUint32(b, uint32(last.LastSequence))
		b = big.AppendUint64(b, uint64(last.LastOffset))
		b = big.AppendUint32(b, uint32(last.OffsetDelta))
		b = big.AppendUint64(b, uint64(p.LastTimestamp))
		b = big.AppendUint32(b, uint32(p.CoordinatorEpoch))
		b = big.AppendUint64(b, uint64(p.TransactionStart))
	}
	big.PutUint16(b, snapshotVersion)
	big.PutUint32(b[countAt:], uint32(len(s.producers)))
	big.PutUint32(b[crcAt:], crc32.Checksum(b[countAt:], castagnoli))
	return b
}

// Restore decodes a snapshot of the state below offset.
func Restore(b []byte, offset int64) (State, error) {
	if len(b) < snapshotHeader || big.Uint16(b) != snapshotVersion ||
		big.Uint32(b[crcAt:]) != crc32.Checksum(b[countAt:], castagnoli) ||
		int64(big.Uint32(b[countAt:]))*snapshotEntrySize != int64(len(b)-snapshotHeader) {
		return State{}, ErrBadSnapshot
	}
	var s State
	for e := range slices.Chunk(b[snapshotHeader:], snapshotEntrySize) {
		p := &Producer{
			ID:               int64(big.Uint64(e)),
			Epoch:            int16(big.Uint16(e[8:])),
			LastTimestamp:    int64(big.Uint64(e[26:])),
			CoordinatorEpoch: int32(big.Uint32(e[34:])),
			TransactionStart: int64(big.Uint64(e[38:])),
		}
		if p.ID < 0 || s.producers[p.ID] != nil {
			return State{}, ErrBadSnapshot
		}
		if last := int64(big.Uint64(e[14:])); last >= 0 {
			p.recent[0], p.count = Written{last, p.LastTimestamp, int32(big.Uint32(e[10:])), int32(big.Uint32(e[22:]))}, 1
		}
		if p.TransactionStart >= 0 {
			s.open = append(s.open, p.TransactionStart)
		}
		s.add(p)
		s.appliedTo = offset
	}
	slices.Sort(s.open)
	return s, nil
}

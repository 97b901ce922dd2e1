// Package manifest is the checksummed record of what one log should hold. Kafka's
// files cannot tell a lost segment from retention or compaction, nor a flipped bit
// in a checkpoint from a real value.
//
// A saved manifest must be true after any crash: a segment's entry is written after its files
// are synced, and durably removed before they are changed. So a manifest may describe less
// than the log holds, and never more.
//
// A File's atomic fields, and its methods on the purged and cleaned offsets, are safe for concurrent use.
// The rest is for one goroutine at a time.
package manifest

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"

	"github.com/klamm/klamm/log/internal/segment"
)

const version = 1

// ErrUnreadable means that a manifest is damaged, or of a later version.
var ErrUnreadable = errors.New("the manifest is damaged")

// Offsets is the part of a manifest that is about the whole log.
type Offsets struct {
	Start int64
	// Deleted is the offset below which records are known to have been deleted by retention or DeleteRecords.
	Deleted int64
	// Cleaned is the first offset not compacted. Below Purged, compaction may have dropped tombstones or markers.
	Cleaned, Purged int64
}

// Manifest is the file's content. Entries is in the order of the segments.
type Manifest struct {
	TopicID [16]byte
	Offsets
	Entries []segment.ManifestEntry
}

type header struct {
	Version uint16
	TopicID [16]byte
	Offsets
}

// Equal compares every field.
func (m Manifest) Equal(other Manifest) bool {
	return m.TopicID == other.TopicID && m.Offsets == other.Offsets && slices.Equal(m.Entries, other.Entries)
}

// Empty reports whether the manifest records nothing that needs a file.
func (m Manifest) Empty() bool { return m.Offsets == Offsets{} && len(m.Entries) == 0 }

// Without returns the manifest without the entries of the segments that begin in [from, to).
func (m Manifest) Without(from, to int64) Manifest {
	m.Entries = slices.DeleteFunc(slices.Clone(m.Entries), func(c segment.ManifestEntry) bool { return from <= c.Base && c.Base < to })
	return m
}

// Encode returns the header, the entries and a CRC-32 of both, all big-endian.
func (m Manifest) Encode() []byte {
	// These types have a fixed size, so nothing can fail.
	b, _ := binary.Append(nil, binary.BigEndian, header{version, m.TopicID, m.Offsets})
	b, _ = binary.Append(b, binary.BigEndian, m.Entries)
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

// Decode reads what Encode wrote.
func Decode(b []byte) (Manifest, error) {
	if len(b) < crc32.Size || crc32.ChecksumIEEE(b[:len(b)-crc32.Size]) != binary.BigEndian.Uint32(b[len(b)-crc32.Size:]) {
		return Manifest{}, ErrUnreadable
	}
	var h header
	n, err := binary.Decode(b, binary.BigEndian, &h)
	if err != nil || h.Version != version || n > len(b)-crc32.Size {
		return Manifest{}, ErrUnreadable
	}
	m := Manifest{h.TopicID, h.Offsets, make([]segment.ManifestEntry, (len(b)-crc32.Size-n)/binary.Size(segment.ManifestEntry{}))}
	if _, err := binary.Decode(b[n:], binary.BigEndian, m.Entries); err != nil {
		return Manifest{}, ErrUnreadable
	}
	return m, nil
}

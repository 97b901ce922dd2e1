package segment

import (
	"errors"
	"hash/crc32"
	"math/bits"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/index"
)

// Faults is what is wrong with a segment. Any of them calls for a repair.
type Faults uint8

// The kinds of fault.
const (
	// BadBatch: a batch failed its checks.
	BadBatch Faults = 1 << iota
	// Shortened: the file has lost its end, or is gone.
	Shortened
	// Altered: the file is not what was written, though each batch may look right. None of it is served.
	Altered
	// BadAborts: the transaction index is not what was written, and is not used.
	BadAborts
	// NeedsRefetch: the segment is sound, but must be fetched again, so that its compaction agrees with a repaired one. Until then it is not served.
	NeedsRefetch
	// ReplayIncomplete: the producer state was derived while some of its batches could not be read.
	// So that state, and the transaction indexes of later segments, may be wrong.
	ReplayIncomplete

	// AnyFault matches every kind.
	AnyFault = ^Faults(0)
)

var (
	errShortened = errors.New("the file has lost its end")
	errAltered   = errors.New("the file is not the one that was written")
	errBadAborts = errors.New("its transaction index is not the one that was written")
)

// ManifestEntry is what a segment's files are known to hold durably. Its fields are written to the manifest in this order.
type ManifestEntry struct {
	Base, Size int64
	// Digest sums Fingerprint over the batches in the first Digested bytes.
	Digested int64
	Digest   uint64
	// AbortsSum is the checksum of the first Aborts entries of the transaction index.
	Aborts    int32
	AbortsSum uint32
	// Sealed says that the entry covers the whole segment.
	Sealed bool
	Faults Faults
}

// Fingerprint covers a batch's offset and leader epoch, which its checksum leaves out, as well as that checksum.
func Fingerprint(h *batch.Header) uint64 {
	const odd = 0x9e3779b97f4a7c15
	mixed := (uint64(h.BaseOffset) + 1) * odd
	mixed = (bits.RotateLeft64(mixed, 29) ^ uint64(h.CRC)<<32 ^ uint64(uint32(h.LeaderEpoch))) * odd
	return mixed ^ mixed>>32
}

// integrity is what is known about a segment's damage.
type integrity struct {
	// entry is the last that was made or restored, if hasEntry is set.
	entry    ManifestEntry
	hasEntry bool
	faults   Faults
	// firstDamage is where a BadBatch begins, or 0 if that is not known.
	firstDamage int64
	digested    int64
	digest      uint64
	// repairableBelow is how far a repair came before it found no copy.
	repairableBelow int64
}

// RepairableBelow returns the offset before which a failed repair has found every record, or 0.
func (s *Segment) RepairableBelow() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.repairableBelow
}

// SetRepairableBelow records where a repair has failed.
func (s *Segment) SetRepairableBelow(offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.repairableBelow = offset
}

// Faults returns what has been found wrong.
func (s *Segment) Faults() Faults {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.faults
}

// AddFaults marks the segment for repair.
func (s *Segment) AddFaults(faults Faults) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.addFaults(faults)
}

// ClearFaults removes faults that no longer apply.
func (s *Segment) ClearFaults(faults Faults) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults &^= faults
}

// MarkReplayed records that the producer state was rebuilt from this segment. If it is damaged, that adds ReplayIncomplete.
func (s *Segment) MarkReplayed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.faults&(BadBatch|Shortened|Altered) != 0 {
		s.addFaults(ReplayIncomplete)
	}
}

func (s *Segment) addFaults(faults Faults) {
	s.faults |= faults
	if faults != 0 && s.folder.OnFault != nil {
		s.folder.OnFault()
	}
}

// ManifestEntry returns the segment's entry, if it has one. durable says that all it holds has been synced, and extends the entry to that.
func (s *Segment) ManifestEntry(durable bool) (entry ManifestEntry, known bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if durable && (!s.hasEntry || !s.entry.Sealed) && s.faults&(Shortened|Altered|BadAborts) == 0 {
		next := ManifestEntry{Base: s.Base, Size: s.size, Sealed: s.limit != Unsealed, Aborts: int32(s.aborts.Len())}
		if next.AbortsSum, err = s.sumAborts(s.aborts.Len()); err != nil {
			return entry, false, err
		}
		s.entry, s.hasEntry = next, true
	}
	if s.digested <= s.entry.Size {
		s.entry.Digested, s.entry.Digest = s.digested, s.digest
	}
	s.entry.Faults = s.faults
	return s.entry, s.hasEntry, nil
}

func (s *Segment) sumAborts(count int) (sum uint32, err error) {
	var buf []byte
	err = s.aborts.Visit(0, func(e index.Abort) bool {
		count--
		if count >= 0 {
			buf = e.AppendTo(buf[:0])
			sum = crc32.Update(sum, crc32.IEEETable, buf)
		}
		return count > 0
	})
	return sum, err
}

// RestoreManifestEntry gives a newly opened segment its saved entry, and adds a fault if the sizes differ.
// An active segment that is too short is left to recovery.
// In a compacted log a shorter file may be an older one, which lacks more than its end.
func (s *Segment) RestoreManifestEntry(entry ManifestEntry, compacted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.limit == Unsealed {
		entry.Sealed = false
		if s.size < entry.Size {
			return
		}
	}
	s.entry, s.hasEntry, s.digested, s.digest = entry, true, entry.Digested, entry.Digest
	s.addFaults(entry.Faults)
	switch {
	case s.size == entry.Size, s.size > entry.Size && !entry.Sealed:
	case s.size < entry.Size && (!compacted || s.size == 0):
		s.addFaults(Shortened)
	default:
		s.addFaults(Altered)
	}
}

// AbortsMatchManifest reports whether the transaction index is the one that the manifest entry describes.
func (s *Segment) AbortsMatchManifest() (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.hasEntry {
		return true, nil
	}
	count := int(s.entry.Aborts)
	if s.aborts.Len() < count || s.entry.Sealed && (s.aborts.Len() > count || s.aborts.HasPartialEntry()) {
		return false, nil
	}
	sum, err := s.sumAborts(count)
	return sum == s.entry.AbortsSum, err
}

// readError says why an offset cannot be read, whatever the file holds. The caller holds s.mu.
func (s *Segment) readError(offset int64) error {
	switch {
	case s.faults&Altered != 0:
		return &Damage{s.file.Path(), 0, errAltered}
	case (s.cutShort || s.faults&Shortened != 0) && offset >= s.next:
		return &Damage{s.file.Path(), s.size, errShortened}
	}
	return nil
}

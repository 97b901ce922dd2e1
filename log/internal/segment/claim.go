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
	// Outdated: the segment is sound, but is to be fetched again, to agree with one that is repaired. Until then it is not served.
	Outdated
	// Unreplayed: the producer state was derived while some of its batches could not be read.
	// So that state, and the transaction indexes of later segments, may be wrong.
	Unreplayed
)

var (
	errShortened = errors.New("the file has lost its end")
	errAltered   = errors.New("the file is not the one that was written")
	errBadAborts = errors.New("its transaction index is not the one that was written")
)

// Claim is what a segment's files are known to hold durably. It has a fixed size.
type Claim struct {
	Base, Size int64
	// Digest sums Fingerprint over the batches in the first Digested bytes.
	Digested int64
	Digest   uint64
	// AbortsSum is the checksum of the first Aborts entries of the transaction index.
	Aborts    int32
	AbortsSum uint32
	// Sealed says that there is nothing more.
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

// integrity is what a segment knows of its own soundness.
type integrity struct {
	// claim is the last that was made or adopted, if claimed.
	claim   Claim
	claimed bool
	faults  Faults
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

// AddFaults has the segment repaired.
func (s *Segment) AddFaults(faults Faults) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.addFaults(faults)
}

// ClearFaults takes back faults that no longer hold.
func (s *Segment) ClearFaults(faults Faults) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults &^= faults
}

// NoteReplay follows a replay of the segment's batches into the producer state.
func (s *Segment) NoteReplay() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.faults&(BadBatch|Shortened|Altered) != 0 {
		s.addFaults(Unreplayed)
	}
}

func (s *Segment) addFaults(faults Faults) {
	if s.faults |= faults; faults != 0 && s.folder.OnFault != nil {
		s.folder.OnFault()
	}
}

// Claim returns what is known of the segment, if anything. durable says that all it holds now has been synced.
func (s *Segment) Claim(durable bool) (claim Claim, known bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if durable && (!s.claimed || !s.claim.Sealed) && s.faults&(Shortened|Altered|BadAborts) == 0 {
		next := Claim{Base: s.Base, Size: s.size, Sealed: s.limit != Unsealed, Aborts: int32(s.aborts.Len())}
		if next.AbortsSum, err = s.sumAborts(s.aborts.Len()); err != nil {
			return claim, false, err
		}
		s.claim, s.claimed = next, true
	}
	if s.digested <= s.claim.Size {
		s.claim.Digested, s.claim.Digest = s.digested, s.digest
	}
	s.claim.Faults = s.faults
	return s.claim, s.claimed, nil
}

func (s *Segment) sumAborts(count int) (sum uint32, err error) {
	var buf []byte
	err = s.aborts.Visit(0, func(e index.Abort) bool {
		if count--; count >= 0 {
			buf = e.AppendTo(buf[:0])
			sum = crc32.Update(sum, crc32.IEEETable, buf)
		}
		return count > 0
	})
	return sum, err
}

// Adopt takes over an earlier claim, on a segment that has just been opened. One that is not sealed is
// left to recovery. In a compacted log a shorter file may be an older one, which lacks more than its end.
func (s *Segment) Adopt(claim Claim, compacted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.limit == Unsealed {
		if claim.Sealed = false; s.size < claim.Size {
			return
		}
	}
	s.claim, s.claimed, s.digested, s.digest = claim, true, claim.Digested, claim.Digest
	s.addFaults(claim.Faults)
	switch {
	case s.size == claim.Size, s.size > claim.Size && !claim.Sealed:
	case s.size < claim.Size && (!compacted || s.size == 0):
		s.addFaults(Shortened)
	default:
		s.addFaults(Altered)
	}
}

// AbortsAsClaimed reports whether the transaction index is the one that was adopted.
func (s *Segment) AbortsAsClaimed() (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.claimed {
		return true, nil
	}
	count := int(s.claim.Aborts)
	if s.aborts.Len() < count || s.claim.Sealed && (s.aborts.Len() > count || s.aborts.Ragged()) {
		return false, nil
	}
	sum, err := s.sumAborts(count)
	return sum == s.claim.AbortsSum, err
}

// refusal says why an offset cannot be read, whatever the file holds. The caller holds s.mu.
func (s *Segment) refusal(offset int64) error {
	switch {
	case s.faults&Altered != 0:
		return &Damage{s.file.Path(), 0, errAltered}
	case (s.cutShort || s.faults&Shortened != 0) && offset >= s.next:
		return &Damage{s.file.Path(), s.size, errShortened}
	}
	return nil
}

package batch

// The functions in this file read single fields of bytes that have not been validated.

func hasV2Header(b []byte) bool { return len(b) >= HeaderSize && b[MagicAt] == 2 }

// PeekProducer returns the producer id and base sequence of the batch at the start of b, or false if it has none.
func PeekProducer(b []byte) (producerID int64, sequence int32, ok bool) {
	if !hasV2Header(b) {
		return 0, 0, false
	}
	producerID = int64(big.Uint64(b[producerAt:]))
	return producerID, int32(big.Uint32(b[sequenceAt:])), producerID >= 0
}

// PeekTransactional reports whether the batch at the start of b has the transactional flag.
func PeekTransactional(b []byte) bool {
	return hasV2Header(b) && big.Uint16(b[attributesAt:])&FlagTransactional != 0
}

// DeclaredSize returns the size that the length field of the batch at the start of b gives.
func DeclaredSize(b []byte) int64 { return prefixSize + int64(big.Uint32(b[lengthAt:])) }

// ThroughEpoch cuts records before the first batch of a later leader epoch.
func ThroughEpoch(records []byte, leaderEpoch int32) []byte {
	for at := 0; len(records)-at > MagicAt; {
		b := records[at:]
		if b[MagicAt] == 2 && int32(big.Uint32(b[epochAt:])) > leaderEpoch {
			return records[:at]
		}
		at += int(DeclaredSize(b))
	}
	return records
}

package index

// Decode reads a whole file, and returns the bytes after its last entry. Kafka pads
// the indexes of an active segment with zeros, which are neither entries nor rest.
func Decode[E Entry[E]](b []byte) (entries []E, rest int) {
	var entry E
	used := len(b)
	for used > 0 && b[used-1] == 0 {
		used--
	}
	at := 0
	for ; at < used && at+entry.width() <= len(b); at += entry.width() {
		entries = append(entries, entry.decode(b[at:]))
	}
	return entries, max(0, used-at)
}

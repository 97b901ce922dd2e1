package journal

import "testing"

func TestPartitionForIsJavasHash(t *testing.T) {
	// The hashes are String.hashCode's: 99162322, the lowest int, 1772899 and -505841268.
	for id, want := range map[string]int32{"": 0, "hello": 22, "polygenelubricants": 0, "😀": 49, "Hello, World": 18} {
		if got := PartitionFor(id, 50); got != want {
			t.Errorf("%q is in partition %d, want %d", id, got, want)
		}
	}
}

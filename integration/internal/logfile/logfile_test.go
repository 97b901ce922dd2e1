package logfile

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/klamm/klamm/integration/internal/wire"
)

func batchAt(offset uint64, value string) Batch {
	batch := wire.Batch(wire.NoProducer, -1, []byte(value), []byte(value))
	binary.BigEndian.PutUint64(batch, offset)
	return batch
}

func TestCompare(t *testing.T) {
	a, b, c := batchAt(0, "a"), batchAt(2, "b"), batchAt(4, "c")
	otherEpoch := slices.Clone(b)
	otherEpoch[15] = 7
	for _, test := range []struct {
		name       string
		other      []Batch
		start, end int64
		same       bool
	}{
		{"identical", []Batch{a, b, c}, 0, 6, true},
		{"different above the high watermark", []Batch{a, b, batchAt(4, "x")}, 0, 4, true},
		{"shorter below the log start", []Batch{b, c}, 2, 6, true},
		{"another value", []Batch{a, batchAt(2, "x"), c}, 0, 6, false},
		{"another leader epoch", []Batch{a, otherEpoch, c}, 0, 6, false},
		{"a hole", []Batch{a, c}, 0, 6, false},
		{"a lost tail", []Batch{a, b}, 0, 6, false},
		{"a repeated tail", []Batch{a, b, c, c}, 0, 6, false},
		{"empty", nil, 0, 6, false},
	} {
		if err := Compare([]Batch{a, b, c}, test.other, test.start, test.end); (err == nil) != test.same {
			t.Errorf("%s: got %v", test.name, err)
		}
	}
}

func TestSplitLeavesOutATornBatch(t *testing.T) {
	data := slices.Concat(batchAt(0, "a"), batchAt(2, "b"))
	if whole, torn := End(Split(data)), End(Split(data[:len(data)-1])); whole != 4 || torn != 2 {
		t.Errorf("the ends are %d and %d, want 4 and 2", whole, torn)
	}
}

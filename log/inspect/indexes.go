package inspect

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/klamm/klamm/log/internal/index"
	"github.com/klamm/klamm/log/internal/producer"
	"github.com/klamm/klamm/log/internal/segment"
)

// Entries is the content of an index or a producer snapshot, with offsets made absolute.
type Entries struct {
	Columns []string
	Rows    [][]int64
}

// Kind is ".log", ".index", ".timeindex", ".txnindex" or ".snapshot" for a file of
// a partition, even if it has since been renamed to end in .deleted or the like.
func Kind(path string) (base int64, kind string, ok bool) {
	base, kind, ok = segment.SplitName(filepath.Base(path))
	for filepath.Ext(kind) != kind {
		kind = kind[:len(kind)-len(filepath.Ext(kind))]
	}
	return base, kind, ok
}

// ReadEntries reads any file but a .log. With ErrDamaged it returns what it could read.
func ReadEntries(path string) (e Entries, _ error) {
	base, kind, _ := Kind(path)
	read, known := entryReaders[kind]
	if !known {
		return e, fmt.Errorf("%s is not named like a segment, an index or a snapshot", path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return e, err
	}
	return read(data, base)
}

var entryReaders = map[string]func(data []byte, base int64) (Entries, error){
	segment.IndexSuffix: func(data []byte, base int64) (Entries, error) {
		return decode(data, []string{"offset", "position"}, func(e index.Offset) []int64 { return []int64{base + e.Relative, e.Position} })
	},
	segment.TimeIndexSuffix: func(data []byte, base int64) (Entries, error) {
		return decode(data, []string{"timestamp", "offset"}, func(e index.Time) []int64 { return []int64{e.Timestamp, base + e.Relative} })
	},
	segment.TxnIndexSuffix: func(data []byte, _ int64) (Entries, error) {
		return decode(data, []string{"producer_id", "first_offset", "marker_offset", "last_stable_offset"},
			func(e index.Abort) []int64 {
				return []int64{e.ProducerID, e.FirstOffset, e.MarkerOffset, e.LastStableOffset}
			})
	},
	segment.SnapshotSuffix: func(data []byte, base int64) (Entries, error) {
		e := Entries{Columns: []string{"producer_id", "producer_epoch", "last_sequence", "last_offset", "timestamp", "transaction_start"}}
		state, err := producer.Restore(data, base)
		if err != nil {
			return e, fmt.Errorf("%w: its version, checksum or length is wrong", ErrDamaged)
		}
		for _, p := range state.All() {
			e.Rows = append(e.Rows, []int64{p.ID, int64(p.Epoch), int64(p.Last().LastSequence), p.Last().LastOffset, p.LastTimestamp, p.TransactionStart})
		}
		return e, nil
	},
}

func decode[E index.Entry[E]](data []byte, columns []string, row func(E) []int64) (Entries, error) {
	e := Entries{Columns: columns}
	entries, rest := index.Decode[E](data)
	for _, entry := range entries {
		e.Rows = append(e.Rows, row(entry))
	}
	if rest > 0 {
		return e, fmt.Errorf("%w: it ends in part of an entry", ErrDamaged)
	}
	return e, nil
}

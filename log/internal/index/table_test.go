package index

import (
	"math/rand/v2"
	"sort"
	"testing"
	"time"

	"github.com/klamm/klamm/log/internal/vfs"
	"github.com/klamm/klamm/log/internal/vfs/memfs"
)

func byTime(e Time) int64 { return e.Timestamp }

func TestFloorIsRightAndCheapWhateverTheSpread(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for name, test := range map[string]struct {
		step     func(i int) int64
		maxReads int
	}{
		"even":        {func(int) int64 { return 90 + random.Int64N(20) }, 1},
		"one outlier": {func(i int) int64 { return 1 + int64(i/19_000*(1-i/19_001))<<50 }, 30},
	} {
		disk := memfs.New(1, time.Now)
		table := Open[Time](vfs.NewPool(disk.Mount(), 1).Handle("/index", ""), -1)
		keys := []int64{5}
		for i := range 20_000 {
			table.Append(Time{keys[i], int64(i)})
			if err := table.WriteIfDue(); err != nil {
				t.Fatal(err)
			}
			keys = append(keys, keys[i]+test.step(i))
		}
		keys = keys[:table.Len()]
		reads := 0
		disk.SetFault(func(memfs.Op, string) error { reads++; return nil })
		for probe := range 2000 {
			target := keys[probe*7919%len(keys)] + random.Int64N(3) - 1
			want := sort.Search(len(keys), func(i int) bool { return keys[i] > target }) - 1
			reads = 0
			e, i, err := table.Floor(byTime, target)
			if err != nil || i != want || i >= 0 && e.Relative != int64(i) || probe > 0 && reads > test.maxReads {
				t.Fatalf("%s: the floor of %d is entry %d (%+v, %v) after %d reads, want entry %d", name, target, i, e, err, reads, want)
			}
		}
	}
}

func fuzzTable[E interface {
	Entry[E]
	comparable
}](t *testing.T, pool *vfs.Pool, size int, key func(E) int64, target int64) {
	table := Open[E](pool.Handle("/index", ""), int64(size))
	e, i, err := table.Floor(key, target)
	if err != nil || i >= table.Len() {
		t.Fatalf("entry %d of %d: %v", i, table.Len(), err)
	}
	if i < 0 {
		return
	}
	if stored, err := table.At(i); err != nil || stored != e || key(e) > target || e.decode(e.appendTo(nil)) != e {
		t.Fatalf("the floor of %d is %+v, and entry %d is %+v: %v", target, e, i, stored, err)
	}
}

func FuzzIndex(f *testing.F) {
	var sorted []byte
	for i := range int64(300) {
		sorted = Time{i * i, i}.appendTo(sorted)
	}
	f.Add(sorted, int64(5000))
	f.Add([]byte("not an index at all, but long enough to be taken for one"), int64(1<<62))
	f.Fuzz(func(t *testing.T, content []byte, target int64) {
		pool := vfs.NewPool(memfs.New(1, time.Now).Mount(), 1)
		if err := vfs.WriteFile(pool, "/index", content, false); err != nil {
			t.Fatal(err)
		}
		fuzzTable(t, pool, len(content), byTime, target)
		fuzzTable(t, pool, len(content), func(e Offset) int64 { return e.Relative }, target)
		fuzzTable(t, pool, len(content), func(e Abort) int64 { return e.MarkerOffset }, target)
	})
}

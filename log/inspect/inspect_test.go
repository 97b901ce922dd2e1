package inspect

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/log/internal/batch"
)

// twoBatches holds offsets 10 and 11, and returns where the second begins.
func twoBatches() (data []byte, second int) {
	for offset := int64(10); offset < 12; offset++ {
		builder := batch.NewBuilder(batch.Anonymous(offset), 0)
		builder.Add(&batch.Record{Offset: offset, Timestamp: 1000 + offset, Value: []byte("value"), Headers: []byte{4, 2, 'a', 1, 2, 'b', 2, 'c'}})
		second, data = len(data), append(data, builder.Plain()...)
	}
	return data, second
}

func check(t *testing.T, files map[string][]byte) Segment {
	name := filepath.Join(t.TempDir(), "00000000000000000010")
	for suffix, data := range files {
		if err := os.WriteFile(name+suffix, data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	s, err := Check(name + ".log")
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func words(values ...int) (data []byte) {
	for _, value := range values {
		data = binary.BigEndian.AppendUint32(data, uint32(value))
	}
	return data
}

func TestCheckNamesWhatIsWrong(t *testing.T) {
	data, second := twoBatches()
	for want, files := range map[string]map[string][]byte{
		"":                                {".log": slices.Concat(data, make([]byte, 100)), ".index": words(1, second, 0, 0, 0, 0), ".timeindex": words(0, 1010, 0, 0, 1011, 1)},
		"puts offset 11 at byte 5":        {".log": data, ".index": words(1, 5)},
		"ends in part of an entry":        {".log": data, ".index": words(1, second, 1)},
		"entry 0 of the .index":           {".log": data, ".index": words(2, second)},
		"entry 1 of the .timeindex":       {".log": data, ".timeindex": words(0, 1011, 0, 0, 1010, 1)},
		"offset 10 comes after":           {".log": slices.Concat(data, data[:second])},
		"the last 3 bytes cannot be read": {".log": slices.Concat(data, []byte{1, 2, 3})},
	} {
		s := check(t, files)
		if got := strings.Join(s.Problems, "; "); !strings.Contains(got, want) || (got == "") != (want == "") || s.FirstOffset != 10 || s.LastOffset != 11 {
			t.Errorf("want %q, got %+v", want, s)
		}
	}
}

func TestEveryChangedOrMissingByteIsNoticed(t *testing.T) {
	data, second := twoBatches()
	for i := range data {
		changed := slices.Clone(data)
		changed[i] ^= 0x80
		// No checksum covers the base offset or the leader epoch.
		if at := i % second; len(check(t, map[string][]byte{".log": changed}).Problems) == 0 && at >= 8 && (at < 12 || at >= 16) {
			t.Errorf("a change to byte %d passes", i)
		}
		// The first seven bytes of a batch are zeros here, like the rest of a preallocated file.
		if len(check(t, map[string][]byte{".log": data[:i]}).Problems) == 0 && i%second > 7 {
			t.Errorf("a file cut at byte %d passes", i)
		}
	}
}

func TestHeadersKeepNullValues(t *testing.T) {
	list := headers([]byte{4, 2, 'a', 1, 2, 'b', 2, 'c'})
	if len(list) != 2 || string(list[0].Key) != "a" || list[0].Value != nil || string(list[1].Value) != "c" || headers(nil) != nil {
		t.Errorf("got %q", list)
	}
}

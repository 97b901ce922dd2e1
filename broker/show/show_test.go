package show

import (
	"strings"
	"testing"
	"time"
)

func TestTableAlignsAndEscapes(t *testing.T) {
	table := NewTable("GROUP", "LAG", "ON", "SIZE")
	table.Row("café", 7, []int32{1, 2}, Size(999_950))
	table.Row("a\n\x1b\xff\u202e", Known(-1), []int32{}, Size(12))
	var out strings.Builder
	table.Write(&out)
	want := `GROUP              LAG  ON     SIZE
café                 7  1,2  1.0 MB
a\n\x1b\xff\u202e    -  -      12 B
`
	if out.String() != want {
		t.Errorf("got:\n%s", out.String())
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]Size{
		"0": 0, "512": 512, "1.5MB": 1_500_000, "16KiB": 16384, "50.0 MB": 50_000_000, "2g": 2e9,
		"": -1, "MB": -1, "-1": -1, "0.5": -1, "1e30": -1, "NaN": -1, "5 miles": -1, "10MB/s": -1,
	} {
		got := Size(-1)
		if err := got.Set(text); got != want || (err != nil) != (want < 0) {
			t.Errorf("%q is %d, %v", text, got, err)
		}
	}
}

func TestTimes(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"90m": "2026-03-10T09:30:00Z", "-90m": "2026-03-10T09:30:00Z", "2d": "2026-03-08T11:00:00Z", "@1000": "1970-01-01T00:00:01Z",
		"2026-03-01": "2026-02-28T23:00:00Z", "2026-03-01 14:30": "2026-03-01T13:30:00Z", "2026-03-01T14:30:05.250-02:00": "2026-03-01T16:30:05Z",
		"+1h": "", "@-1": "", "end": "", "2026-02-30": "", "": "",
	} {
		if got, ok := ParseTime(text, now); ok != (want != "") || ok && got.UTC().Format(time.RFC3339) != want {
			t.Errorf("%q is %v, %v", text, got, ok)
		}
	}
}

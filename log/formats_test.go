package log

import (
	"fmt"
	"testing"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/codec"
)

// oldConsumer reads the whole log in an old format, and returns the messages and their offsets.
func (w *world) oldConsumer(format int8, maxBytes int) (all []byte, offsets []int64) {
	w.t.Helper()
	for from := int64(0); ; {
		b, _, err := w.l.ReadConverted(from, maxBytes, ToLogEnd, true, format)
		if w.must(err); len(b) == 0 {
			return all, offsets
		}
		all = append(all, b...)
		var h batch.Header
		for rest := b; len(rest) > 0; rest = rest[h.Size:] {
			if w.must(h.ParseWhole(rest)); h.Magic > format || len(b) > maxBytes && h.Size != len(b) {
				w.fatalf("got %d bytes of format %d", len(b), h.Magic)
			}
			w.must(h.Each(rest, func(r *batch.Record) error {
				if e := w.entries[r.Offset]; string(r.Key) != e.key || string(r.Value) != e.value || format == 1 && r.Timestamp != e.timestamp {
					w.fatalf("got %+v, want %+v", r, e)
				}
				offsets = append(offsets, r.Offset)
				return nil
			}))
			from = h.LastOffset + 1
		}
	}
}

func TestOldFormatsAreServedStoredAndCompacted(t *testing.T) {
	for format := range int8(2) {
		t.Run(fmt.Sprint("format ", format), func(t *testing.T) {
			source := newWorld(t, 1, func(w *world) { w.codecs = []codec.Codec{codec.None, codec.Gzip, codec.Snappy, codec.LZ4} })
			source.must(source.produce(60))
			var want []int64
			newest := map[string]int64{}
			for _, e := range source.entries {
				if !e.marker {
					want, newest[e.key] = append(want, e.offset), e.offset
				}
			}
			_, got := source.oldConsumer(format, 50)
			source.wantEqual("offsets in small fetches", got, want)
			messages, got := source.oldConsumer(format, 1<<20)
			source.wantEqual("offsets", got, want)

			// A log holds old messages when a Java leader or predecessor stored them.
			w := newWorld(t, 1, nil)
			w.entries = source.entries
			w.must(w.l.AppendAsFollower(messages))
			w.disk.Crash(false)
			w.must(w.open())
			w.wantEqual("inherited offsets", w.consume(0, ToLogEnd), want)
			_, got = w.oldConsumer(0, 300)
			w.wantEqual("inherited offsets in format 0", got, want)

			w.must(w.l.roll(w.l.EndOffset()))
			w.commit(w.l.EndOffset())
			w.reconfigure(func(c *Config) { c.Compact = true })
			w.m.Tick()
			_, got = w.oldConsumer(format, 300)
			for _, offset := range got {
				w.wantEqual("a compacted record", offset, newest[w.entries[offset].key])
			}
			w.wantEqual("records after compaction", len(got), len(newest))

			fresh := newWorld(t, 1, roomy)
			_, err := fresh.l.Validate(messages, FromClient, 3)
			fresh.wantError(err, ErrInvalidRecord)
			v, err := fresh.l.Validate(messages, FromClient, 2)
			fresh.must(err)
			info, err := fresh.l.AppendAsLeader(v, 0)
			fresh.must(err)
			fresh.wantEqual("records from an old producer", info.LastOffset+1, int64(len(want)))
			fresh.wantEqual("their stored format", fresh.lastHeader().Magic, int8(2))
		})
	}
}

func TestOldConsumersGetEverythingUpToZstd(t *testing.T) {
	w := newWorld(t, 1, roomy)
	w.add("k", "v")
	w.reconfigure(func(c *Config) { c.Compression = "zstd" })
	w.add("k", "v")
	b, _, err := w.l.ReadConverted(0, 1000, ToLogEnd, true, 0)
	w.must(err)
	w.wantEqual("bytes before the zstd batch", len(b), 28)
	_, _, err = w.l.ReadConverted(1, 1000, ToLogEnd, true, 0)
	w.wantError(err, ErrUnsupportedCompression)
}

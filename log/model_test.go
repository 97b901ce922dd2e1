package log

import (
	"flag"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/klamm/klamm/log/internal/codec"
)

var seeds = flag.Uint64("seeds", 0, "run the seeded tests with this many seeds")

func seedCount(usual uint64) uint64 { return max(usual, *seeds) }

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

// shuffleLayout changes the settings that must make no difference to a reader.
func (w *world) shuffleLayout(c *Config) {
	c.SegmentBytes = pick[int64](w, 500, 1000, 4000, 1<<16)
	c.IndexIntervalBytes = pick[int64](w, 0, 100, 1000, 4096)
	c.SegmentIndexBytes = pick[int64](w, 24, 100, 1<<20, 1<<20)
	c.SegmentMs, c.SegmentJitterMs = pick[int64](w, 300, 1<<40, 1<<40), pick[int64](w, 0, 100)
	c.Preallocate = w.random.IntN(5) == 0
	c.FlushMessages = pick[int64](w, 1, 20, math.MaxInt64, math.MaxInt64, math.MaxInt64)
	c.FileDeleteDelayMs = pick[int64](w, 0, 500)
	c.MinCleanableDirtyRatio = pick(w, 0, 0.5)
}

// step does one random thing to the log.
func (w *world) step() error {
	start := w.l.StartOffset()
	between := func(low, high int64) int64 { return low + w.random.Int64N(max(high-low, 0)+1) }
	switch n := w.random.IntN(100); {
	case n < 35:
		return w.produce(1 + w.random.IntN(8))
	case n < 47:
		return w.replicate(1 + w.random.IntN(6))
	case n < 52:
		return w.newEpoch()
	case n < 64:
		w.commit(pick(w, w.end, between(w.l.HighWatermark(), w.end)))
	case n < 67:
		return w.flush()
	case n < 80:
		return w.tick()
	case n < 84:
		// Compaction relies on what was committed staying.
		low := max(start, w.start)
		if w.config.Compact {
			low = max(low, w.committed, w.decided)
		}
		if offset := between(max(low, w.end-30), w.end); offset < w.end && w.batchStart(offset) >= low {
			return w.truncate(offset)
		}
	case n < 85:
		return w.deleteRecords(between(start, min(start+20, w.l.LastStableOffset())))
	case n < 88:
		w.reconfigure(w.shuffleLayout)
	case n < 90:
		w.expiring = true
		w.advance(2 * time.Hour)
	case n < 93:
		if err := w.reopen(); err != nil {
			return err
		}
		w.durable = w.end
	case n < 95:
		w.crash(false, w.end)
	case n < 97:
		w.crash(true, w.durable)
	case n < 99:
		_, err := w.m.Move(testPartition, pick(w, w.options.Dirs...))
		return err
	case w.random.IntN(4) == 0:
		return w.reset(between(0, w.end+50))
	}
	return nil
}

// A seed gives a history of appends, transactions, truncations, restarts and
// crashes, under a layout that keeps changing. The model knows nothing of segments.
func TestReadersSeeTheModelWhateverTheLayout(t *testing.T) {
	for seed := range seedCount(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, seed, func(w *world) {
				w.shuffleLayout(&w.config)
				w.options.Dirs = []string{"/a", "/b"}
				w.options.Cleaner.BufferBytes = pick[int64](w, 200, 1<<20)
				w.config.Compact, w.config.Delete = seed%2 == 1, seed%4 != 1
				w.config.DeleteRetentionMs = time.Hour.Milliseconds()
				w.config.RetentionBytes = pick[int64](w, -1, -1, 6000)
				w.codecs = append(w.codecs, codec.Codec(seed%5))
			})
			for range 120 {
				if w.must(w.step()); w.random.IntN(6) == 0 {
					w.check()
				}
			}
			w.check()
			w.must(w.reopen())
			w.check()
			if damaged := w.logged.String(); containsAny(damaged, "does not match", "will not be served", "cannot compact") {
				w.fatalf("a healthy log was taken for damaged")
			}
		})
	}
}

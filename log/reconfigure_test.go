package log

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestProducerIDExpirationChangesWhileRunning(t *testing.T) {
	w := newWorld(t, 1, nil)
	_, err := appendTo(w.l, sequenced(7, 0, 0, 1, false), FromClient)
	w.must(err)
	w.advance(time.Hour)
	w.m.Tick()
	w.wantEqual("producers", len(w.l.Producers()), 1)
	w.m.SetProducerIDExpiration(time.Minute)
	w.m.Tick()
	w.wantEqual("producers after the change", len(w.l.Producers()), 0)
}

func TestANewCleanerConfigEndsAPauseAndAThrottledPass(t *testing.T) {
	options := diskOptions(t, func(c *Config) { c.Compact, c.Delete, c.SegmentBytes = true, false, 100 })
	options.CleanerEnabled, options.Cleaner.Backoff = true, time.Hour
	m, l := openOnDisk(t, options)
	for range 10 {
		_, err := appendTo(l, EncodeBatch([]Record{{Timestamp: time.Now().UnixMilli(), Key: []byte("k"), Value: []byte("v")}}), FromClient)
		check(t, err)
	}
	l.SetHighWatermark(l.EndOffset())
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	await := func(what string, holds func() bool) {
		for !holds() {
			if ctx.Err() != nil {
				t.Fatalf("gave up waiting until %s", what)
			}
			time.Sleep(time.Millisecond)
		}
	}
	m.SetCleanerConfig(CleanerConfig{Backoff: time.Hour, BytesPerSecond: 0.001})
	await("a pass has begun by writing the recovery point", func() bool {
		text, _ := os.ReadFile(filepath.Join(options.Dirs[0], "recovery-point-offset-checkpoint"))
		return strings.Contains(string(text), testPartition.Topic)
	})
	m.SetCleanerConfig(CleanerConfig{Backoff: time.Hour})
	await("the log is compacted", func() bool {
		records := 0
		return l.Scan(0, func(Record) error { records++; return nil }) == nil && records == 2
	})
}

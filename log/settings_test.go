package log

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/log/internal/batch"
	"github.com/klamm/klamm/log/internal/codec"
)

func roomy(w *world) { w.config.SegmentBytes = 1 << 20 }

func (w *world) lastHeader() (h batch.Header) {
	w.t.Helper()
	b, _, err := fetch(w.l, w.l.EndOffset()-1, 1, ToLogEnd, true)
	w.must(err)
	w.must(h.ParseWhole(b))
	return h
}

// Each setting is changed on a log that is already open.
func TestSettingsThatShapeSegments(t *testing.T) {
	for name, test := range map[string]struct {
		change      func(*Config)
		least, most int
	}{
		"none":                {func(*Config) {}, 1, 1},
		"segment.bytes":       {func(c *Config) { c.SegmentBytes = 700 }, 10, 10},
		"segment.ms":          {func(c *Config) { c.SegmentMs = 19_500 }, 5, 5},
		"segment.jitter.ms":   {func(c *Config) { c.SegmentMs, c.SegmentJitterMs = 19_500, 19_500 }, 6, 100},
		"segment.index.bytes": {func(c *Config) { c.SegmentIndexBytes, c.IndexIntervalBytes = 120, 0 }, 10, 10},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, roomy)
			w.reconfigure(test.change)
			for range 100 {
				w.add("k", "v") // 70 bytes.
				w.advance(time.Second)
			}
			if n := len(w.names(testFolder, ".log")); n < test.least || n > test.most {
				t.Errorf("%d segments, want %d to %d", n, test.least, test.most)
			}
		})
	}
}

func TestPreallocationIsTrimmed(t *testing.T) {
	w := newWorld(t, 1, nil)
	w.reconfigure(func(c *Config) { c.Preallocate = true })
	w.add("k", "v")
	name := w.names(testFolder, ".log")[0]
	w.wantEqual("size in use", len(w.file(name)), 1000)
	w.must(w.m.Close())
	w.wantEqual("size at rest", len(w.file(name)), 70)
}

func TestFlushSettings(t *testing.T) {
	w := newWorld(t, 1, roomy)
	w.reconfigure(func(c *Config) { c.FlushMessages = 3 })
	for range 7 {
		w.add("k", "v")
		w.must(w.l.FlushIfDue())
	}
	w.wantEqual("flushed by count", w.l.recoveryPoint.Load(), int64(6))
	w.reconfigure(func(c *Config) { c.FlushMessages, c.FlushMs = math.MaxInt64, 100 })
	for end := int64(7); end < 9; end++ {
		w.advance(99 * time.Millisecond)
		w.m.Tick()
		w.wantEqual("flushed before the time", w.l.recoveryPoint.Load(), end-1)
		w.advance(time.Millisecond)
		w.m.Tick()
		w.wantEqual("flushed by time", w.l.recoveryPoint.Load(), end)
		w.add("k", "v")
	}
}

func TestRetention(t *testing.T) {
	w := newWorld(t, 1, func(w *world) { w.config.SegmentBytes = 700 })
	for range 45 {
		w.add("k", "v")
		w.advance(time.Second)
	}
	expect := func(why string, start int64) { t.Helper(); w.m.Tick(); w.wantEqual(why, w.l.StartOffset(), start) }
	w.reconfigure(func(c *Config) { c.RetentionBytes = 35*70 + 1 })
	expect("what would remain is below retention.bytes", 0)
	w.reconfigure(func(c *Config) { c.RetentionBytes = 35 * 70 })
	expect("by size", 10)
	w.wantEqual("files awaiting removal", len(w.names(testFolder, ".log.deleted")), 1)
	w.reconfigure(func(c *Config) { c.RetentionMs = 26_000 })
	expect("the newest record of the segment is just young enough", 10)
	w.advance(time.Millisecond)
	expect("by age", 20)
	w.advance(time.Hour)
	w.reconfigure(func(c *Config) { c.Delete = false })
	expect("without cleanup.policy=delete", 20)
	w.wantEqual("files awaiting removal", len(w.names(testFolder, ".log.deleted")), 0)
	w.reconfigure(func(c *Config) { c.Delete = true })
	w.l.SetHighWatermark(39)
	expect("never past the high watermark", 30)
	w.wantError(w.l.DeleteRecordsBefore(40), ErrOffsetOutOfRange)
	w.l.SetHighWatermark(45)
	expect("the active segment too", 45)
	w.wantEqual("the next offset", w.add("k", "v"), int64(45))
}

func TestCompressionType(t *testing.T) {
	w := newWorld(t, 1, roomy)
	for _, name := range []string{"producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"} {
		w.reconfigure(func(c *Config) { c.Compression = name })
		for sent := codec.None; sent <= codec.Zstd; sent++ {
			w.codecs = []codec.Codec{sent}
			b, entries := w.compose(idempotent)
			w.must(w.appendBatch(b, entries, FromClient))
			want, forced := codec.Named(name)
			if !forced {
				want = sent
			}
			h := w.lastHeader()
			w.wantEqual(fmt.Sprint(name, " given codec ", sent), h.Codec(), want)
		}
	}
	w.check()
}

func TestTimestampSettings(t *testing.T) {
	w := newWorld(t, 1, roomy)
	now := w.clock.UnixMilli()
	send := func(timestamp int64) (AppendInfo, error) {
		return appendTo(w.l, EncodeBatch([]Record{{Timestamp: now}, {Timestamp: timestamp}}), FromClient)
	}
	w.reconfigure(func(c *Config) { c.TimestampBeforeMaxMs, c.TimestampAfterMaxMs = 100, 10 })
	for timestamp, want := range map[int64]error{now - 101: ErrInvalidTimestamp, now - 100: nil, now + 10: nil, now + 11: ErrInvalidTimestamp, -1: nil} {
		_, err := send(timestamp)
		w.wantError(err, want)
	}
	w.reconfigure(func(c *Config) { c.LogAppendTime = true })
	w.advance(time.Hour)
	info, err := send(5)
	w.must(err)
	w.wantEqual("append time", info.LogAppendTime, w.clock.UnixMilli())
	found, _, err := w.l.OffsetForTimestamp(now + 1000)
	w.must(err)
	w.wantEqual("look-up", found, TimestampOffset{info.LogAppendTime, info.FirstOffset, 0})
}

func TestSizeSettings(t *testing.T) {
	w := newWorld(t, 1, nil)
	send := func(size int) error {
		_, err := appendTo(w.l, EncodeBatch([]Record{{Value: make([]byte, size-70)}}), FromClient)
		return err
	}
	w.wantError(send(1000), nil)
	w.wantError(send(1001), ErrBatchExceedsSegment)
	w.reconfigure(func(c *Config) { c.MaxMessageBytes = 500 })
	w.wantError(send(500), nil)
	w.wantError(send(501), ErrBatchTooLarge)
}

func compacted(w *world) {
	w.config.Compact, w.config.Delete, w.config.SegmentBytes, w.config.DeleteRetentionMs = true, false, 150, 10_000
}

// contents returns the log as "key=value" words.
func (w *world) contents() string {
	var words []string
	w.must(w.l.Scan(0, func(r Record) error {
		if r.Control {
			r.Key, r.Value = []byte("marker"), nil
		}
		words = append(words, string(r.Key)+"="+string(r.Value))
		return nil
	}))
	return strings.Join(words, " ")
}

func (w *world) addAll(words string) {
	for word := range strings.FieldsSeq(words) {
		key, value, _ := strings.Cut(word, "=")
		w.add(key, value)
	}
}

func (w *world) wantAfterCleaning(want string) {
	w.t.Helper()
	w.m.Tick()
	w.wantEqual("contents", w.contents(), want)
}

// In the tests below a segment holds two records.

func TestCompactionKeepsATombstoneForDeleteRetention(t *testing.T) {
	w := newWorld(t, 1, compacted)
	_, err := appendTo(w.l, EncodeBatch([]Record{{}, {Key: []byte("k")}, {Value: []byte("no key")}}), FromClient)
	w.wantError(err, ErrInvalidRecord)
	w.wantEqual("the records to blame", BadRecords(err), []int32{0, 2})
	w.addAll("a=1 b=1 a=2 b= a=3")
	w.wantAfterCleaning("a=2 b= a=3")
	w.advance(9999 * time.Millisecond)
	w.wantAfterCleaning("a=2 b= a=3")
	w.advance(time.Millisecond)
	w.wantAfterCleaning("a=2 a=3")
	b, _, err := fetch(w.l, 3, 1000, ToLogEnd, true)
	w.must(err)
	w.wantEqual("what carries a reader past the tombstone", len(b), batch.HeaderSize)
}

// Kafka before 3.9.2 never finishes loading a transaction log with a segment that ends in an empty batch.
func TestCompactionLeavesNoEmptyBatchInTheTransactionLog(t *testing.T) {
	w := newWorld(t, 1, func(w *world) { compacted(w); w.config.MinCleanableDirtyRatio = 0 })
	var err error
	w.l, err = w.m.GetOrCreate(TopicPartition{Topic: "__transaction_state"}, [16]byte{9})
	w.must(err)
	w.addAll("a=1 b=1 b=2 c=1 d=1")
	w.wantAfterCleaning("a=1 \x00\x00\x00\x00= b=2 c=1 d=1")
	for range 2 {
		w.advance(time.Hour)
		w.addAll("d=1 d=1")
		w.m.Tick()
	}
	w.wantEqual("what outlasts delete.retention.ms", strings.Fields(w.contents())[:3], []string{"a=1", "\x00\x00\x00\x00=", "b=2"})
}

func TestTombstonesAndMarkersWaitForAnAbsentReplica(t *testing.T) {
	inSync := false
	w := newWorld(t, 1, func(w *world) {
		compacted(w)
		w.config.MinCleanableDirtyRatio, w.options.ProducerIDExpiration = 0, time.Second
		w.options.AllReplicasInSync = func(tp TopicPartition) bool { return inSync && tp == testPartition }
	})
	for _, b := range [][]byte{sequenced(1, 0, 0, 1, true), markerBatch(1, 0, 0, false, w.clock.UnixMilli())} {
		_, err := appendTo(w.l, b, FromCoordinator)
		w.must(err)
	}
	w.addAll("a=1 a=")
	for range 5 {
		w.addAll("x=1 x=2")
		w.advance(time.Hour)
		w.m.Tick()
	}
	w.wantEqual("contents", strings.Fields(w.contents())[:2], []string{"marker=", "a="})
	passes := strings.Count(w.logged.String(), "log compacted")
	w.m.Tick()
	w.wantEqual("passes while nothing may expire", strings.Count(w.logged.String(), "log compacted"), passes)
	inSync = true
	w.wantAfterCleaning("x=2 x=1 x=2")
}

func TestCompactionWaitsForTheDirtyRatio(t *testing.T) {
	w := newWorld(t, 1, compacted)
	w.addAll("a=1 b=1 c=1 d=1 a=2")
	w.wantAfterCleaning("a=1 b=1 c=1 d=1 a=2")
	w.addAll("b=2 e=1")
	w.wantAfterCleaning("a=1 b=1 c=1 d=1 a=2 b=2 e=1")
	w.reconfigure(func(c *Config) { c.MinCleanableDirtyRatio = 0.3 })
	w.wantAfterCleaning("c=1 d=1 a=2 b=2 e=1")
}

func TestCompactionLags(t *testing.T) {
	w := newWorld(t, 1, compacted)
	w.reconfigure(func(c *Config) { c.MinCompactionLagMs = 5000 })
	w.addAll("a=1 a=2 a=3 a=4")
	w.advance(4999 * time.Millisecond)
	w.addAll("a=5")
	w.wantAfterCleaning("a=1 a=2 a=3 a=4 a=5")
	w.advance(time.Millisecond)
	w.wantAfterCleaning("a=4 a=5")

	w.reconfigure(func(c *Config) { c.MinCleanableDirtyRatio, c.MaxCompactionLagMs = 1, 20_000 })
	w.advance(19 * time.Second)
	w.wantAfterCleaning("a=4 a=5")
	w.advance(time.Second)
	w.wantAfterCleaning("a=5")
}

func TestCompactionFinishesWithAMapFarTooSmall(t *testing.T) {
	w := newWorld(t, 1, func(w *world) { compacted(w); w.options.Cleaner.BufferBytes, w.config.SegmentBytes = 5*24, 1000 })
	var want []string
	for round := range 3 {
		var records []Record
		want = nil
		for key := range 30 {
			records = append(records, Record{Key: fmt.Append(nil, key), Value: fmt.Append(nil, round)})
			want = append(want, fmt.Sprint(key, "=", round))
		}
		_, err := appendTo(w.l, EncodeBatch(records), FromClient)
		w.must(err)
	}
	w.reconfigure(func(c *Config) { c.SegmentBytes = 100 })
	w.add("last", "1")
	w.wantAfterCleaning(strings.Join(want, " ") + " last=1")
}

func TestCompactionRespectsTransactions(t *testing.T) {
	w := newWorld(t, 1, compacted)
	write := func(b []byte) { _, err := appendTo(w.l, b, FromCoordinator); w.must(err); w.commit(math.MaxInt64) }
	record := func(producer int64, key, value string) []byte {
		return EncodeBatch([]Record{{Timestamp: w.clock.UnixMilli(), Key: []byte(key), Value: []byte(value), ProducerID: producer, Transactional: true}})
	}
	w.reconfigure(func(c *Config) { c.MinCleanableDirtyRatio = 0 })
	w.addAll("a=1 b=1")
	write(record(1, "a", "aborted"))
	write(record(2, "b", "committed"))
	w.addAll("x=1 x=2 x=3")
	w.wantAfterCleaning("a=1 b=1 a=aborted b=committed x=1 x=2 x=3")
	write(markerBatch(1, 0, 0, false, w.clock.UnixMilli()))
	write(markerBatch(2, 0, 0, true, w.clock.UnixMilli()))
	w.addAll("y=1 y=2")
	w.wantAfterCleaning("a=1 b=committed x=3 marker= marker= y=1 y=2")

	// Once its producer has expired and its records are gone, a marker goes too.
	for _, words := range []string{"y=3 y=4", "y=5 y=6", "y=7 y=8"} {
		w.advance(2 * w.options.ProducerIDExpiration)
		w.m.Tick()
		w.addAll(words)
		w.m.Tick()
	}
	w.wantEqual("producers", len(w.l.Producers()), 0)
	w.wantEqual("markers", strings.Count(w.contents(), "marker"), 1)
	w.wantEqual("transaction indexes", w.names(testFolder, ".txnindex"), []string(nil))
}

func TestOneBadLogDoesNotStopTheCleaner(t *testing.T) {
	w := newWorld(t, 1, compacted)
	w.addAll("a=1 a=2 a=3 a=4 a=5")
	name := w.names(testFolder, ".log")[1]
	damaged := w.file(name)
	damaged[len(damaged)-1] ^= 1
	w.setFile(name, damaged)
	var err error
	w.l, err = w.m.GetOrCreate(TopicPartition{Topic: "sound", Partition: 0}, testTopicID)
	w.must(err)
	w.addAll("a=1 a=2 a=3 a=4 a=5")
	w.wantAfterCleaning("a=4 a=5")
	w.m.Tick()
	w.wantEqual("segments that await repair", len(w.m.Damaged()), 1)
	w.wantEqual("the damaged segment", w.file(name), damaged)
	w.wantEqual("leftovers", w.names(testFolder, ".cleaned"), []string(nil))
}

func TestAFollowerOfACompactedLogKeepsItsGaps(t *testing.T) {
	w := newWorld(t, 1, compacted)
	offsets := []int64{5, 6, 900, 1 << 33, 1<<33 + 7}
	for _, offset := range offsets {
		b := EncodeBatch([]Record{{Key: fmt.Append(nil, offset)}})
		var h batch.Header
		w.must(h.Parse(b))
		h.SetOffsetAndEpoch(b, offset, 1)
		w.must(w.l.AppendAsFollower(b))
	}
	for _, restart := range []func(){func() { w.disk.Crash(false) }, func() { w.must(w.m.Close()) }} {
		restart()
		w.must(w.open())
		w.wantEqual("offsets", w.consume(0, ToLogEnd), offsets)
	}
	w.must(w.l.TruncateTo(800))
	w.wantEqual("offsets", w.consume(0, ToLogEnd), slices.Clone(offsets[:2]))
	w.wantEqual("end", w.l.EndOffset(), int64(7))
}

func TestALabelOutlivesCompaction(t *testing.T) {
	w := newWorld(t, 1, compacted)
	_, err := appendTo(w.l, EncodeBatch([]Record{
		{Timestamp: w.clock.UnixMilli(), Key: []byte("a"), Value: []byte("1"), Label: "gone"},
		{Timestamp: w.clock.UnixMilli(), Key: []byte("b"), Value: []byte("1"), Label: "kept"},
	}), FromClient)
	w.must(err)
	w.addAll("a=2 c=1 d=1 e=1 f=1")
	w.wantAfterCleaning("b=1 a=2 c=1 d=1 e=1 f=1")
	var labels []string
	w.must(w.l.Scan(0, func(r Record) error {
		labels = append(labels, r.Label)
		return nil
	}))
	w.wantEqual("labels", labels, []string{"kept", "", "", "", "", ""})
}

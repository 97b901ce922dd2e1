package clients

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/logfile"
)

const segmentBytes = 64 << 10

var smallSegments = fmt.Sprintf("segment.bytes=%d", segmentBytes)

// produceAt sends lines in small uncompressed batches, a millisecond apart from start on.
func produceAt(t *testing.T, c *harness.Cluster, topic string, start time.Time, lines []string) {
	t.Helper()
	records := make([]*kgo.Record, len(lines))
	for i, line := range lines {
		records[i] = &kgo.Record{Topic: topic, Value: []byte(line), Timestamp: start.Add(time.Duration(i) * time.Millisecond)}
	}
	client := c.Client(kgo.ProducerBatchMaxBytes(4096), kgo.ProducerBatchCompression(kgo.NoCompression()))
	harness.Check(t, client.ProduceSync(harness.Context(t), records...).FirstErr())
}

func TestDumpLogVerifiesSegmentsAndIndexes(t *testing.T) {
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(2, harness.Klamm)})
	c.CreateTopicOn(topic, [][]int32{{1, 2}}, smallSegments)
	lines := realText(t, 10_000)
	start := time.Now().Add(-time.Hour)
	produceAt(t, c, topic, start, lines)

	for _, offset := range []int{0, len(lines) / 3, len(lines) - 1} {
		query := fmt.Sprintf("%s:0:%d", topic, start.UnixMilli()+int64(offset))
		wantContains(t, harness.Run(t, c.Kcat("-Q", "-t", query)), fmt.Sprintf(" offset %d\n", offset))
		if got := harness.Run(t, c.Kcat("-C", "-q", "-t", topic, "-c", "1", "-o", strconv.Itoa(offset))); got != lines[offset]+"\n" {
			t.Errorf("offset %d holds %q, want %q", offset, got, lines[offset])
		}
	}

	// The leader's files are judged by one release and the follower's by the other.
	for i, release := range releases {
		c.Brokers[i].Stop()
		dir := c.Brokers[i].PartitionDir(topic, 0)
		segments, indexes := files(t, dir, ".log"), slices.Concat(files(t, dir, ".index"), files(t, dir, ".timeindex"))
		if len(segments) < 4 || len(indexes) != 2*len(segments) {
			t.Fatalf("%s has %d segments and %d indexes", dir, len(segments), len(indexes))
		}
		dump, complaints := dumpLog(t, release, slices.Concat(segments, indexes), "--deep-iteration")
		if complaints != "" || strings.Contains(dump, "isvalid: false") || strings.Contains(dump, "invalid bytes") {
			t.Errorf("%s finds fault with %s:\n%s", release, dir, complaints)
		}
		count := func(pattern string) int { return len(regexp.MustCompile("(?m)^"+pattern).FindAllString(dump, -1)) }
		if records := count(`\| offset: `); records != len(lines) {
			t.Errorf("%s shows %d records of %d", release, records, len(lines))
		}
		// An empty index would pass. A follower may write a whole segment at once, and index it once.
		if byOffset, byTime := count(`offset: \d+ position: `), count(`timestamp: \d+ offset: `); i == 0 && min(byOffset, byTime) < 4*(len(segments)-1) {
			t.Errorf("%d segments have only %d offset and %d time entries", len(segments), byOffset, byTime)
		}
		if i > 0 {
			continue
		}
		if sane, _ := dumpLog(t, release, indexes, "--index-sanity-check"); strings.Count(sane, "passed sanity check") != len(indexes) {
			t.Errorf("not all %d indexes are sane:\n%s", len(indexes), sane)
		}
		index, err := os.ReadFile(indexes[0])
		harness.Check(t, err)
		index[3]++ // the first entry's offset
		harness.Check(t, os.WriteFile(indexes[0], index, 0o644))
		if _, complaints := dumpLog(t, release, indexes[:1]); !strings.Contains(complaints, "Mismatches") {
			t.Errorf("a damaged index goes unnoticed: %q", complaints)
		}
	}
}

func files(t *testing.T, dir, suffix string) []string {
	t.Helper()
	paths, err := logfile.Files(dir, suffix)
	harness.Check(t, err)
	return paths
}

// dumpLog returns both outputs, since the tool reports damage on standard error and exits with 0.
func dumpLog(t *testing.T, release harness.Release, paths []string, flags ...string) (dump, complaints string) {
	t.Helper()
	p := harness.Spawn(t, release.Command(t, "kafka-dump-log", append(flags, "--files", strings.Join(paths, ","))...))
	return p.Output(), falseAlarm.ReplaceAllString(p.Stderr(), "")
}

// Kafka 4.4 says this of the first record of a segment, also of Kafka's own.
var falseAlarm = regexp.MustCompile(`Non-consecutive offsets in .*\n  -1 is followed by \d+\n`)

func TestOldSegmentsGoByAgeAndBySize(t *testing.T) {
	const retentionBytes = 3 * segmentBytes
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm), Settings: map[string]string{
		"log.retention.check.interval.ms": "100", "log.initial.task.delay.ms": "0", "log.segment.delete.delay.ms": "1"}})
	lines := realText(t, 10_000)
	day := 24 * time.Hour

	// The default keeps seven days, and a record that much newer rolls the segment.
	c.CreateTopic("aged", 1, 1, smallSegments, "segment.ms=3600000")
	produceAt(t, c, "aged", time.Now().Add(-8*day), lines)
	produceAt(t, c, "aged", time.Now().Add(-6*day), lines)
	c.CreateTopic("sized", 1, 1, smallSegments, fmt.Sprintf("retention.bytes=%d", retentionBytes))
	produceAt(t, c, "sized", time.Now(), slices.Repeat(lines, 2))

	harness.Eventually(t, "what is older than a week is gone", func() error {
		if start := c.StartOffsets("aged")[0]; start != int64(len(lines)) {
			return fmt.Errorf("the log starts at %d, not %d", start, len(lines))
		}
		return onlyLiveSegments(c, "aged")
	})
	harness.Eventually(t, "the log is cut to its size", func() error {
		batches, err := logfile.Read(c.Broker(1).PartitionDir("sized", 0))
		if err != nil {
			return err
		}
		if size := len(slices.Concat(batches...)); size < retentionBytes || size >= retentionBytes+segmentBytes {
			return fmt.Errorf("it has %d bytes", size)
		}
		return onlyLiveSegments(c, "sized")
	})
	for _, topic := range []string{"aged", "sized"} {
		want := slices.Repeat(lines, 2)[c.StartOffsets(topic)[0]:]
		if got := harness.Values(c.ReadAll(topic)[0]); !slices.Equal(got, want) {
			t.Errorf("%s holds %d records, want the last %d that were sent", topic, len(got), len(want))
		}
	}
}

// onlyLiveSegments wants no segment or index on disk from below the log's start.
func onlyLiveSegments(c *harness.Cluster, topic string) error {
	first := fmt.Sprintf("%020d", c.StartOffsets(topic)[0])
	entries, err := os.ReadDir(c.Broker(1).PartitionDir(topic, 0))
	for _, entry := range entries {
		if name := entry.Name(); name < first && !strings.Contains(name, ".snapshot") {
			return fmt.Errorf("%s is left below %s", name, first)
		}
	}
	return err
}

func TestLargeFetchesLeaveBySendfile(t *testing.T) {
	if runtime.GOOS != "linux" {
		harness.Missing(t, "strace exists only on Linux")
	}
	c := harness.Start(t, harness.Options{})
	trace := filepath.Join(c.Dir, "trace")
	b := c.Add(harness.Klamm)
	b.Wrapper = []string{harness.Program(t, "strace"), "-f", "--seccomp-bpf", "-e", "trace=sendfile", "-o", trace}
	b.Start()
	c.WaitForBrokers()
	c.CreateTopic(topic, 1, 1)
	lines := realText(t, textLines)
	produceAt(t, c, topic, time.Now(), lines)
	stored := len(slices.Concat(batchesOf(t, c, topic)...))

	wantSameLines(t, splitLines(harness.Run(t, c.Kcat("-C", "-e", "-q", "-t", topic))), lines)
	calls := regexp.MustCompile(`(?m)sendfile.* = (\d+)$`)
	harness.Eventually(t, "the trace shows the log leaving by sendfile", func() error {
		text, err := os.ReadFile(trace)
		sent := 0
		for _, call := range calls.FindAllSubmatch(text, -1) {
			n, _ := strconv.Atoi(string(call[1]))
			sent += n
		}
		// The last fetch may be small enough to be copied.
		if err == nil && sent < stored*9/10 {
			return fmt.Errorf("it shows %d of %d bytes", sent, stored)
		}
		return err
	})
}

package ensemble

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/integration/internal/harness"
)

// liveHeap is what ZooKeeper holds after a full collection.
func liveHeap(t testing.TB, c *harness.Cluster) float64 {
	for range 600 { // it also keeps its last 500 transactions, which may be large
		harness.Check(t, c.ZooKeeper.Do(func(conn *zk.Conn) error { _, err := conn.Set("/", nil, -1); return err }))
	}
	words := strings.Fields(harness.Run(t, exec.Command(harness.Program(t, "jcmd"), fmt.Sprint(c.ZooKeeper.Server(0).Pid()), "GC.class_histogram")))
	total, err := strconv.ParseFloat(words[len(words)-1], 64)
	harness.Check(t, err)
	return total
}

// logged is the size of ZooKeeper's transaction logs, without what they have only preallocated.
func logged(t testing.TB, c *harness.Cluster) (total float64) {
	files, err := filepath.Glob(filepath.Join(c.ZooKeeper.DataDir(0), "version-2", "log.*"))
	harness.Check(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		harness.Check(t, err)
		total += float64(len(bytes.TrimRight(content, "\x00")))
	}
	return total
}

// BenchmarkSize measures what each thing costs a stock ZooKeeper.
func BenchmarkSize(b *testing.B) {
	const groups, owningGroups, commits = 1000, 250, 2000
	c := harness.Start(b, harness.Options{Brokers: harness.Brokers(1, harness.Klamm), Stock: true, Settings: map[string]string{"group.initial.rebalance.delay.ms": "0"}})
	c.CreateTopic(wideTopic, widePartitions, 1)
	commitIdle(b, c, 1, wideTopic, widePartitions)
	b.ReportMetric(0, "ns/op")
	heap := liveHeap(b, c)
	b.ReportMetric(heap/1e6, "MB/heap-at-first")
	grew := func(unit string, count float64) {
		before := heap
		heap = liveHeap(b, c)
		b.ReportMetric((heap-before)/count, unit)
	}

	for i := range 100 {
		c.CreateTopic(fmt.Sprint(wideTopic, i), 100, 1)
	}
	grew("heap-B/partition", 100*100)
	commitIdle(b, c, groups, wideTopic, widePartitions)
	grew("heap-B/offset", groups*widePartitions)
	a, client := &assignments{Cluster: c, t: b}, c.Client()
	for i := range owningGroups {
		a.groups = append(a.groups, fmt.Sprintf("idle-service-%05d", i+1))
		joinAlone(b, client, a.groups[i], wideTopic, widePartitions)
	}
	a.waitForEntries(1, widePartitions)
	grew("heap-B/owner", owningGroups*widePartitions)

	admin, next := c.Admin(), int64(1_000_000_000)
	for _, partitions := range []int32{1, 10} {
		before := logged(b, c)
		for range commits {
			var offsets kadm.Offsets
			next++
			for partition := range partitions {
				offsets.AddOffset(wideTopic, partition, next, -1)
			}
			harness.Check(b, admin.CommitAllOffsets(b.Context(), "idle-service-00000", offsets))
		}
		b.ReportMetric((logged(b, c)-before)/commits, fmt.Sprintf("log-B/commit-of-%d", partitions))
	}
}

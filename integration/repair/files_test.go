package repair

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/logfile"
	"github.com/klamm/klamm/integration/internal/wire"
)

// The topics of the generated tests, by what is written to them.
const plain, compacted, transactional = "plain", "compacted", "transactional"

var topics = []string{plain, compacted, transactional}

// epoch is the timestamp of round 0, and each round is a second later.
var epoch = time.Now().Add(-time.Hour).Truncate(time.Second)

// writeRounds gives every partition one batch in each round. A round writes a key of its own, rewrites
// a shared one, and deletes that of an earlier round. With a transactional id, every other round is aborted.
func (s *stage) writeRounds(topic string, partitions int32, from, to int, options ...kgo.Opt) {
	s.t.Helper()
	client := s.Client(append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing(), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	defer client.Close()
	ctx := harness.Context(s.t)
	for round := from; round < to; round++ {
		if len(options) > 0 {
			harness.Check(s.t, client.BeginTransaction())
		}
		written, value := kgo.AbortingFirstErrPromise(client), fmt.Appendf(nil, "%-150d", round)
		for partition := range partitions {
			for _, r := range []*kgo.Record{
				{Key: fmt.Append(nil, round), Value: value}, {Key: []byte("shared"), Value: value}, {Key: fmt.Append(nil, round/2*3-round)},
			} {
				r.Topic, r.Partition, r.Timestamp = topic, partition, epoch.Add(time.Duration(round)*time.Second)
				client.Produce(ctx, r, written.Promise())
			}
		}
		harness.Check(s.t, errors.Join(client.Flush(ctx), written.Err()))
		if len(options) > 0 {
			harness.Check(s.t, client.EndTransaction(ctx, round%2 == 0))
		}
	}
}

// waitForCompaction waits until the cleaner has passed over every sealed segment of a broker's replicas.
func (s *stage) waitForCompaction(b *harness.Broker, topic string, partitions int32, rounds int) {
	s.t.Helper()
	conn := wire.New(b.Addr(), harness.Patience)
	defer conn.Close()
	for partition := range partitions {
		harness.Eventually(s.t, fmt.Sprintf("%s compacts %s-%d", b, topic, partition), func() error {
			records, err := readReplica(conn, topic, partition, 0, int64(3*rounds))
			if shared := len(slices.DeleteFunc(records, func(r *kgo.Record) bool { return string(r.Key) != "shared" })); err == nil && shared > 7 {
				return fmt.Errorf("the shared key is there %d times", shared)
			}
			return err
		})
	}
}

// A fault strikes a file. older is its path in an earlier copy of the log dir, where it may not exist.
var faults = []struct {
	name   string
	strike func(t *testing.T, path, older string, size int)
}{
	{"removed", func(t *testing.T, path, _ string, _ int) { harness.Check(t, os.Remove(path)) }},
	{"truncated", func(t *testing.T, path, _ string, size int) { harness.Check(t, os.Truncate(path, int64(size/2))) }},
	{"flipped", func(t *testing.T, path, _ string, size int) {
		if size > 0 {
			harness.FlipBit(t, path, max(0, size-[]int{2, 7, size / 2}[len(path)%3]))
		}
	}},
	{"older", func(t *testing.T, path, older string, _ int) {
		content, _ := os.ReadFile(older) // before it had any content, it was empty
		harness.Check(t, os.WriteFile(path, content, 0o644))
	}},
}

// grid is a cluster with the three topics, in whose even partitions the victim leads.
type grid struct {
	*stage
	partitions int32
	older      string
	admin      *kadm.Client
	ends       map[string]map[int32]int64
	want       map[string][]string
}

const firstRounds, allRounds = 15, 27

func newGrid(t *testing.T, partitions int32) *grid {
	g := &grid{stage: newStage(t, klamms(3)), partitions: partitions, ends: map[string]map[int32]int64{}, want: map[string][]string{}}
	g.admin = g.Admin()
	assignment := slices.Repeat([][]int32{{1, 2, 3}, {2, 1, 3}}, int(partitions/2))
	g.CreateTopicOn(plain, assignment, smallSegments, "index.interval.bytes=100")
	g.CreateTopicOn(transactional, assignment, smallSegments, "index.interval.bytes=100")
	g.CreateTopicOn(compacted, assignment, smallSegments, "index.interval.bytes=100", "cleanup.policy=compact", "min.cleanable.dirty.ratio=0.01")
	write := func(from, to int) {
		g.writeRounds(plain, partitions, from, to)
		g.writeRounds(compacted, partitions, from, to)
		g.writeRounds(transactional, partitions, from, to, kgo.TransactionalID("writer"))
		g.waitForCompaction(g.victim, compacted, partitions, to)
	}
	write(0, firstRounds)
	g.victim.Stop()
	g.older = g.victim.CopyDisk()
	g.victim.Start()
	g.electPreferred()
	write(firstRounds, allRounds)
	for _, topic := range topics {
		end := int64(allRounds * map[bool]int{false: 3, true: 4}[topic == transactional])
		g.want[topic] = view(topic, g.served(g.Broker(3), topic, 0, 0, end))
		g.ends[topic] = map[int32]int64{}
		for partition := range partitions {
			g.served(g.victim, topic, partition, 0, end)
			g.ends[topic][partition] = end
		}
	}
	return g
}

// view is what a consumer makes of the records: each one, or of a compacted topic the last of each key.
func view(topic string, records []*kgo.Record) (lines []string) {
	last := map[string]string{}
	for _, r := range records {
		line := fmt.Sprintf("%d %s=%s", r.Offset, r.Key, strings.TrimSpace(string(r.Value)))
		if lines, last[string(r.Key)] = append(lines, line), line; r.Value == nil {
			delete(last, string(r.Key))
		}
	}
	if topic == compacted {
		return slices.Sorted(maps.Values(last))
	}
	return lines
}

// wantWhole wants every replica to serve what was written, and the victim to find a record by its time.
func (g *grid) wantWhole(struck func(topic string, partition int32) string) {
	g.t.Helper()
	g.WaitHealthy()
	check := func(brokers ...*harness.Broker) {
		for _, topic := range topics {
			for partition, end := range g.ends[topic] {
				for _, b := range brokers {
					if got := view(topic, g.served(b, topic, partition, 0, end)); !slices.Equal(got, g.want[topic]) {
						g.t.Errorf("%s: %s serves %s-%d as %q, not %q", struck(topic, partition), b, topic, partition, got, g.want[topic])
					}
				}
			}
		}
	}
	check(g.victim)
	g.WaitVerified(topics...)
	g.electPreferred()
	check(g.Brokers...)
	for round := range allRounds {
		found, err := g.admin.ListOffsetsAfterMilli(harness.Context(g.t), epoch.Add(time.Duration(round)*time.Second).UnixMilli(), plain)
		harness.Check(g.t, err)
		for partition, at := range found[plain] {
			if at.Offset != int64(3*round) {
				g.t.Errorf("%s: round %d of %s-%d is found at %+v", struck(plain, partition), round, plain, partition, at)
			}
		}
	}
	g.wantOutput("status", 0, "Healthy.")
}

func sizeOf(t *testing.T, path string) int {
	info, err := os.Stat(path)
	harness.Check(t, err)
	return int(info.Size())
}

func TestEveryFileOfAReplicaSurvivesEveryFault(t *testing.T) {
	// The third segment was the active one when the older copy was taken.
	files := []struct {
		suffix string
		nth    int
	}{
		{".log", 0}, {".log", 2}, {".log", -1}, {".index", 2}, {".index", -1}, {".timeindex", 2}, {".timeindex", -1}, {".txnindex", 2}, {".txnindex", -1},
		{".snapshot", -1}, {"", 0}, {".metadata", 0}, {".producers", 0}, {".deleted", -1},
	}
	g := newGrid(t, int32(2*len(files)*len(faults)))
	g.victim.Stop()
	cases, suffixes := map[string]string{}, map[string]bool{}
	for _, topic := range topics {
		for partition := range g.partitions {
			file, fault := files[int(partition)/2/len(faults)], faults[int(partition)/2%len(faults)]
			dir := g.victim.PartitionDir(topic, partition)
			paths, err := logfile.Files(dir, file.suffix)
			if harness.Check(t, err); len(paths) == 0 {
				continue // only a transactional topic has a .txnindex
			}
			path := paths[min((file.nth+len(paths))%len(paths), len(paths)-1)]
			all, err := os.ReadDir(dir)
			harness.Check(t, err)
			for _, entry := range all {
				suffixes[filepath.Ext(entry.Name())] = suffixes[filepath.Ext(entry.Name())] || entry.Name() == filepath.Base(path)
			}
			fault.strike(t, path, filepath.Join(g.older, filepath.Base(dir), filepath.Base(path)), sizeOf(t, path))
			cases[filepath.Base(dir)] = filepath.Base(path) + " " + fault.name
		}
	}
	for suffix, struck := range suffixes {
		if !struck {
			t.Errorf("no fault has struck a file that ends in %q", suffix)
		}
	}
	g.victim.Start()
	g.wantWhole(func(topic string, partition int32) string { return cases[fmt.Sprint(topic, "-", partition)] })
}

func TestEveryFileOfALogDirSurvivesEveryFault(t *testing.T) {
	g := newGrid(t, 2)
	g.victim.Stop()
	entries, err := os.ReadDir(g.victim.DataDir)
	harness.Check(t, err)
	for _, entry := range slices.DeleteFunc(entries, os.DirEntry.IsDir) {
		for _, fault := range faults {
			path, what := filepath.Join(g.victim.DataDir, entry.Name()), entry.Name()+" "+fault.name
			sound, err := os.ReadFile(path)
			if errors.Is(err, os.ErrNotExist) {
				continue // it is written only when there is something to say
			}
			fault.strike(t, path, filepath.Join(g.older, entry.Name()), len(sound))
			if !g.victim.TryStart() {
				// Only a dir that seems to be another broker's or cluster's may stop it.
				if entry.Name() != "meta.properties" || !strings.Contains(g.victim.Log(), g.victim.DataDir) {
					t.Fatalf("%s: the broker does not start", what)
				}
				harness.Check(t, os.WriteFile(path, sound, 0o644))
				g.victim.Start()
			}
			g.wantWhole(func(string, int32) string { return what })
			g.victim.Stop()
		}
	}
}

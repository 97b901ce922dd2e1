package ensemble

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	flowTopic      = "flow"
	flowPartitions = 6
)

// flow is a producer that never stops, and groups whose members commit each poll before the next.
type flow struct {
	*harness.Cluster
	t       testing.TB
	ctx     context.Context
	halt    func()
	running sync.WaitGroup

	mu     sync.Mutex
	groups map[string]*progress
}

// progress is what one group has committed, by partition.
type progress struct {
	offsets [flowPartitions]int64
	at      [flowPartitions]time.Time
	by      [flowPartitions]int
	members int
	// longestPause is between two commits of a partition, and longestCommit the time that one took.
	longestPause, longestCommit time.Duration
}

func startFlow(t testing.TB, options harness.Options) *flow {
	f := &flow{Cluster: harness.Start(t, options), t: t, groups: map[string]*progress{}}
	ctx, stop := context.WithCancel(t.Context())
	f.ctx, f.halt = ctx, func() { stop(); f.running.Wait() }
	t.Cleanup(f.halt)
	f.CreateTopic(flowTopic, flowPartitions, 3)
	producer := f.Client(kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.DefaultProduceTopic(flowTopic))
	f.running.Go(func() {
		for tick := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-tick {
			producer.Produce(ctx, kgo.StringRecord("x"), nil)
		}
	})
	return f
}

// join adds a member to a group, and returns once it has committed.
func (f *flow) join(group string, options ...kgo.Opt) {
	f.mu.Lock()
	if f.groups[group] == nil {
		f.groups[group] = &progress{}
	}
	p := f.groups[group]
	p.members++
	member := p.members
	f.mu.Unlock()
	client := f.Client(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics(flowTopic), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll())...)
	f.running.Go(func() {
		for f.ctx.Err() == nil {
			// A commit that is under way at the end must have a known outcome.
			records := client.PollFetches(f.ctx).Records()
			if began := time.Now(); len(records) > 0 && client.CommitRecords(f.t.Context(), records...) == nil {
				f.committed(p, member, records, time.Since(began))
			}
			client.AllowRebalance()
		}
	})
	f.await(fmt.Sprintf("member %d of %s commits", member, group), func() bool { return slices.Contains(p.by[:], member) })
}

func (f *flow) committed(p *progress, member int, records []*kgo.Record, took time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p.longestCommit = max(p.longestCommit, took)
	for _, r := range records {
		if r.Offset != p.offsets[r.Partition] {
			f.t.Errorf("partition %d is read at %d, after a commit of %d", r.Partition, r.Offset, p.offsets[r.Partition])
		}
		if last := p.at[r.Partition]; !last.IsZero() {
			p.longestPause = max(p.longestPause, time.Since(last))
		}
		p.offsets[r.Partition], p.at[r.Partition], p.by[r.Partition] = r.Offset+1, time.Now(), member
	}
}

func (f *flow) await(what string, done func() bool) {
	f.t.Helper()
	harness.Eventually(f.t, what, func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		if !done() {
			return errors.New("not yet")
		}
		return nil
	})
}

// awaitCommits returns once every group has committed on every partition anew.
func (f *flow) awaitCommits() {
	since := time.Now()
	for name, p := range f.groups {
		f.await(name+" commits", func() bool { return !slices.ContainsFunc(p.at[:], since.After) })
	}
}

// checkZnodes ends the flow, and waits for offsets, ids and owners to be right.
func (f *flow) checkZnodes() {
	f.halt()
	for name, p := range f.groups {
		harness.Eventually(f.t, "the znodes of "+name+" are right", func() error {
			for partition, want := range p.offsets {
				if got, _ := f.ZooKeeper.Get(fmt.Sprintf("/consumers/%s/offsets/%s/%d", name, flowTopic, partition)); got != fmt.Sprint(want) {
					return fmt.Errorf("partition %d is at %q, not %d", partition, got, want)
				}
			}
			ids, _ := f.ZooKeeper.Children("/consumers/" + name + "/ids")
			owners, _ := f.ZooKeeper.Children("/consumers/" + name + "/owners/" + flowTopic)
			if len(ids) != p.members || len(owners) != flowPartitions {
				return fmt.Errorf("there are the ids %v and the owners %v", ids, owners)
			}
			return nil
		})
	}
}

func TestConsumersGoOnWhileZooKeeperIsFrozen(t *testing.T) {
	t.Parallel()
	f := startFlow(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Settings: map[string]string{"zookeeper.session.timeout.ms": "3000"}})
	eager := kgo.HeartbeatInterval(200 * time.Millisecond)
	f.join("steady", eager)
	f.join("growing", eager)
	f.ZooKeeper.Signal(0, syscall.SIGSTOP)
	f.join("growing", eager)
	for _, b := range f.Brokers {
		b.WaitForLog("ZooKeeper session ended")
	}
	f.join("growing", eager)
	f.join("new", eager)
	f.awaitCommits()
	if status, code := f.Klamm("status"); code == 0 || !strings.Contains(status, "cannot reach ZooKeeper") {
		t.Errorf("status exits with %d:\n%s", code, status)
	}
	f.ZooKeeper.Signal(0, syscall.SIGCONT)
	f.awaitCommits()
	f.checkZnodes()
}

// BenchmarkFreeze freezes ZooKeeper for a minute, in which one group gains two members.
func BenchmarkFreeze(b *testing.B) {
	f := startFlow(b, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Stock: true})
	f.join("steady")
	f.join("growing")
	f.awaitCommits()
	f.ZooKeeper.Signal(0, syscall.SIGSTOP)
	thaw, halfway := time.After(time.Minute), time.After(30*time.Second)
	f.join("growing")
	<-halfway
	f.join("growing")
	<-thaw
	f.ZooKeeper.Signal(0, syscall.SIGCONT)
	<-time.After(30 * time.Second) // the sessions end, and the brokers register again
	f.awaitCommits()
	f.checkZnodes()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(f.groups["steady"].longestPause.Seconds(), "s/longest-pause-of-committer")
	b.ReportMetric(f.groups["growing"].longestPause.Seconds(), "s/longest-pause-in-rebalancing-group")
}

// commitIdle gives so many groups an offset on the first partitions of a topic.
func commitIdle(t testing.TB, c *harness.Cluster, groups int, topic string, partitions int32) {
	admin := c.Admin()
	var offsets kadm.Offsets
	for partition := range partitions {
		offsets.AddOffset(topic, partition, 1_000_000_000, -1)
	}
	var workers errgroup.Group
	workers.SetLimit(64)
	for i := range groups {
		workers.Go(func() error { return admin.CommitAllOffsets(t.Context(), fmt.Sprintf("idle-service-%05d", i), offsets) })
	}
	harness.Check(t, workers.Wait())
}

func stat(t testing.TB, c *harness.Cluster, path string) (found *zk.Stat) {
	harness.Check(t, c.ZooKeeper.Do(func(conn *zk.Conn) (err error) {
		_, found, err = conn.Exists(path)
		return err
	}))
	return found
}

// BenchmarkDeletion deletes a topic on which 20,000 idle groups have an offset, while others commit.
func BenchmarkDeletion(b *testing.B) {
	const idle, live = 20_000, 10
	f := startFlow(b, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Stock: true})
	f.CreateTopic("t", 1, 3)
	for i := range live {
		f.join(fmt.Sprint("live-", i))
	}
	commitIdle(b, f.Cluster, idle, "t", 1)
	f.awaitCommits()
	f.mu.Lock()
	for _, p := range f.groups {
		p.longestPause, p.longestCommit = 0, 0
	}
	f.mu.Unlock()
	began := time.Now()
	_, err := f.Admin().DeleteTopic(b.Context(), "t")
	harness.Check(b, err)
	f.await("the idle groups' znodes go", func() bool { return stat(b, f.Cluster, "/consumers").NumChildren == live })
	took := time.Since(began)
	f.awaitCommits()
	f.checkZnodes()
	var pause, commit time.Duration
	for _, p := range f.groups {
		pause, commit = max(pause, p.longestPause), max(commit, p.longestCommit)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(pause.Seconds(), "s/longest-pause")
	b.ReportMetric(commit.Seconds(), "s/longest-commit")
	b.ReportMetric(took.Seconds(), "s/clean-up")
}

func TestAnUnchangedOffsetCostsZooKeeperNoWrite(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(1, harness.Klamm)})
	c.CreateTopic("t", 1, 1)
	for range 20 {
		commitIdle(t, c, 1, "t", 1)
	}
	if version := stat(t, c, "/consumers/idle-service-00000/offsets/t/0").Version; version != 0 {
		t.Errorf("the znode was written %d more times", version)
	}
}

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/coordinator/zkserver/childproc"
	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	copyInput, copyOutput = "copy-in", "copy-out"
	copyGroup             = "copiers"
	copyPartitions        = 3
	copyTimeout           = 5 * time.Second
	// copyAtLeast is made up at the end of a run too short to feed it at the steady pace.
	copyAtLeast = 100_000
)

// inexplicable matches what no fault excuses. A lost connection, or being fenced by
// a timeout, is a fair reason for a copier to give up.
var inexplicable = regexp.MustCompile("INVALID_PRODUCER_ID_MAPPING|UNKNOWN_SERVER_ERROR|INVALID_REQUEST|CORRUPT_MESSAGE|panic")

// transactions feeds a topic that two copier processes, killed every few seconds,
// copy in transactions. A read_committed consumer must see every input offset once and in order.
type transactions struct {
	t         harness.T
	cluster   *harness.Cluster
	feeder    *kgo.Client
	protocols protocols
	// hasFeatures says that Kafka 4's features are on from start to end.
	hasFeatures bool

	stopFeeding, stopCopying  func()
	fed, copied, kills, exits atomic.Int64
}

// spawn runs loops until the returned function is called or the run ends.
func spawn(t harness.T, loops ...func(context.Context)) (stop func()) {
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	for _, loop := range loops {
		running.Go(func() { loop(ctx) })
	}
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func startTransactions(t harness.T, c *harness.Cluster) workload {
	c.CreateTopic(copyInput, copyPartitions, 3)
	c.CreateTopic(copyOutput, copyPartitions, 3, "segment.bytes=262144", "flush.messages=1")
	w := &transactions{t: t, cluster: c, feeder: c.Client(kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.UnknownTopicRetries(-1))}
	w.protocols.used, w.hasFeatures = map[string]protocolCounts{}, allKlamm(c)
	checker := c.Client(kgo.ConsumeTopics(copyOutput), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(200*time.Millisecond), neverGoBack)
	spawn(t, func(ctx context.Context) { w.check(ctx, checker) })
	w.stopFeeding = spawn(t, w.keepFeeding)
	w.stopCopying = spawn(t,
		func(ctx context.Context) { w.keepCopying(ctx, oldCopier) },
		func(ctx context.Context) { w.keepCopying(ctx, newCopier) })
	w.WaitForProgress()
	return w
}

func (w *transactions) feed(count int64) {
	for range count {
		w.fed.Add(1)
		w.feeder.Produce(w.t.Context(), &kgo.Record{Topic: copyInput}, func(_ *kgo.Record, err error) {
			if err != nil && w.t.Context().Err() == nil {
				w.t.Errorf("feeding %s: %v", copyInput, err)
			}
		})
	}
}

func (w *transactions) keepFeeding(ctx context.Context) {
	for pace := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-pace:
			w.feed(60)
		case <-ctx.Done():
			return
		}
	}
}

func (w *transactions) keepCopying(ctx context.Context, name string) {
	for ctx.Err() == nil {
		program, err := os.Executable()
		cmd := exec.Command(program)
		cmd.Env = append(os.Environ(), copierVariable+"="+name+" "+w.cluster.Bootstrap())
		var complaint bytes.Buffer
		cmd.Stderr = &complaint
		var copier *childproc.Process
		if err == nil {
			copier, err = childproc.Start(cmd)
		}
		if err != nil {
			w.t.Errorf("starting %s: %v", name, err)
			return
		}
		select {
		case <-time.After(2*time.Second + rand.N(6*time.Second)):
			w.kills.Add(1)
		case <-copier.Done():
			w.exits.Add(1)
			if inexplicable.Match(complaint.Bytes()) {
				w.t.Errorf("%s", &complaint)
			}
		case <-ctx.Done():
		}
		if err := copier.Kill(); err != nil {
			w.t.Errorf("killing %s: %v", name, err)
		}
	}
}

func (w *transactions) check(ctx context.Context, consumer *kgo.Client) {
	var next [copyPartitions]int
	for ctx.Err() == nil {
		for _, record := range consumer.PollFetches(ctx).Records() {
			if want := strconv.Itoa(next[record.Partition]); string(record.Value) != want {
				w.t.Errorf("%s-%d has %q committed at offset %d, where the copy of %s was due", copyOutput, record.Partition, record.Value, record.Offset, want)
				return
			}
			if err := w.protocols.add(record); err != nil {
				w.t.Errorf("%s-%d has the key %q at offset %d: %v", copyOutput, record.Partition, record.Key, record.Offset, err)
				return
			}
			next[record.Partition]++
			w.copied.Add(1)
		}
	}
}

func (w *transactions) waitForCopies(count int64) {
	harness.Eventually(w.t, "the copiers", func() error {
		if copied := w.copied.Load(); copied < count && !w.t.Failed() {
			return fmt.Errorf("%d of %d records have come out", copied, count)
		}
		return nil
	})
}

func (w *transactions) WaitForProgress() { w.waitForCopies(w.fed.Load() + 1) }

func (w *transactions) Verify() {
	if w.hasFeatures {
		w.protocols.verify(w.t)
	}
	w.stopFeeding()
	w.feed(copyAtLeast - w.fed.Load())
	w.waitForCopies(w.fed.Load())
	w.stopCopying()

	admin := w.cluster.Admin()
	harness.Eventually(w.t, "every transaction to end", func() error {
		ctx := harness.Context(w.t)
		ends, err := admin.ListEndOffsets(ctx, copyOutput, "__consumer_offsets")
		if err != nil {
			return err
		}
		stable, err := admin.ListCommittedOffsets(ctx, copyOutput, "__consumer_offsets")
		if err = errors.Join(err, ends.Error(), stable.Error()); err != nil {
			return err
		}
		ends.Each(func(end kadm.ListedOffset) {
			if last, _ := stable.Lookup(end.Topic, end.Partition); last.Offset < end.Offset {
				err = fmt.Errorf("%s-%d is stable only to %d of %d", end.Topic, end.Partition, last.Offset, end.Offset)
			}
		})
		return err
	})
	w.wantOffsetsInZnodes()
	if fed, copied := w.fed.Load(), w.copied.Load(); fed != copied {
		w.t.Errorf("%d records went in and %d came out", fed, copied)
	}
	w.t.Logf("transactions: %d records copied exactly once, through %d kills of copiers; %d gave up by themselves",
		w.copied.Load(), w.kills.Load(), w.exits.Load())
	w.t.Logf("transactions: the old copier used %+v, and the new one %+v", w.protocols.of(oldCopier), w.protocols.of(newCopier))
}

// wantOffsetsInZnodes applies only without Java brokers, which do not write them.
func (w *transactions) wantOffsetsInZnodes() {
	if !allKlamm(w.cluster) {
		return
	}
	for partition, end := range w.cluster.EndOffsets(copyInput) {
		harness.Eventually(w.t, "the copiers' offset in ZooKeeper", func() error {
			got, err := w.cluster.ZooKeeper.Get(fmt.Sprintf("/consumers/%s/offsets/%s/%d", copyGroup, copyInput, partition))
			if err == nil && got != strconv.FormatInt(end, 10) {
				err = fmt.Errorf("partition %d has %s of %d", partition, got, end)
			}
			return err
		})
	}
}

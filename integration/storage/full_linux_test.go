package storage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

// load writes from several producers that never retry, and remembers every answer.
type load struct {
	mu           sync.Mutex
	acknowledged map[int32]map[int64]string
	refused      map[string]bool
	successes    int
}

func (l *load) counts() (successes, refusals int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.successes, len(l.refused)
}

func (l *load) run(t *testing.T, client *kgo.Client, id int32, stop <-chan struct{}) {
	for serial := 0; ; serial++ {
		select {
		case <-stop:
			return
		default:
		}
		name := fmt.Sprint(id, "/", serial)
		r := &kgo.Record{Topic: "events", Partition: id % 2, Key: []byte(name), Value: make([]byte, 5000+serial%20*1000)}
		err := client.ProduceSync(t.Context(), r).FirstErr()
		l.mu.Lock()
		switch {
		case err == nil && l.acknowledged[r.Partition][r.Offset] != "":
			t.Errorf("offset %d was acknowledged twice", r.Offset)
		case err == nil:
			l.acknowledged[r.Partition][r.Offset] = name
			l.successes++
		case errors.Is(err, kerr.KafkaStorageError):
			l.refused[name] = true
		}
		l.mu.Unlock()
	}
}

func TestAFullDiskAcknowledgesNothingFalselyAndRecoversByItself(t *testing.T) {
	disk := harness.SmallFilesystem(t, "16m")
	ballast := filepath.Join(disk, "ballast")
	harness.Check(t, os.WriteFile(ballast, make([]byte, 4<<20), 0o600))
	c := start(t, map[string]string{"replica.high.watermark.checkpoint.interval.ms": "100"}, harness.Klamm)
	b := c.Broker(1)
	b.Settings["log.dirs"] = disk
	b.Restart()
	c.CreateTopic("events", 2, 1, "segment.bytes=500000")
	c.CreateTopic("scrap", 1, 1)
	for range 6 {
		send(t, producer(c, kgo.ProducerBatchCompression(kgo.NoCompression())), record("scrap", "", strings.Repeat("x", 500_000)))
	}

	l := load{acknowledged: map[int32]map[int64]string{0: {}, 1: {}}, refused: map[string]bool{}}
	stop := make(chan struct{})
	var running sync.WaitGroup
	for id := range int32(4) {
		client := producer(c, kgo.DisableIdempotentWrite(), kgo.RecordRetries(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
		running.Go(func() { l.run(t, client, id, stop) })
	}
	halt := sync.OnceFunc(func() { close(stop); running.Wait() })
	defer halt()
	// await waits for that many more answers of each kind than there were at the last mark.
	var successes, refusals int
	mark := func() { successes, refusals = l.counts() }
	await := func(what string, moreSuccesses, moreRefusals int) {
		t.Helper()
		harness.Eventually(t, what, func() error {
			if s, r := l.counts(); s < successes+moreSuccesses || r < refusals+moreRefusals {
				return fmt.Errorf("%d successes and %d refusals", s-successes, r-refusals)
			}
			return nil
		})
		mark()
	}
	verify := func() {
		t.Helper()
		l.mu.Lock()
		defer l.mu.Unlock()
		stored, starts := map[[2]int64]string{}, c.StartOffsets("events")
		for partition, records := range c.ReadAll("events") {
			for _, r := range records {
				if stored[[2]int64{int64(partition), r.Offset}] = string(r.Key); l.refused[string(r.Key)] {
					t.Fatalf("%s was refused, and is at offset %d", r.Key, r.Offset)
				}
			}
		}
		for partition, offsets := range l.acknowledged {
			for offset, name := range offsets {
				if got := stored[[2]int64{int64(partition), offset}]; got != name && offset >= starts[partition] {
					t.Fatalf("%s was acknowledged at offset %d of partition %d, which holds %q", name, offset, partition, got)
				}
			}
		}
	}
	await("the disk to fill", 100, 10)
	b.WaitForLog("is full")
	verify()
	for _, stopBroker := range []func(){b.Kill, b.Stop} {
		stopBroker()
		b.Start()
		mark()
		await("refusals after a start on the full disk", 0, 10)
		verify()
	}

	harness.Check(t, os.Remove(ballast))
	await("writes after another file was removed", 100, 0)
	await("the disk to fill again", 0, 10)
	_, err := c.Admin().DeleteTopic(harness.Context(t), "scrap")
	harness.Check(t, err)
	await("writes after a topic was deleted", 100, 0)
	await("the disk to fill again", 0, 10)
	verify()
	alter(t, c, "events", "retention.bytes=2000000")
	await("writes for more than the disk holds", 1500, 0)
	halt()
	alter(t, c, "events", "retention.bytes=-1")
	b.Restart()
	c.WaitHealthy()
	verify()
}

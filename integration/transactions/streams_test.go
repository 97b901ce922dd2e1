package transactions

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/integration/internal/harness"
)

// feeder writes lines of words, and counts them.
type feeder struct {
	client *kgo.Client
	lines  int
	counts map[string]int
}

// during keeps lines flowing while do runs, and returns once all are acknowledged.
func (f *feeder) during(t *testing.T, do func()) {
	stop, stopped := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		defer func() { stopped <- err }()
		for pace := time.Tick(20 * time.Millisecond); err == nil; {
			var records []*kgo.Record
			for range 20 {
				f.lines++
				a, b := fmt.Sprint("a", f.lines%7), fmt.Sprint("b", f.lines%13)
				f.counts[a]++
				f.counts[b]++
				records = append(records, &kgo.Record{Topic: "lines", Key: []byte(strconv.Itoa(f.lines)), Value: []byte(a + " " + b)})
			}
			err = f.client.ProduceSync(t.Context(), records...).FirstErr()
			select {
			case <-pace:
			case <-stop:
				return
			}
		}
	}()
	do()
	close(stop)
	harness.Check(t, <-stopped)
}

func TestKafkaStreamsCountsExactlyOnceThroughKills(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, harness.Options{Brokers: harness.Brokers(3, harness.Klamm), Settings: map[string]string{"min.insync.replicas": "2"}})
	c.CreateTopic("lines", 3, 3)
	c.CreateTopic("counts", 3, 3)
	state, output := harness.Dir(t), readCommitted(t, c, "counts")
	start := func() *harness.Process {
		return harness.Spawn(t, harness.Kafka4.JavaCommand(t, source(t, "WordCount.java"), c.Bootstrap(), state))
	}
	progress := func() {
		before := len(output.all())
		harness.Eventually(t, "more counts", func() error {
			if n := len(output.all()); n < before+100 {
				return fmt.Errorf("%d so far", n)
			}
			return nil
		})
	}
	f := &feeder{client: c.Client(), counts: map[string]int{}}
	wantExactCounts := func(from int) {
		harness.Eventually(t, "exact counts", func() error {
			got := map[string]int{}
			for _, record := range output.all()[from:] {
				got[string(record.Key)], _ = strconv.Atoi(string(record.Value))
			}
			if !maps.Equal(got, f.counts) {
				return fmt.Errorf("got %v, want %v", got, f.counts)
			}
			return nil
		})
	}

	app := start()
	f.during(t, func() {
		progress()
		victim := c.Controller()
		victim.Kill()
		progress()
		victim.Start()
		harness.Check(t, app.Kill())
		app = start()
		progress()
	})
	wantExactCounts(0)
	// Two starts and a few aborts cannot raise an epoch so far. Only version 2 does, at every commit.
	if last := slices.MaxFunc(output.all(), func(a, b *kgo.Record) int { return cmp.Compare(a.ProducerEpoch, b.ProducerEpoch) }); last.ProducerEpoch < 10 {
		t.Errorf("the highest epoch is %d", last.ProducerEpoch)
	}

	harness.Check(t, app.Kill())
	c.Tool(harness.Kafka4, "kafka-streams-application-reset", "--application-id", "word-count", "--input-topics", "lines", "--force")
	for partition := range 3 {
		waitForZnode(t, c, "word-count", "lines", partition, "0")
	}
	// Without its state and from the start, it must count to the same figures, not to twice them.
	before := len(output.all())
	state = harness.Dir(t)
	start()
	wantExactCounts(before)
}

package main

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

const (
	// turnBytes keeps a turn's data in the page cache, and below what starts write-back.
	turnBytes = 1 << 30
)

// turn is one broker's go at one load, on a new topic.
type turn struct {
	*side
	topic      string
	partitions int
	length     time.Duration
	quiet      func()
}

// connect returns a client for each partition, each with one batch written, so
// that followers are fetching before the clock starts.
func (t *turn) connect(batch []byte) (clients []*client) {
	for p := range t.partitions {
		clients = append(clients, t.newClient(p, batch))
	}
	t.each(clients, func(c *client) error { return c.write(1, 1, time.Now().Add(harness.Patience)) })
	return clients
}

func (t *turn) each(clients []*client, work func(*client) error) {
	var group errgroup.Group
	for _, c := range clients {
		group.Go(func() error { return work(c) })
	}
	harness.Check(t.t, group.Wait())
}

// timed runs work, which returns how many records it moved, on every client at once.
func (t *turn) timed(clients []*client, work func(c *client, deadline time.Time) (int64, error)) []figure {
	t.quiet()
	counts := make([]int64, len(clients))
	cpuBefore, start := t.cpu(), time.Now()
	t.each(clients, func(c *client) (err error) {
		counts[c.partition], err = work(c, start.Add(t.length))
		return err
	})
	wall, cpu := time.Since(start), t.cpu()-cpuBefore
	records := 0.0
	for _, count := range counts {
		records += float64(count)
	}
	batch := clients[0].batch
	return append(rates(records, wall, cpu), figure{"MB/s", records / float64(batch.Records()) * float64(len(batch)) / 1e6 / wall.Seconds()})
}

func rates(records float64, wall, cpu time.Duration) []figure {
	return []figure{{perSecond, records / wall.Seconds()}, {perCPUSecond, records / cpu.Seconds()}}
}

// verify reads back all that was written, compares it, and closes the clients.
func (t *turn) verify(clients []*client) {
	ends := t.EndOffsets(t.topic)
	t.each(clients, func(c *client) error {
		defer c.Close()
		if ends[c.partition] != c.written {
			return fmt.Errorf("partition %d holds %d records of %d acknowledged", c.partition, ends[c.partition], c.written)
		}
		return c.readAll(true)
	})
}

func produce(batch shape, inFlight int) func(*turn) []figure {
	return func(t *turn) []figure {
		clients := t.connect(batch.encode())
		figures := t.timed(clients, func(c *client, deadline time.Time) (int64, error) {
			before := c.written
			err := c.write(inFlight, turnBytes/len(t.Brokers)/len(clients)/len(c.batch), deadline)
			return c.written - before, err
		})
		t.verify(clients)
		return figures
	}
}

// consume reads the same data over and over. It is several times any CPU cache.
func consume(t *turn) []figure {
	clients := t.connect(bulkBatch.encode())
	t.each(clients, func(c *client) error {
		return c.write(5, turnBytes/2/len(clients)/len(c.batch), time.Now().Add(harness.Patience))
	})
	figures := t.timed(clients, func(c *client, deadline time.Time) (records int64, err error) {
		for ; err == nil && time.Now().Before(deadline); records += c.written {
			err = c.readAll(false)
		}
		return records, err
	})
	t.verify(clients)
	return figures
}

func latency(t *turn) []figure {
	clients := t.connect(shape{100, 1, nil}.encode())
	producer, consumer := clients[0], t.consumerOf(clients[0])
	defer consumer.Close()
	t.quiet()
	var times []float64
	for start := time.Now(); len(times) == 0 || time.Since(start) < t.length; {
		fetch := wire.Fetch(t.topic, 0, wire.AnyEpoch, producer.written, harness.Patience/2)
		harness.Check(t.t, consumer.Send(fetch))
		time.Sleep(200 * time.Microsecond) // for the consumer and the followers to be waiting
		sent := time.Now()
		harness.Check(t.t, producer.send())
		response, err := consumer.Receive(fetch)
		times = append(times, milliseconds(time.Since(sent)))
		harness.Check(t.t, err)
		_, err = consumer.count(response, producer.written, true)
		harness.Check(t.t, err)
		harness.Check(t.t, producer.acknowledgement())
	}
	t.verify(clients)
	slices.Sort(times)
	return []figure{{"ms, p50", times[len(times)/2]}, {"ms, p99", times[len(times)*99/100]}}
}

func restart(t *turn) []figure {
	clients := t.connect(shape{100, 1, nil}.encode())
	t.quiet()
	elapsed := t.restartUntilWritten(clients[0])
	t.verify(clients)
	return []figure{{"ms", milliseconds(elapsed)}}
}

// restartUntilWritten stops the only broker, and returns the time from its launch to an acknowledgement.
func (t *turn) restartUntilWritten(c *client) time.Duration {
	c.Close()
	broker := t.Brokers[0]
	broker.Stop()
	start := time.Now()
	broker.Launch()
	for deadline := start.Add(harness.Patience); ; time.Sleep(time.Millisecond) {
		err := c.write(1, 1, deadline.Add(time.Second))
		if err == nil {
			break
		}
		c.sent = c.written // The batch is sent again under its sequence.
		if !broker.Running() || time.Now().After(deadline) {
			t.t.Fatalf("%s takes no write: %v", broker, err)
		}
	}
	elapsed := time.Since(start)
	broker.WaitStarted()
	return elapsed
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

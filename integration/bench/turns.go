package main

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/logfile"
	"github.com/klamm/klamm/integration/internal/wire"
)

const (
	// turnBytes keeps a turn's data in the page cache, and below what starts write-back.
	turnBytes = 1 << 30
	// A broker stamps a batch's first bytes, up to its checksum.
	stampedBytes = 17
)

// turn is one broker's go at one load, on a new topic.
type turn struct {
	*side
	topic      string
	partitions int
	length     time.Duration
	quiet      func()
}

// client works on one partition. It encodes nothing while it is timed.
type client struct {
	*wire.Conn
	topic     string
	partition int32
	batch     logfile.Batch
	request   *kmsg.ProduceRequest
	frame     []byte
	written   int64 // records acknowledged
}

func (t *turn) newClient(partition int, batch []byte) *client {
	c := &client{Conn: wire.New(t.leader(partition).SecureAddr(), harness.Patience), topic: t.topic, partition: int32(partition), batch: batch}
	c.TLS = t.tls
	c.request = wire.Produce(t.topic, c.partition, -1, harness.Patience, batch)
	c.frame = wire.Encode(c.request)
	return c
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

// write keeps requests in flight until it has sent the limit or time is up.
func (c *client) write(inFlight, limit int, deadline time.Time) error {
	for sent, answered := 0, 0; ; answered++ {
		for ; sent-answered < inFlight && sent < limit && time.Now().Before(deadline); sent++ {
			if err := c.SendEncoded(c.frame); err != nil {
				return err
			}
		}
		if answered == sent {
			return nil
		}
		if err := c.acknowledgement(); err != nil {
			return err
		}
	}
}

func (c *client) acknowledgement() error {
	response, err := c.Receive(c.request)
	if err != nil {
		return err
	}
	reply := wire.Produced(response)
	if err := kerr.ErrorForCode(reply.ErrorCode); err != nil {
		return fmt.Errorf("produce to partition %d: %w", c.partition, err)
	}
	if reply.BaseOffset != c.written {
		return fmt.Errorf("partition %d gave offset %d when %d was due", c.partition, reply.BaseOffset, c.written)
	}
	c.written += int64(c.batch.Records())
	return nil
}

// readAll fetches the whole partition and counts its records. Comparing them
// with what was sent costs the client too much to do while timed.
func (c *client) readAll(compare bool) error {
	for next := int64(0); next < c.written; {
		response, err := c.Do(wire.Fetch(c.topic, c.partition, wire.AnyEpoch, next, 0))
		if err != nil {
			return err
		}
		if next, err = c.count(response, next, compare); err != nil {
			return err
		}
	}
	return nil
}

// count returns the offset after a fetch that must have brought records from next on.
func (c *client) count(response kmsg.Response, next int64, compare bool) (int64, error) {
	reply := wire.Fetched(response)
	batches := logfile.Split(reply.RecordBatches)
	if len(batches) == 0 {
		return 0, fmt.Errorf("partition %d gave nothing at offset %d, with error code %d", c.partition, next, reply.ErrorCode)
	}
	for _, batch := range batches {
		if batch.FirstOffset() != next || compare && !bytes.Equal(batch[stampedBytes:], c.batch[stampedBytes:]) {
			return 0, fmt.Errorf("partition %d gave the wrong batch at offset %d", c.partition, next)
		}
		next = batch.NextOffset()
	}
	return next, nil
}

func produce(batch shape, inFlight int) func(*turn) []figure {
	return func(t *turn) []figure {
		clients := t.connect(batch.encode())
		t.quiet()
		touchPageCache(t.t, t.Dir)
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
	producer, consumer := clients[0], t.newClient(0, clients[0].batch)
	defer consumer.Close()
	t.quiet()
	var times []float64
	for start := time.Now(); len(times) == 0 || time.Since(start) < t.length; {
		fetch := wire.Fetch(t.topic, 0, wire.AnyEpoch, producer.written, harness.Patience/2)
		harness.Check(t.t, consumer.Send(fetch))
		time.Sleep(200 * time.Microsecond) // for the consumer and the followers to be waiting
		sent := time.Now()
		harness.Check(t.t, producer.SendEncoded(producer.frame))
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
		if !broker.Running() || time.Now().After(deadline) {
			t.t.Fatalf("%s takes no write: %v", broker, err)
		}
	}
	elapsed := time.Since(start)
	broker.WaitStarted()
	return elapsed
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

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
	steadyLoad = "steady"
	// usualSamples leaves a hundred above the p99.9.
	usualSamples = 100_000
	// steadySegmentBytes makes each partition roll several times.
	steadySegmentBytes = 64 << 20
	// steadyAtLeast is above the 30 s after which Linux writes dirty pages back.
	steadyAtLeast = 45 * time.Second
)

// runSteady gives each contestant one long turn at half of the rate that the better rival reached under the replicated load.
func (c *contest) runSteady(l load) {
	top, _ := c.results.row(replicatedLoad, perSecond).bestRival()
	batchesPerSecond := top / 2 / float64(defaultBatch.records)
	length := time.Duration(float64(c.o.samples) / batchesPerSecond * float64(time.Second))
	if c.o.samples >= usualSamples {
		length = max(length, steadyAtLeast)
	}
	l.turn = func(t *turn) []figure { return steady(t, batchesPerSecond) }
	for i := range c.sides {
		c.turn(l, i, "warm-up", warmUpTurns*c.o.turn)
		c.results.add(l.name, i, c.turn(l, i, "round 1", length)...)
	}
	c.results.note("%s: default batches to three brokers with 3 replicas, at %s records/s for %.0f s, each timed from when it was due until a consumer has it.",
		l.name, number(top/2), length.Seconds())
}

// steady times a batch from when it was due, so a broker that holds the producer up is charged for the batches behind it too.
func steady(t *turn, batchesPerSecond float64) []figure {
	producers := t.connect(defaultBatch.encode())
	interval := time.Duration(float64(time.Second) / batchesPerSecond)
	batches := int(t.length/interval)/len(producers) + 1
	t.quiet()
	var group errgroup.Group
	start, times := time.Now().Add(10*time.Millisecond), make([][]float64, len(producers))
	for p, producer := range producers {
		due := func(batch int) time.Time { return start.Add(time.Duration(batch*len(producers)+p) * interval) }
		consumer, from := t.consumerOf(producer), producer.written
		defer consumer.Close()
		group.Go(func() error { return producer.writeWhenDue(batches, due) })
		group.Go(func() (err error) {
			times[p], err = consumer.timeArrivals(from, batches, due)
			return err
		})
	}
	harness.Check(t.t, group.Wait())
	t.verify(producers)
	all := slices.Sorted(slices.Values(slices.Concat(times...)))
	return []figure{{"ms, p50", all[len(all)/2]}, {"ms, p99", all[len(all)*99/100]}, {"ms, p99.9", all[len(all)*999/1000]}}
}

// writeWhenDue has at most the five requests in flight that an idempotent producer may.
func (c *client) writeWhenDue(batches int, due func(batch int) time.Time) error {
	const inFlight = 5
	for batch := range batches + inFlight {
		if batch >= inFlight {
			if err := c.acknowledgement(); err != nil {
				return err
			}
		}
		if batch < batches {
			time.Sleep(time.Until(due(batch)))
			if err := c.send(); err != nil {
				return err
			}
		}
	}
	return nil
}

// timeArrivals returns how many milliseconds after it was due each batch from that offset on arrived.
func (c *client) timeArrivals(from int64, batches int, due func(batch int) time.Time) ([]float64, error) {
	times := make([]float64, 0, batches)
	for next := from; len(times) < batches; {
		response, err := c.Do(wire.Fetch(c.topic, c.partition, wire.AnyEpoch, next, harness.Patience/2))
		arrived := time.Now()
		if err == nil {
			next, err = c.count(response, next, false)
		}
		if err != nil {
			return nil, fmt.Errorf("after %d batches: %w", len(times), err)
		}
		for len(times) < int(next-from)/c.batch.Records() {
			times = append(times, milliseconds(arrived.Sub(due(len(times)))))
		}
	}
	return times, nil
}

package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

const timesTheCPU, timesTheMemory = "times the CPU", "times the memory"

// mostGrowthRounds is low because a round of the topics alone takes three minutes.
const mostGrowthRounds = 3

// A dimension is something that klamm alone is given, in a new cluster, and then ten times as much of in another.
type dimension struct {
	load, what    string
	brokers, size int
	// prepare does what is not measured, and returns the work that is.
	prepare func(s *side, size int) (work func())
	// atTenTimes, if set, takes more figures of the larger cluster.
	atTenTimes func(s *side, size int) []figure
}

var dimensions = []dimension{
	{"topics", "topics of three replicas, created one by one and each written to", 3, 1000, growTopics, measureManyTopics},
	{"groups", "groups, each committing an offset", 3, 2000, growGroups, measureManyGroups},
	{"segments", "segments, read with read_committed", 1, 1000, growSegments, nil},
	{"producers", "producer ids, each writing a record", 1, 20_000, growProducers, nil},
	{"scale", "partitions of one topic, created", 1, 500, growPartitions, nil},
	{"scale", "connections, opened and each written to", 1, 500, growConnections, nil},
}

func measureGrowth(t harness.T, o options, results *report) {
	for _, d := range dimensions {
		if !slices.Contains(o.loads, d.load) {
			continue
		}
		name := fmt.Sprintf("%d and %d %s", d.size, 10*d.size, d.what)
		for range min(o.rounds, mostGrowthRounds) {
			smallCPU, smallMemory, _ := d.measure(t, d.size)
			cpu, resident, more := d.measure(t, 10*d.size)
			results.add(name, 0, figure{"s of CPU, the larger", cpu}, figure{timesTheCPU, cpu / smallCPU},
				figure{"MiB, the larger", resident}, figure{timesTheMemory, resident / smallMemory})
			results.add(name, 0, more...)
		}
	}
}

// measure returns the CPU seconds of all brokers for the work, and the MiB of the largest afterwards.
func (d dimension) measure(t harness.T, size int) (cpu, resident float64, more []figure) {
	s := newSide(t, klamm, d.brokers, harness.Options{Settings: promptDeletion})
	work := d.prepare(s, size)
	before := s.cpu()
	work()
	cpu, resident = (s.cpu() - before).Seconds(), s.resident()
	s.progress(d.load, fmt.Sprint(size), figure{"s of CPU", cpu})
	if d.atTenTimes != nil && size > d.size {
		more = d.atTenTimes(s, size)
	}
	s.kill()
	for _, c := range s.open {
		c.Close()
	}
	for _, b := range s.Brokers {
		b.LoseDisk()
	}
	return cpu, resident, more
}

func growSegments(s *side, segments int) func() {
	// Two such batches are too large for a segment.
	t := &turn{side: s, topic: s.createTopic(1, "segment.bytes=16384"), partitions: 1}
	c := t.newClient(0, defaultBatch.encode())
	s.open = append(s.open, c)
	harness.Check(s.t, c.write(5, segments, time.Now().Add(harness.Patience)))
	if c.written != int64(segments*c.batch.Records()) {
		s.t.Fatalf("only %d records were written in time", c.written)
	}
	awaitQuiet(harness.Patience, s)
	return func() {
		for next := int64(0); next < c.written; {
			fetch := wire.Fetch(c.topic, 0, wire.AnyEpoch, next, 0)
			fetch.IsolationLevel = 1 // read_committed
			response, err := c.Do(fetch)
			harness.Check(s.t, err)
			next, err = c.count(response, next, true)
			harness.Check(s.t, err)
		}
	}
}

// growProducers lets a segment roll about every 25,000 records, so that snapshots are taken.
func growProducers(s *side, producers int) func() {
	t := &turn{side: s, topic: s.createTopic(1, fmt.Sprint("segment.bytes=", 4<<20)), partitions: 1}
	c := t.newClient(0, shape{100, 1, nil}.encode())
	s.open = append(s.open, c)
	return func() {
		for range producers {
			producer, err := c.NewProducer()
			harness.Check(s.t, err)
			c.become(producer)
			harness.Check(s.t, c.write(1, 1, time.Now().Add(harness.Patience)))
		}
	}
}

func growPartitions(s *side, partitions int) func() { return func() { s.createTopic(partitions) } }

func growConnections(s *side, connections int) func() {
	t, batch := &turn{side: s, topic: s.createTopic(1)}, shape{100, 1, nil}.encode()
	return func() {
		for range connections {
			c := t.newClient(0, batch)
			c.sharesPartition = true
			harness.Check(s.t, c.write(1, 1, time.Now().Add(harness.Patience)))
			s.open = append(s.open, c)
		}
	}
}

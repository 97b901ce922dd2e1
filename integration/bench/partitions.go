package main

import (
	"maps"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	partitionsLoad = "partitions"
	// manyPartitions is as many as three Java brokers are safe with on a small machine.
	manyPartitions = 500
	idleFor        = 3 * time.Second
	// createWarmUps is low because a turn takes Kafka many seconds.
	createWarmUps = 5

	createTime = "ms to create"
	rollTime   = "ms for a rolling restart"
	idleCPU    = "ms of CPU a second, idle"
)

// Kafka gives every replica two sparse index files of this size, by default 10 MiB.
var smallIndexes = map[string]string{"log.index.size.max.bytes": "16384"}

// measurePartitions has clusters of its own, so that their memory owes nothing to the other loads.
func measurePartitions(t harness.T, o options, results *report) {
	settings := maps.Clone(promptDeletion)
	maps.Copy(settings, smallIndexes)
	c := newContest(t, o, results, harness.Options{Settings: settings}, 3)
	defer c.kill()
	create := func(contestant int, label string) []figure {
		s := c.sides[contestant]
		c.quiet()
		start := time.Now()
		topic := s.createTopic(manyPartitions)
		took := milliseconds(time.Since(start))
		c.quiet()
		s.deleteTopic(topic)
		s.progress(partitionsLoad, label, figure{createTime, took})
		return []figure{{createTime, took}}
	}
	c.o.warmUps = min(c.o.warmUps, createWarmUps)
	for i := range c.sides {
		c.warmUp(partitionsLoad, i, func(label string) []figure { return create(i, label) })
	}
	c.inTurns(partitionsLoad, create)

	var topics []string
	for _, s := range c.sides {
		topics = append(topics, s.createTopic(manyPartitions))
	}
	c.inTurns(partitionsLoad, func(contestant int, _ string) []figure {
		cpu, resident := c.sides[contestant].idle(c.quiet)
		return []figure{{idleCPU, cpu}, {idleMemory, resident}}
	})
	// Restarts come last, since they leave the JVMs cold.
	c.inTurns(partitionsLoad, func(contestant int, _ string) []figure {
		s := c.sides[contestant]
		c.quiet()
		start := time.Now()
		for _, b := range s.Brokers {
			b.Restart()
			s.WaitHealthy(topics[contestant])
		}
		return []figure{{rollTime, milliseconds(time.Since(start))}}
	})
	results.note("%s: %d partitions of 3 replicas on three brokers, each time until every broker sees all in sync; CPU is that of all three.", partitionsLoad, manyPartitions)
}

// idle returns the milliseconds of CPU that the side uses in a second, and its largest broker's MiB.
// A JVM's compiling is left out, since it ends some day.
func (s *side) idle(quiet func()) (cpu, resident float64) {
	quiet()
	before := s.cpu() - s.compiling()
	time.Sleep(idleFor)
	return milliseconds(s.cpu()-s.compiling()-before) / idleFor.Seconds(), s.resident()
}

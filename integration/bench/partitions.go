package main

import (
	"fmt"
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
func measurePartitions(t harness.T, o options, results *report, zookeeper *harness.ZooKeeper) {
	settings := maps.Clone(promptDeletion)
	maps.Copy(settings, smallIndexes)
	c := newContest(t, o, results, harness.Options{ZooKeeper: zookeeper.Under("/" + partitionsLoad), Settings: settings}, 3)
	defer c.kill()
	create := func(contestant int, label string) []figure {
		s := c.sides[contestant]
		c.quiet()
		start := time.Now()
		topic := s.createTopic(manyPartitions)
		took := milliseconds(time.Since(start))
		c.quiet()
		s.deleteTopic(topic)
		t.Logf("%-10s %-5s %-10s %s %s", partitionsLoad, o.name(contestant), label, number(took), createTime)
		return []figure{{createTime, took}}
	}
	c.o.warmUps = min(c.o.warmUps, createWarmUps)
	for i := range c.sides {
		c.warmUp(partitionsLoad, i, true, func(label string) []figure { return create(i, label) })
	}
	c.inTurns(partitionsLoad, create)

	topics := [2]string{c.sides[0].createTopic(manyPartitions), c.sides[1].createTopic(manyPartitions)}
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

const scaleLoad = "scale"

// measureScale gives one klamm broker some partitions, connections or data, and then ten times as much.
func measureScale(t harness.T, o options, results *report, zookeeper *harness.ZooKeeper) {
	for _, dimension := range []struct {
		what  string
		size  int
		build func(s *side, size int) time.Duration
	}{
		{"partitions, created", 500, growPartitions},
		{"connections, opened and each written to", 500, growConnections},
		{"MiB stored, restarted", 200, growData},
	} {
		for _, size := range []int{dimension.size, 10 * dimension.size} {
			for round := range o.rounds {
				root := fmt.Sprintf("/scale-%.3s-%d-%d", dimension.what, size, round)
				s := newSide(t, harness.Klamm, 1, harness.Options{ZooKeeper: zookeeper.Under(root), Settings: promptDeletion})
				took := dimension.build(s, size)
				cpu, resident := s.idle(func() {})
				results.add(fmt.Sprint(size, " ", dimension.what), 0, figure{"ms", milliseconds(took)}, figure{idleMemory, resident}, figure{idleCPU, cpu})
				s.Brokers[0].Kill()
				s.Brokers[0].LoseDisk()
				s.closeClients()
			}
		}
	}
}

func growPartitions(s *side, partitions int) time.Duration {
	start := time.Now()
	s.createTopic(partitions)
	return time.Since(start)
}

func growConnections(s *side, connections int) time.Duration {
	t := &turn{side: s, topic: s.createTopic(1)}
	batch, start := shape{100, 1, nil}.encode(), time.Now()
	for i := range connections {
		c := t.newClient(0, batch)
		c.written = int64(i)
		harness.Check(s.t, c.write(1, 1, start.Add(harness.Patience)))
		s.open = append(s.open, c)
	}
	return time.Since(start)
}

func growData(s *side, mebibytes int) time.Duration {
	t := &turn{side: s, topic: s.createTopic(1), partitions: 1}
	c := t.connect(bulkBatch.encode())[0]
	harness.Check(s.t, c.write(5, mebibytes<<20/len(c.batch), time.Now().Add(harness.Patience)))
	return t.restartUntilWritten(c)
}

func (s *side) closeClients() {
	for _, c := range s.open {
		c.Close()
	}
	s.open = nil
}

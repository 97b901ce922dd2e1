package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
)

// Without these, one turn would pay for writing the last one's data to disk.
var promptDeletion = map[string]string{"log.segment.delete.delay.ms": "100", "log.initial.task.delay.ms": "0"}

// side is one contestant's cluster.
type side struct {
	*harness.Cluster
	t      harness.T
	tls    *tls.Config
	topics int
	open   []*client // connections being held
	peak   float64   // MiB, of its largest broker
}

// contest is both clusters, of the same size.
type contest struct {
	t       harness.T
	o       options
	results *report
	sides   [2]*side
}

const idleMemory, peakMemory = "MiB, idle", "MiB, at its peak"

func memoryLoad(brokers int) string { return fmt.Sprintf("one broker of %d", brokers) }

func measureLoads(t harness.T, o options, results *report) {
	zookeeper := harness.Start(t, harness.Options{Stock: true}).ZooKeeper
	for _, size := range []int{1, 3} {
		chosen := slices.DeleteFunc(slices.Concat(loads, otherLoads), func(l load) bool { return l.brokers != size || !slices.Contains(o.loads, l.name) })
		if len(chosen) > 0 {
			newContest(t, o, results, harness.Options{ZooKeeper: zookeeper, Settings: promptDeletion}, size).runAll(chosen)
		}
	}
	if slices.Contains(o.loads, tlsLoad.name) {
		c := newContest(t, o, results, harness.Options{ZooKeeper: zookeeper.Under("/tls"), Settings: promptDeletion, Security: &harness.Security{Protocol: "SSL", Beside: true}}, 1)
		c.run(tlsLoad)
		c.kill()
	}
	if slices.Contains(o.loads, partitionsLoad) {
		measurePartitions(t, o, results, zookeeper)
	}
	if slices.Contains(o.loads, scaleLoad) {
		measureScale(t, o, results, zookeeper)
	}
	if slices.Contains(o.loads, machineLoad) {
		measureMachine(t, o, results)
	}
}

func newSide(t harness.T, kind harness.Kind, size int, cluster harness.Options) *side {
	cluster.Brokers, cluster.Stock = harness.Brokers(size, kind), true
	s := &side{t: t, Cluster: harness.Start(t, cluster)}
	if cluster.Security != nil {
		s.tls = s.Authority.TLS(harness.Admin)
	}
	return s
}

func newContest(t harness.T, o options, results *report, cluster harness.Options, size int) *contest {
	c, zookeeper := &contest{t: t, o: o, results: results}, cluster.ZooKeeper
	if o.buffers != "" {
		cluster.Settings = maps.Clone(cluster.Settings)
		cluster.Settings["socket.send.buffer.bytes"], cluster.Settings["socket.receive.buffer.bytes"] = o.buffers, o.buffers
	}
	for i, kind := range kinds {
		cluster.ZooKeeper = zookeeper.Under(fmt.Sprintf("/%s-%d", o.name(i), size))
		if i == 1 && o.against != "" {
			kind, cluster.Binary = harness.Klamm, o.against
		}
		c.sides[i] = newSide(t, kind, size, cluster)
	}
	return c
}

func (c *contest) kill() {
	for _, s := range c.sides {
		for _, b := range s.Brokers {
			b.Kill()
		}
	}
}

func (c *contest) runAll(loads []load) {
	defer c.kill()
	c.quiet()
	idle := [2]float64{c.sides[0].resident(), c.sides[1].resident()}
	for _, l := range loads {
		c.run(l)
	}
	for i, s := range c.sides {
		c.results.add(memoryLoad(len(s.Brokers)), i, figure{idleMemory, idle[i]}, figure{peakMemory, s.peak})
	}
}

func (c *contest) run(l load) {
	if !l.cold {
		for i := range c.sides {
			c.warmUp(l.name, i, l.lowerIsBetter, func(label string) []figure { return c.turn(l, i, label, warmUpTurns*c.o.turn) })
		}
	}
	c.inTurns(l.name, func(contestant int, label string) []figure { return c.turn(l, contestant, label, c.o.turn) })
	c.results.note("%s: %s.", l.name, l.about)
}

// inTurns alternates who goes first.
func (c *contest) inTurns(load string, turn func(contestant int, label string) []figure) {
	for round := range c.o.rounds {
		for _, i := range []int{round % 2, 1 - round%2} {
			figures := turn(i, fmt.Sprintf("round %d", round+1))
			c.results.add(load, i, figures...)
		}
	}
}

func (c *contest) turn(l load, contestant int, label string, length time.Duration) []figure {
	harness.Check(c.t, c.t.Context().Err())
	s := c.sides[contestant]
	topic := s.createTopic(l.partitions)
	figures := l.turn(&turn{side: s, topic: topic, partitions: l.partitions, length: length, quiet: c.quiet})
	s.resident()
	s.deleteTopic(topic)
	c.t.Logf("%-10s %-5s %-10s %s %s", l.name, c.o.name(contestant), label, number(figures[0].value), figures[0].name)
	return figures
}

// quiet waits, up to a point, until neither side is compiling, collecting or deleting.
func (c *contest) quiet() {
	const sample = 50 * time.Millisecond
	for range 40 {
		before := c.sides[0].cpu() + c.sides[1].cpu()
		time.Sleep(sample)
		if c.sides[0].cpu()+c.sides[1].cpu()-before < sample/10 {
			return
		}
	}
}

// cpu is the time that all the side's brokers have used.
func (s *side) cpu() (total time.Duration) {
	for _, b := range s.Brokers {
		used, err := cpuTime(b.Pid())
		harness.Check(s.t, err)
		total += used
	}
	return total
}

// resident is the size of the largest broker. It also keeps the peak.
func (s *side) resident() (largest float64) {
	for _, b := range s.Brokers {
		now, peak, err := memory(b.Pid())
		harness.Check(s.t, err)
		largest, s.peak = max(largest, now), max(s.peak, peak)
	}
	return largest
}

// createTopic puts every partition on every broker, with the leaders in rotation.
func (s *side) createTopic(partitions int) string {
	s.topics++
	topic := fmt.Sprintf("turn-%d", s.topics)
	assignment := make([][]int32, partitions)
	for p := range assignment {
		for i := range s.Brokers {
			assignment[p] = append(assignment[p], s.leader(p+i).ID)
		}
	}
	s.CreateTopicOn(topic, assignment)
	return topic
}

func (s *side) leader(partition int) *harness.Broker { return s.Brokers[partition%len(s.Brokers)] }

func (s *side) deleteTopic(topic string) {
	admin := s.Admin()
	defer admin.Close()
	_, err := admin.DeleteTopic(harness.Context(s.t), topic)
	harness.Check(s.t, err)
	harness.Eventually(s.t, "the files of "+topic+" are gone", func() error {
		for _, b := range s.Brokers {
			if left, _ := filepath.Glob(filepath.Join(b.DataDir, topic+"-*")); len(left) > 0 {
				return errors.New(left[0] + " is left")
			}
		}
		return nil
	})
}

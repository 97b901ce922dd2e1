package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/integration/internal/harness"
	"github.com/klamm/klamm/integration/internal/wire"
)

// Without these, one turn would pay for writing the last one's data to disk.
var promptDeletion = map[string]string{"log.segment.delete.delay.ms": "100", "log.initial.task.delay.ms": "0"}

// side is one contestant's cluster.
type side struct {
	*harness.Cluster
	t      harness.T
	name   string
	tls    *tls.Config
	topics int
	open   []*client // connections being held
	peak   float64   // MiB, of its largest broker
	// inTurns is how long its turns have taken, set-up included, and zooKeeperInTurns the CPU time of its ZooKeeper meanwhile.
	inTurns, zooKeeperInTurns time.Duration
}

// contest is a cluster of each contestant, all of the same size.
type contest struct {
	t       harness.T
	o       options
	results *report
	sides   []*side
}

const idleMemory, peakMemory = "MiB, idle", "MiB, at its peak"

func memoryLoad(brokers int) string { return fmt.Sprintf("one broker of %d", brokers) }

func measureLoads(t harness.T, o options, results *report) {
	for _, size := range []int{1, 3} {
		chosen := slices.DeleteFunc(slices.Concat(loads, otherLoads), func(l load) bool { return l.brokers != size || !slices.Contains(o.loads, l.name) })
		if len(chosen) > 0 {
			newContest(t, o, results, harness.Options{Settings: promptDeletion}, size).runAll(chosen)
		}
	}
	if slices.Contains(o.loads, tlsLoad.name) {
		c := newContest(t, o, results, harness.Options{Settings: promptDeletion, Security: &harness.Security{Protocol: "SSL", Beside: true}}, 1)
		c.run(tlsLoad)
		c.kill()
	}
	if slices.Contains(o.loads, partitionsLoad) {
		measurePartitions(t, o, results)
	}
	if slices.Contains(o.contestants, kafka4) && len(results.rows) > 0 {
		results.note("Kafka 4's first broker is also its controller, so its CPU, memory and restarts include what ZooKeeper does for the others.")
	}
	measureGrowth(t, o, results)
	if slices.Contains(o.loads, machineLoad) {
		measureMachine(t, o, results)
	}
}

// newSide starts a cluster with a ZooKeeper of its own, so that what ZooKeeper uses is that side's.
func newSide(t harness.T, who contestant, size int, cluster harness.Options) *side {
	cluster.Brokers, cluster.Binary, cluster.Stock = harness.Brokers(size, who.kind), who.binary, true
	s := &side{t: t, name: who.name, Cluster: harness.Start(t, cluster)}
	if cluster.Security != nil {
		s.tls = s.Authority.TLS(harness.Admin)
	}
	return s
}

func newContest(t harness.T, o options, results *report, cluster harness.Options, size int) *contest {
	c := &contest{t: t, o: o, results: results}
	if o.buffers != "" {
		cluster.Settings = maps.Clone(cluster.Settings)
		cluster.Settings["socket.send.buffer.bytes"], cluster.Settings["socket.receive.buffer.bytes"] = o.buffers, o.buffers
	}
	for _, who := range o.contestants {
		c.sides = append(c.sides, newSide(t, who, size, cluster))
	}
	return c
}

func (c *contest) kill() {
	for _, s := range c.sides {
		s.kill()
	}
}

func (s *side) kill() {
	for _, b := range s.Running() {
		b.Kill()
	}
	if s.ZooKeeper != nil {
		s.ZooKeeper.KillAll()
	}
}

func (c *contest) runAll(loads []load) {
	defer c.kill()
	c.quiet()
	var idle []float64
	for _, s := range c.sides {
		idle = append(idle, s.resident())
	}
	for _, l := range loads {
		c.run(l)
	}
	for i, s := range c.sides {
		c.results.add(memoryLoad(len(s.Brokers)), i, figure{idleMemory, idle[i]}, figure{peakMemory, s.peak})
		if s.ZooKeeper != nil {
			_, peak, err := memory(s.ZooKeeper.Server(0).Pid())
			harness.Check(c.t, err)
			c.results.add(memoryLoad(len(s.Brokers)), i, figure{"ZooKeeper: " + peakMemory, peak},
				figure{"ZooKeeper: ms of CPU a second, in turns", milliseconds(s.zooKeeperInTurns) / s.inTurns.Seconds()})
		}
	}
}

func (c *contest) run(l load) {
	if l.name == steadyLoad {
		c.runSteady(l)
		return
	}
	if !l.cold {
		for i := range c.sides {
			c.warmUp(l.name, i, func(label string) []figure { return c.turn(l, i, label, warmUpTurns*c.o.turn) })
		}
		defer warmFreeMemory(c.t)()
	}
	c.inTurns(l.name, func(contestant int, label string) []figure { return c.turn(l, contestant, label, c.o.turn) })
	c.results.note("%s: %s.", l.name, l.about)
}

// inTurns rotates who goes first.
func (c *contest) inTurns(load string, turn func(contestant int, label string) []figure) {
	for round := range c.o.rounds {
		for place := range c.sides {
			i := (round + place) % len(c.sides)
			figures := turn(i, fmt.Sprintf("round %d", round+1))
			c.results.add(load, i, figures...)
		}
	}
}

func (c *contest) turn(l load, contestant int, label string, length time.Duration) []figure {
	harness.Check(c.t, c.t.Context().Err())
	s := c.sides[contestant]
	began, zooKeeperBefore := time.Now(), s.zooKeeperCPU()
	topic := s.createTopic(l.partitions, l.settings...)
	figures := l.turn(&turn{side: s, topic: topic, partitions: l.partitions, length: length, quiet: c.quiet})
	s.resident()
	s.deleteTopic(topic)
	s.inTurns, s.zooKeeperInTurns = s.inTurns+time.Since(began), s.zooKeeperInTurns+s.zooKeeperCPU()-zooKeeperBefore
	s.progress(l.name, label, figures[0])
	return figures
}

func (s *side) progress(load, label string, f figure) {
	s.t.Logf("%-10s %-9s %-10s %s %s", load, s.name, label, number(f.value), f.name)
}

// quiet waits, up to a point, until no side is compiling, collecting or deleting.
func (c *contest) quiet() { awaitQuiet(2*time.Second, c.sides...) }

func awaitQuiet(most time.Duration, sides ...*side) {
	const sample = 50 * time.Millisecond
	cpu := func() (total time.Duration) {
		for _, s := range sides {
			total += s.cpu()
		}
		return total
	}
	for range most / sample {
		before := cpu()
		time.Sleep(sample)
		if cpu()-before < sample/10 {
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

// zooKeeperCPU is the time that the side's ZooKeeper has used, if it has one.
func (s *side) zooKeeperCPU() time.Duration {
	if s.ZooKeeper == nil {
		return 0
	}
	used, err := cpuTime(s.ZooKeeper.Server(0).Pid())
	harness.Check(s.t, err)
	return used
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
func (s *side) createTopic(partitions int, settings ...string) string {
	s.topics++
	topic := fmt.Sprintf("turn-%d", s.topics)
	assignment := make([][]int32, partitions)
	for p := range assignment {
		for i := range s.Brokers {
			assignment[p] = append(assignment[p], s.leader(p+i).ID)
		}
	}
	s.CreateTopicOn(topic, assignment, settings...)
	// A KRaft broker names the leaders before it has made their logs.
	for first := range min(partitions, len(s.Brokers)) {
		conn := wire.New(s.leader(first).Addr(), harness.Patience)
		for p := first; p < partitions; p += len(s.Brokers) {
			harness.Eventually(s.t, "a leader serves", func() error {
				response, err := conn.Do(wire.LatestOffset(topic, int32(p), wire.AnyEpoch))
				if err != nil {
					return err
				}
				return kerr.ErrorForCode(wire.Listed(response).ErrorCode)
			})
		}
		conn.Close()
	}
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

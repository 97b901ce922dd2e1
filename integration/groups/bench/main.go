// Command bench measures offset commits on klamm and on Apache Kafka 3.9, and
// beside them what ZooKeeper itself can take. The contenders take turns in one
// run, so that they meet the same machine.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
)

const (
	groupCount = 200
	partitions = 10
)

type options struct {
	brokers, rounds int
	warmUp, turn    time.Duration
	only            string
}

// A contender stores offsets. Each of its steps is called in a loop of its own,
// stores batch offsets, and returns once they are acknowledged.
type contender struct {
	name  string
	steps []func() error
	batch int
	// lone is one request with nothing else going on.
	lone func() error
	// verify checks that what was acknowledged can be read back.
	verify func()
	// brokers and zookeeper are the process ids of those who do the work.
	brokers, zookeeper []int

	stored                        int64
	took, brokerCPU, zookeeperCPU time.Duration
	rates                         []float64
	latencies                     []time.Duration
}

func main() {
	var o options
	flag.IntVar(&o.brokers, "brokers", 3, "brokers in each cluster, and replicas of the offsets topic")
	flag.IntVar(&o.rounds, "rounds", 60, "turns that each contender takes")
	flag.DurationVar(&o.warmUp, "warm-up", 90*time.Second, "load on each cluster before measuring, for the JVMs' sake")
	flag.DurationVar(&o.turn, "turn", time.Second, "length of a turn; short ones keep a drifting machine from favouring anyone")
	flag.StringVar(&o.only, "only", "", "run only klamm, with ZooKeeper, or only java")
	flag.Parse()
	if o.brokers < 1 || o.rounds < 1 || o.turn <= 0 || !slices.Contains([]string{"", "klamm", "java"}, o.only) {
		flag.Usage()
		os.Exit(2)
	}
	if !harness.Drive("commit benchmark", func(t harness.T) { run(t, o) }) {
		os.Exit(1)
	}
}

func run(t harness.T, o options) {
	var contenders []*contender
	for _, kind := range []harness.Kind{harness.Klamm, harness.Java} {
		if o.only != "" && o.only != string(kind) {
			continue
		}
		c := harness.Start(t, harness.Options{Brokers: harness.Brokers(o.brokers, kind), Stock: true, Settings: map[string]string{
			"log.index.size.max.bytes": "1048576",
		}})
		contenders = append(contenders, committers(t, c))
		t.Logf("warming up %s", kind)
		contenders[len(contenders)-1].flood(t, o.warmUp)
		if kind == harness.Klamm {
			contenders = append(contenders, bareZooKeeper(t, c.ZooKeeper))
		}
	}
	order := slices.Clone(contenders)
	for round := range o.rounds {
		t.Logf("round %d of %d", round+1, o.rounds)
		for _, c := range order {
			c.measure(t, o.turn)
			c.timeLoneRequests(t, o.turn/4)
		}
		slices.Reverse(order) // what a turn leaves undone falls on both brokers alike
	}
	for _, c := range contenders {
		c.verify()
	}
	report(o, contenders)
}

func (c *contender) measure(t harness.T, length time.Duration) {
	began, brokers, zookeeper := time.Now(), cpuTime(c.brokers), cpuTime(c.zookeeper)
	stored := c.flood(t, length)
	took := time.Since(began)
	c.rates, c.stored, c.took = append(c.rates, float64(stored)/took.Seconds()), c.stored+stored, c.took+took
	c.brokerCPU += cpuTime(c.brokers) - brokers
	c.zookeeperCPU += cpuTime(c.zookeeper) - zookeeper
}

// cpuTime is 0 where there is no /proc.
func cpuTime(pids []int) (total time.Duration) {
	const tick = 10 * time.Millisecond
	for _, pid := range pids {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if err != nil {
			return 0
		}
		afterName := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		for _, field := range afterName[11:13] { // user and system time
			ticks, _ := strconv.Atoi(field)
			total += time.Duration(ticks) * tick
		}
	}
	return total
}

// flood returns the number of offsets stored.
func (c *contender) flood(t harness.T, length time.Duration) int64 {
	var done atomic.Int64
	var loops sync.WaitGroup
	began := time.Now()
	for _, step := range c.steps {
		loops.Go(func() {
			for time.Since(began) < length && t.Context().Err() == nil {
				if err := step(); err != nil {
					t.Errorf("%s: %v", c.name, err)
					return
				}
				done.Add(int64(c.batch))
			}
		})
	}
	loops.Wait()
	if t.Failed() || t.Context().Err() != nil {
		t.Fatalf("stopped")
	}
	return done.Load()
}

func (c *contender) timeLoneRequests(t harness.T, length time.Duration) {
	for began := time.Now(); time.Since(began) < length; {
		sent := time.Now()
		harness.Check(t, c.lone())
		c.latencies = append(c.latencies, time.Since(sent))
	}
}

func (c *contender) rate() float64 { return float64(c.stored) / c.took.Seconds() }

// turnsAhead counts the rounds in which c was at least as fast as other.
func (c *contender) turnsAhead(other *contender) (n int) {
	for i, rate := range c.rates {
		if rate >= other.rates[i] {
			n++
		}
	}
	return n
}

// latency returns a percentile in milliseconds.
func (c *contender) latency(percent int) float64 {
	slices.Sort(c.latencies)
	return c.latencies[len(c.latencies)*percent/100].Seconds() * 1000
}

func report(o options, contenders []*contender) {
	fmt.Printf("\n%d groups committing %d partitions each; %d brokers and one ZooKeeper on %d cores\n\n", groupCount, partitions, o.brokers, runtime.NumCPU())
	fmt.Println("| | Offsets/s | The middle half of the turns | CPU per offset: brokers | ZooKeeper | Lone request: p50 | p99 |\n|---|---|---|---|---|---|---|")
	for _, c := range contenders {
		sorted := slices.Sorted(slices.Values(c.rates))
		spread := fmt.Sprintf("%.0f to %.0f", sorted[len(sorted)/4], sorted[len(sorted)*3/4])
		each := func(cpu time.Duration) float64 { return float64(cpu.Microseconds()) / float64(c.stored) }
		fmt.Printf("| %s | %.0f | %s | %.1f µs | %.1f µs | %.2f ms | %.2f ms |\n",
			c.name, c.rate(), spread, each(c.brokerCPU), each(c.zookeeperCPU), c.latency(50), c.latency(99))
	}
	if len(contenders) == 3 {
		klamm, zookeeper, kafka := contenders[0], contenders[1], contenders[2]
		fmt.Printf("\nklamm stores %.2f times as many offsets a second as Kafka, and %.2f of ZooKeeper's limit.\n", klamm.rate()/kafka.rate(), klamm.rate()/zookeeper.rate())
		fmt.Printf("It is ahead of Kafka in %d of %d rounds.\n", klamm.turnsAhead(kafka), o.rounds)
		fmt.Printf("Its lone commit takes %.2f ms; Kafka's plus two bare ZooKeeper writes take %.2f ms.\n", klamm.latency(50), kafka.latency(50)+2*zookeeper.latency(50))
	}
}

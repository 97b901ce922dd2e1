// Command bench is make bench and make bench-failover. It measures klamm, Apache
// Kafka 3.9 and Kafka 4 in one run, with the same client, settings and disk.
//
// The brokers take turns, and which goes first rotates. The JVM has Kafka's stock
// flags and is warmed until its figures settle. Every record is read back and
// compared, outside the timing. The tables go to standard output, in Markdown, and
// progress to standard error.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/integration/internal/harness"
)

type options struct {
	loads       []string
	rounds      int
	kafkaRounds int // for failover
	warmUps     int
	turn        time.Duration
	buffers     string
	samples     int // of the steady load
	// contestants are in the order of the table's columns. The first is klamm.
	contestants []contestant
}

type contestant struct {
	name   string
	kind   harness.Kind
	binary string // of another build of klamm
}

var (
	klamm   = contestant{name: "klamm", kind: harness.Klamm}
	kafka39 = contestant{name: "Kafka 3.9", kind: harness.Java}
	kafka4  = contestant{name: "Kafka 4", kind: harness.KRaft}
)

func main() {
	o := options{contestants: []contestant{klamm, kafka39, kafka4}}
	loads := flag.String("loads", strings.Join(usualNames, ","), "the loads to run, with commas between; there are also "+strings.Join(otherNames, ","))
	chart := flag.String("chart", "bin/performance.svg", "where to draw the loads that have targets")
	flag.IntVar(&o.rounds, "rounds", 5, "measured turns of each broker under each load")
	flag.IntVar(&o.warmUps, "warm-ups", 25, "the most turns a broker gets for its figures to settle")
	flag.IntVar(&o.samples, "samples", usualSamples, "the batches whose latency the steady load measures")
	flag.DurationVar(&o.turn, "turn", time.Second, "the length of a turn; one ends early at 1 GiB written")
	flag.StringVar(&o.buffers, "socket-buffers", "", "socket.send.buffer.bytes and socket.receive.buffer.bytes for all brokers, in place of each one's default")
	flag.Func("against", "the `path` of another klamm binary, to measure in Kafka's place", func(path string) (err error) {
		if path, err = filepath.Abs(path); err == nil {
			path, err = exec.LookPath(path)
		}
		o.contestants = []contestant{klamm, {"other", harness.Klamm, path}}
		return err
	})
	failover := flag.Bool("failover", false, "measure failover instead of the loads")
	flag.IntVar(&o.kafkaRounds, "kafka-failovers", 1, "rounds of failover for Apache Kafka, which take four minutes each")
	flag.Parse()
	o.loads = strings.Split(*loads, ",")
	if err := o.check(*failover); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}

	measure := measureLoads
	if *failover {
		measure, o.contestants = measureFailover, []contestant{klamm, kafka39}
	}
	results := report{contestants: o.contestants}
	passed := harness.Drive("bench", func(t harness.T) { measure(t, o, &results) })
	fmt.Printf("\n%s/%s, %d cores shared by brokers, ZooKeeper and client. Medians, with the least and the most.\n\n",
		runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	results.print(os.Stdout)
	if !passed {
		os.Exit(1)
	}
	if results.againstKlamm() {
		return // the chart is of the targets, which are set against Kafka
	}
	if err := draw(&results, *chart); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func draw(results *report, path string) error {
	var svg bytes.Buffer
	if results.chart(&svg); svg.Len() == 0 {
		return nil
	}
	fmt.Fprintln(os.Stderr, "drawing", path)
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, svg.Bytes(), 0o644))
}

func (o options) check(failover bool) error {
	if failover && o.contestants[1].kind == harness.Klamm {
		return errors.New("-against does not go with -failover")
	}
	known := slices.Concat(usualNames, otherNames)
	for _, name := range o.loads {
		if !slices.Contains(known, name) {
			return fmt.Errorf("there is no load %q; choose from %s", name, strings.Join(known, ", "))
		}
	}
	if slices.Contains(o.loads, steadyLoad) && !slices.Contains(o.loads, replicatedLoad) {
		return fmt.Errorf("the %s load takes its rate from the %s load; name both", steadyLoad, replicatedLoad)
	}
	if os.Getenv("HARNESS_BROKER") != "" {
		return errors.New("unset HARNESS_BROKER, or Kafka's figures would pass for klamm's")
	}
	if o.rounds < 1 || o.kafkaRounds < 1 || o.samples < 1 || o.turn <= 0 {
		return errors.New("-rounds, -kafka-failovers, -samples and -turn must be above zero")
	}
	return nil
}

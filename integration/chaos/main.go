// Command chaos is make chaos. It keeps three brokers and a three-node ZooKeeper
// under load, injects faults, and checks that no promise was broken.
//
// The seed fixes the faults, their targets and their lengths. It cannot fix how
// real processes are scheduled, so a failure may take several runs to return; the
// logs and data of a failed run are kept.
package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"

	"github.com/klamm/klamm/integration/internal/harness"
)

func main() {
	seed := flag.Uint64("seed", rand.Uint64N(1e9), "the seed of the fault schedule")
	count := flag.Int("faults", 200, "how many faults to inject")
	brokers := flag.String("brokers", "klamm,klamm,klamm", "the kind of each broker, klamm or java")
	java := flag.String("java", string(harness.Kafka39), "the release of the Java brokers, kafka-2.8.2 or later")
	only := flag.String("only", "", "the faults to choose from, with commas between (default all): "+strings.Join(faultNames(), ", "))
	flag.Parse()

	o, err := newOptions(*seed, *count, *brokers, *only)
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(2)
	}
	o.java = harness.Release(*java)
	if !harness.Drive("chaos", func(t harness.T) { run(t, o) }) {
		fmt.Printf("FAIL: repeat with make chaos ARGS='-seed %d -faults %d -brokers %s -java %s -only=%s'\n", *seed, *count, *brokers, *java, *only)
		os.Exit(1)
	}
	fmt.Printf("ok: %d faults from seed %d broke no promise\n", *count, *seed)
}

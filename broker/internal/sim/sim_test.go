package sim

import (
	"bytes"
	"flag"
	"maps"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"
)

const quickSeeds = 100

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seedCount = flag.Uint64("seeds", quickSeeds, "how many seeds to run")
	trace     = flag.Bool("trace", false, "print what happens")
)

func TestSeeds(t *testing.T) {
	total, failures := Report{}, 0
	var mu sync.Mutex
	var runs errgroup.Group
	runs.SetLimit(runtime.GOMAXPROCS(0))
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		runs.Go(func() error {
			options := Options{Seed: seed, Flush: seed%5 == 0}
			if *trace {
				options.Trace = os.Stdout
			}
			report, err := Run(options)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				if failures++; failures <= 10 {
					t.Errorf("seed %d: %v\nreplay: go test ./broker/internal/sim -run TestSeeds -v -args -seed %[1]d -seeds 1 -trace", seed, err)
				}
				total["failures"]++
			}
			for name, count := range report {
				total[name] += count
			}
			total["seeds"]++
			return nil
		})
	}
	_ = runs.Wait() // they report through t
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d %s", total[name], name)
	}
	if total["seeds"] < quickSeeds {
		return
	}
	// Passing means little unless the runs got into trouble.
	hardships := []string{
		"records acknowledged", "retries recognised", "messages lost", "truncations", "controller reloads", "assignments written",
		"ineligible replicas refused", "most complete logs elected", "deposed controllers stopped", "deposed controller's requests refused",
		"rewinds", "rewinds noticed", "segments repaired", "older copies put back", "leaders deposed",
		"silent brokers removed", "isolated brokers gone", "controllers with a bad link gone", "unreachable leaders replaced",
		"dead brokers removed", "topics deleted", "log starts advanced", "followers out of range",
		"lasting silence", "lasting stalled disk", "lasting cut link", "lasting cut from followers", "lasting isolation",
		powerLossEverywhere.name,
	}
	for _, f := range faults {
		hardships = append(hardships, f.name)
	}
	for _, name := range hardships {
		if total[name] == 0 {
			t.Errorf("no run had any %s", name)
		}
	}
}

func TestASeedReplaysItsRun(t *testing.T) {
	for seed := range uint64(5) {
		var first, second bytes.Buffer
		_, firstErr := Run(Options{Seed: seed, Trace: &first})
		_, secondErr := Run(Options{Seed: seed, Trace: &second})
		if first.Len() == 0 || !bytes.Equal(first.Bytes(), second.Bytes()) {
			t.Fatalf("two runs of seed %d differ (%v, %v)", seed, firstErr, secondErr)
		}
	}
}

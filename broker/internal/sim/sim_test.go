//go:build sim

package sim

import (
	"bytes"
	"errors"
	"flag"
	"maps"
	"os"
	"slices"
	"testing"
)

const quickSeeds = 100

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seedCount = flag.Uint64("seeds", quickSeeds, "how many seeds to run")
	trace     = flag.Bool("trace", false, "print what happens")
)

func TestSeeds(t *testing.T) {
	total, failures := Report{}, 0
	for seed := *firstSeed; seed < *firstSeed+*seedCount && failures < 10; seed++ {
		options := Options{Seed: seed}
		if *trace {
			options.Trace = os.Stdout
		}
		report, err := Run(options)
		if err != nil {
			failures++
			t.Errorf("seed %d: %v\nreplay: go test -tags sim ./broker/internal/sim -run TestSeeds -v -args -seed %[1]d -seeds 1 -trace", seed, err)
		}
		for name, count := range report {
			total[name] += count
		}
		total["seeds"]++
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d %s", total[name], name)
	}
	if total["seeds"] < quickSeeds {
		return
	}
	// Passing means little unless the runs got into trouble.
	hardships := []string{
		"records acknowledged", "retries recognised", "messages lost", "truncations", "controller reloads", "assignments written",
		"ineligible replicas refused", "most complete logs elected", "deposed controller's writes refused", "deposed controller's requests refused",
		"rewinds", "rewinds noticed", "segments repaired", "older copies put back", "leaders deposed",
		"silent brokers removed", "isolated brokers gone", "controllers with a bad link gone", "unreachable leaders replaced",
		"lasting silence", "lasting stalled disk", "lasting cut link", "lasting cut from followers", "lasting isolation",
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

func TestDeliberateBugsAreCaught(t *testing.T) {
	for name, c := range map[string]struct {
		bug    Bug
		breaks Invariant
	}{
		"truncating to the high watermark on restart": {TruncateToHighWatermark, LeaderHasAll},
		"a stale replica joining the ISR":             {StaleReplicaJoins, JoinerHasAll},
		"a deposed controller writing":                {UnfencedWrites, DeposedIsPowerless},
		"a deposed controller being obeyed":           {UnfencedCommands, DeposedIsPowerless},
		"trusting the last replica standing":          {TrustLastReplica, LeaderHasAll},
		"trusting the latest epoch after a loss":      {TrustLatestEpoch, JoinerHasAll},
		"trusting a ZooKeeper that went back in time": {TrustZooKeeper, OneValuePerOffset},
		"trusting the leader":                         {TrustLeader, CommittedIsKept},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(5000) {
				_, err := Run(Options{Seed: seed, Bug: c.bug})
				if violation, caught := errors.AsType[*Violation](err); caught && violation.Invariant == c.breaks {
					if _, err := Run(Options{Seed: seed}); err != nil {
						t.Fatalf("seed %d fails without the bug too: %v", seed, err)
					}
					t.Logf("seed %d: %v", seed, violation)
					return
				}
			}
			t.Fatal("no seed caught it")
		})
	}
}

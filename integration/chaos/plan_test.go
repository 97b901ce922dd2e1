package main

import (
	"reflect"
	"testing"

	"github.com/klamm/klamm/integration/internal/harness"
)

func TestPlansAreRepeatableCompleteAndSurvivable(t *testing.T) {
	var previous []round
	for seed := range uint64(100) {
		o, err := newOptions(seed, 200, "klamm,klamm,klamm", "")
		harness.Check(t, err)
		rounds := plan(o)
		if !reflect.DeepEqual(rounds, plan(o)) || reflect.DeepEqual(rounds, previous) {
			t.Fatalf("seed %d does not determine a plan of its own", seed)
		}
		previous = rounds

		total, kinds := 0, map[string]bool{}
		for _, r := range rounds {
			losses := 0
			for _, s := range r.steps {
				total, kinds[s.fault.name] = total+1, true
				if s.fault.losesData {
					losses++
				}
			}
			if losses > 1 || losses == 1 && !r.settle {
				t.Errorf("seed %d loses data on two replicas before either has caught up", seed)
			}
		}
		if total != 200 || len(kinds) != len(faults) {
			t.Errorf("seed %d has %d faults of %d kinds", seed, total, len(kinds))
		}
	}
}

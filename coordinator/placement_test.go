package coordinator_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm/klamm/coordinator"
)

func TestPlacementSpreadsLeadersReplicasAndRacks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racks := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 9).Draw(t, "racks")
		if rapid.Bool().Draw(t, "rackless") {
			clear(racks)
		}
		var brokers []coordinator.Broker
		sizes := map[string]int{}
		for id, rack := range racks {
			brokers = append(brokers, coordinator.Broker{ID: int32(id), Rack: rack})
			sizes[rack]++
		}
		factor, rounds := rapid.IntRange(1, len(brokers)).Draw(t, "factor"), rapid.IntRange(1, 9).Draw(t, "rounds")
		assignment, err := coordinator.PlaceReplicas(brokers, rapid.Int32Min(0).Draw(t, "first"), int32(rounds*len(brokers)), factor, rapid.Int().Draw(t, "start"))
		if err != nil {
			t.Fatal(err)
		}
		leads, holds, successors := map[int32]int{}, map[int32]int{}, map[int32]bool{}
		for _, replicas := range assignment {
			leads[replicas[0]]++
			spanned := map[string]bool{}
			for _, id := range replicas {
				holds[id]++
				spanned[racks[id]] = true
			}
			if len(slices.Compact(slices.Sorted(slices.Values(replicas)))) != factor || len(spanned) != min(factor, len(sizes)) {
				t.Fatalf("%v on the racks %v", replicas, racks)
			}
			if replicas[0] == 0 && factor > 1 {
				successors[replicas[1]] = true
			}
		}
		evenRacks := len(slices.Compact(slices.Collect(maps.Values(sizes)))) == 1
		for _, b := range brokers {
			if leads[b.ID] != rounds || (evenRacks && holds[b.ID] != rounds*factor) {
				t.Fatalf("broker %d leads %d and holds %d of %v", b.ID, leads[b.ID], holds[b.ID], assignment)
			}
		}
		if len(sizes) == 1 && factor > 1 && len(successors) != min(rounds, len(brokers)-1) {
			t.Fatalf("the load of broker 0 would move to %v only: %v", successors, assignment)
		}
	})
}

func TestPlacementRefusals(t *testing.T) {
	brokers := []coordinator.Broker{{ID: 1, Rack: "a"}, {ID: 2}}
	for want, factor := range map[string]int{"above 0": 0, "larger than the number of live brokers, 2": 3, "broker 2 has no broker.rack": 1} {
		if _, err := coordinator.PlaceReplicas(brokers, 0, 1, factor, 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

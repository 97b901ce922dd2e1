package balance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func drawCluster(t *rapid.T, spare int) (Racks, []Partition) {
	racks, rackCount := Racks{}, rapid.IntRange(1, 4).Draw(t, "racks")
	for id := range int32(rapid.IntRange(1+spare, 8).Draw(t, "brokers")) {
		racks[id] = fmt.Sprint(rapid.IntRange(1, rackCount).Draw(t, "rack"))
	}
	ids := slices.Sorted(maps.Keys(racks))
	var partitions []Partition
	for topic := range rapid.IntRange(0, 4).Draw(t, "topics") {
		factor := rapid.IntRange(1, min(4, len(ids)-spare)).Draw(t, "factor")
		used := ids[:rapid.IntRange(factor, len(ids)).Draw(t, "used")]
		for range rapid.IntRange(1, 12).Draw(t, "partitions") {
			partitions = append(partitions, Partition{Topic: fmt.Sprint(topic), Replicas: rapid.Permutation(used).Draw(t, "replicas")[:factor], Size: rapid.Int64Range(0, 1000).Draw(t, "size")})
		}
	}
	return racks, partitions
}

func spanned(racks Racks, replicas []int32) int {
	seen := map[string]bool{}
	for _, id := range replicas {
		if rack, stays := racks[id]; stays {
			seen[rack] = true
		}
	}
	return len(seen)
}

func added(before, after []int32) int {
	return len(slices.DeleteFunc(slices.Clone(after), func(id int32) bool { return slices.Contains(before, id) }))
}

func checkSound(t *rapid.T, racks Racks, before Partition, after []int32) {
	all := slices.Collect(maps.Keys(racks))
	if len(slices.Compact(slices.Sorted(slices.Values(after)))) != len(before.Replicas) || len(after) != len(before.Replicas) || added(all, after) > 0 {
		t.Fatalf("%v became %v", before.Replicas, after)
	}
}

func TestEvenSpreadsOverRacksAndThenRests(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racks, partitions := drawCluster(t, 0)
		placed, err := Even(racks, partitions)
		if err != nil {
			t.Fatal(err)
		}
		held := map[int32]int{}
		for i, replicas := range placed {
			checkSound(t, racks, partitions[i], replicas)
			if spanned(racks, replicas) != min(len(replicas), spanned(racks, slices.Collect(maps.Keys(racks)))) {
				t.Fatalf("%v could span more racks", replicas)
			}
			for _, id := range replicas {
				held[id]++
			}
			partitions[i].Replicas = replicas
		}
		for a := range racks {
			for b := range racks {
				if racks[a] == racks[b] && held[a]-held[b] > 1 {
					t.Fatalf("brokers %d and %d of one rack hold %v", a, b, held)
				}
			}
		}
		if again, _ := Even(racks, partitions); !reflect.DeepEqual(again, placed) {
			t.Fatalf("a second run made %v of %v", again, placed)
		}
	})
}

func TestEvacuateMovesOnlyWhatItMust(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racks, partitions := drawCluster(t, 1)
		delete(racks, 0)
		placed, err := Evacuate(racks, partitions)
		if err != nil {
			t.Fatal(err)
		}
		for i, after := range placed {
			before := partitions[i].Replicas
			checkSound(t, racks, partitions[i], after)
			if !slices.Contains(before, 0) {
				if !slices.Equal(before, after) {
					t.Fatalf("%v became %v for nothing", before, after)
				}
			} else if added(before, after) != 1 || spanned(racks, after) != min(spanned(racks, before)+1, spanned(racks, slices.Collect(maps.Keys(racks)))) {
				t.Fatalf("%v became %v in %v", before, after, racks)
			}
		}
	})
}

// threeToFour is a cluster of three full brokers that has gained a fourth.
func threeToFour(topics map[string]int) (Racks, []Partition) {
	var partitions []Partition
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		for i := range int32(topics[topic]) {
			partitions = append(partitions, Partition{Topic: topic, Replicas: []int32{1 + i%3, 1 + (i+1)%3, 1 + (i+2)%3}})
		}
	}
	return Racks{1: "", 2: "", 3: "", 4: ""}, partitions
}

func TestANewBrokerGetsItsShareOfEachTopicWithTheFewestMoves(t *testing.T) {
	racks, partitions := threeToFour(map[string]int{"offsets": 48, "orders": 12})
	placed, err := Even(racks, partitions)
	if err != nil {
		t.Fatal(err)
	}
	moves, ofOrders, leaders := 0, map[int32]int{}, map[int32]int{}
	for i, replicas := range placed {
		moves += added(partitions[i].Replicas, replicas)
		leaders[replicas[0]]++
		for _, id := range replicas {
			if partitions[i].Topic == "orders" {
				ofOrders[id]++
			}
		}
	}
	if moves != 45 || !maps.Equal(leaders, map[int32]int{1: 15, 2: 15, 3: 15, 4: 15}) || ofOrders[4] < 8 || ofOrders[4] > 10 {
		t.Errorf("%d moves, leaders %v, replicas of orders %v", moves, leaders, ofOrders)
	}
}

func TestRefusals(t *testing.T) {
	partitions := []Partition{{Topic: "t", Replicas: []int32{1, 2}}}
	for _, racks := range []Racks{{1: ""}, {1: "a", 2: ""}} {
		if _, err := Even(racks, partitions); err == nil {
			t.Errorf("%v was accepted", racks)
		}
	}
}

func BenchmarkEven(b *testing.B) {
	racks, partitions := threeToFour(map[string]int{"a": 5000, "b": 5000})
	for b.Loop() {
		if _, err := Even(racks, partitions); err != nil {
			b.Fatal(err)
		}
	}
}

func TestANewBrokerTakesEachTopicEvenlyWhateverTheSizes(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var partitions []Partition
		for range 4 {
			partitions = append(partitions, Partition{"a", []int32{1, 2, 3}, random.Int64N(1000), 0, 0}, Partition{"b", []int32{1, 2, 3}, random.Int64N(1000), 0, 0})
		}
		result, err := Even(Racks{1: "", 2: "", 3: "", 4: ""}, partitions)
		if err != nil {
			t.Fatal(err)
		}
		ofA := map[int32]int{}
		for i := 0; i < len(result); i += 2 {
			for _, id := range result[i] {
				ofA[id]++
			}
		}
		if ofA[1] != 3 || ofA[2] != 3 || ofA[3] != 3 {
			t.Fatalf("seed %d: the brokers hold %v of the first topic", seed, ofA)
		}
	}
}

package coordinator

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// PlaceReplicas assigns replicas to the partitions from firstPartition on. Leaders are assigned
// round-robin from a position chosen by start, which should be random. Each partition spans as many
// racks as it can (KIP-36). A broker's partitions get different followers, so that its load is spread
// when it fails. Either every broker has a rack or none has.
func PlaceReplicas(brokers []Broker, firstPartition, partitions int32, replicationFactor int, start int) ([][]int32, error) {
	switch {
	case partitions <= 0 || firstPartition < 0:
		return nil, errors.New("the number of partitions must be above 0")
	case replicationFactor <= 0:
		return nil, errors.New("the replication factor must be above 0")
	case replicationFactor > len(brokers):
		return nil, fmt.Errorf("the replication factor %d is larger than the number of live brokers, %d", replicationFactor, len(brokers))
	}
	ring, err := alternateRacks(brokers)
	if err != nil {
		return nil, err
	}
	n := len(ring)
	first := int(uint(start)%uint(n*n)) + int(firstPartition)
	assignment := make([][]int32, partitions)
	for i := range assignment {
		leader, round := (first+i)%n, first/n+i/n
		others := slices.Concat(ring[leader+1:], ring[:leader])
		if n > 1 {
			shift := round % len(others)
			others = slices.Concat(others[shift:], others[:shift])
		}
		assignment[i] = spreadOverRacks(ring[leader], others, replicationFactor)
	}
	return assignment, nil
}

// alternateRacks orders brokers so that neighbours are in different racks for as long as that is possible.
func alternateRacks(brokers []Broker) ([]Broker, error) {
	racks := map[string][]Broker{}
	for _, b := range slices.SortedFunc(slices.Values(brokers), func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) }) {
		racks[b.Rack] = append(racks[b.Rack], b)
	}
	if rackless := racks[""]; len(rackless) > 0 && len(racks) > 1 {
		return nil, fmt.Errorf("broker %d has no broker.rack although others have one; set it on all brokers or none", rackless[0].ID)
	}
	var ring []Broker
	for depth := 0; len(ring) < len(brokers); depth++ {
		for _, name := range slices.Sorted(maps.Keys(racks)) {
			if depth < len(racks[name]) {
				ring = append(ring, racks[name][depth])
			}
		}
	}
	return ring, nil
}

// spreadOverRacks takes, each time, the first candidate among those whose rack has been used least.
func spreadOverRacks(leader Broker, candidates []Broker, count int) []int32 {
	replicas, used := []int32{leader.ID}, map[string]int{leader.Rack: 1}
	for len(replicas) < count {
		best := 0
		for i, b := range candidates {
			if used[b.Rack] < used[candidates[best].Rack] {
				best = i
			}
		}
		replicas = append(replicas, candidates[best].ID)
		used[candidates[best].Rack]++
		candidates = slices.Delete(candidates, best, best+1)
	}
	return replicas
}

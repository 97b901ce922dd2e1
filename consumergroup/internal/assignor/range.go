package assignor

import (
	"cmp"
	"slices"
)

// Range cuts each topic into one run of partitions for each subscriber. Topics of one size and with
// the same subscribers are cut alike, so a member gets the same partition numbers of each.
//
// As in Kafka, static members come first, by instance id, so that one that restarts keeps its run.
func Range(g Group) [][]Partition {
	order := make([]int, len(g.Members))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int {
		a, b := &g.Members[i], &g.Members[j]
		switch {
		case a.Static == b.Static:
			return cmp.Compare(a.Name, b.Name)
		case a.Static:
			return -1
		}
		return 1
	})
	rank := make([]int, len(order))
	for position, member := range order {
		rank[member] = position
	}

	assigned, all := make([][]Partition, len(g.Members)), subscribersOf(g)
	var members []int
	for topic := range int32(len(g.Sizes)) {
		if topic == 0 || !all.same(topic, topic-1) {
			members = all.of(topic)
			slices.SortFunc(members, func(i, j int) int { return cmp.Compare(rank[i], rank[j]) })
		}
		size, next := int(g.Sizes[topic]), int32(0)
		for i, member := range members[:min(len(members), size)] {
			share := size / len(members)
			if i < size%len(members) {
				share++
			}
			for range share {
				assigned[member] = append(assigned[member], Partition{topic, next})
				next++
			}
		}
	}
	return assigned
}

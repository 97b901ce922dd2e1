package balance

import (
	"cmp"
	"fmt"
	"slices"
)

// Resize gives the partitions of some topics that number of replicas, and moves none. The other partitions
// count as load. inSync tells whether a broker is in the ISR of the partition with that index.
func Resize(racks Racks, partitions []Partition, topics []string, replicas int, inSync func(p int, broker int32) bool) ([][]int32, error) {
	if replicas > len(racks) {
		return nil, fmt.Errorf("%d replicas need that many running brokers, and there are %d", replicas, len(racks))
	}
	l, err := newLayout(racks, partitions)
	if err != nil {
		return nil, err
	}
	for p := range partitions {
		if !slices.Contains(topics, partitions[p].Topic) {
			continue
		}
		for len(l.replicas[p]) < replicas {
			target, _ := l.bestTarget(p, noBroker)
			l.replicas[p] = append(l.replicas[p], target.id)
			l.account(p, target.id, 1)
		}
		for len(l.replicas[p]) > replicas {
			id := l.leastNeeded(p, func(id int32) bool { return inSync(p, id) })
			l.account(p, id, -1)
			l.replicas[p] = slices.DeleteFunc(l.replicas[p], func(other int32) bool { return other == id })
		}
	}
	return l.replicas, nil
}

// leastNeeded picks the replica to drop. It prefers one that is down, then out of sync, then in a rack with
// others, then not the preferred leader, then on the fullest broker.
func (l *layout) leastNeeded(p int, inSync func(int32) bool) int32 {
	need := func(id int32) []int {
		b := l.loads[id]
		switch {
		case b == nil:
			return []int{0}
		case !inSync(id):
			return []int{1}
		case id == l.replicas[p][0]:
			return []int{2, -l.replicasInRack(p, id, id), 1}
		}
		return []int{2, -l.replicasInRack(p, id, id), 0, -len(b.partitions), -b.byTopic[l.topicOf[p]]}
	}
	return slices.MinFunc(l.replicas[p], func(a, b int32) int { return cmp.Or(slices.Compare(need(a), need(b)), cmp.Compare(b, a)) })
}

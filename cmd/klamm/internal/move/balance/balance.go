// Package balance decides where replicas should live. It never changes a
// partition's replication factor or spreads it over fewer racks than it can have,
// and a second run on its own result changes nothing. It is pure: no I/O, clock
// or randomness, so it is safe for concurrent use.
package balance

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// Partition is a partition's replicas, the preferred leader first.
type Partition struct {
	Topic    string
	Replicas []int32
	Size     int64
}

// Racks has every broker that may hold replicas. Either all have a rack or none has.
type Racks map[int32]string

// Even returns each partition's replicas once the brokers hold as equal a number
// of replicas and of leaders as the racks allow.
func Even(racks Racks, partitions []Partition) ([][]int32, error) {
	l, err := newLayout(racks, partitions)
	if err != nil {
		return nil, err
	}
	l.evacuate()
	l.spreadOverRacks()
	for l.evenOnce() {
	}
	l.evenLeaders(func(int) bool { return true })
	return l.replicas, nil
}

// Evacuate moves the replicas of brokers that are not in racks, and no others.
func Evacuate(racks Racks, partitions []Partition) ([][]int32, error) {
	l, err := newLayout(racks, partitions)
	if err != nil {
		return nil, err
	}
	l.evacuate()
	l.evenLeaders(func(p int) bool { return !slices.Equal(l.replicas[p], partitions[p].Replicas) })
	return l.replicas, nil
}

// load is what one broker holds.
type load struct {
	id         int32
	partitions []int
	byTopic    []int
	bytes      int64
}

type layout struct {
	racks      Racks
	partitions []Partition
	topicOf    []int // by partition
	topics     int
	replicas   [][]int32
	brokers    []*load // by id
	loads      map[int32]*load
}

func newLayout(racks Racks, partitions []Partition) (*layout, error) {
	l := &layout{racks: racks, partitions: partitions, loads: map[int32]*load{}}
	numbers := map[string]int{}
	for _, p := range partitions {
		if len(p.Replicas) > len(racks) {
			return nil, fmt.Errorf("topic %s has %d replicas of each partition, and only %d of the brokers would be left", p.Topic, len(p.Replicas), len(racks))
		}
		if _, known := numbers[p.Topic]; !known {
			numbers[p.Topic] = len(numbers)
		}
		l.topicOf, l.replicas = append(l.topicOf, numbers[p.Topic]), append(l.replicas, slices.Clone(p.Replicas))
	}
	l.topics = len(numbers)
	for _, id := range slices.Sorted(maps.Keys(racks)) {
		l.loads[id] = &load{id: id, byTopic: make([]int, l.topics)}
		l.brokers = append(l.brokers, l.loads[id])
		if first := l.brokers[0].id; (racks[id] == "") != (racks[first] == "") {
			return nil, fmt.Errorf("only one of brokers %d and %d has a broker.rack; set it on all brokers or none", first, id)
		}
	}
	for p, replicas := range l.replicas {
		for _, id := range replicas {
			l.account(p, id, 1)
		}
	}
	return l, nil
}

func (l *layout) account(p int, broker int32, sign int) {
	b := l.loads[broker]
	if b == nil {
		return
	}
	b.byTopic[l.topicOf[p]] += sign
	b.bytes += int64(sign) * l.partitions[p].Size
	if sign > 0 {
		b.partitions = append(b.partitions, p)
	} else {
		i := slices.Index(b.partitions, p)
		b.partitions = slices.Delete(b.partitions, i, i+1)
	}
}

func (l *layout) move(p int, from, to int32) {
	l.replicas[p][slices.Index(l.replicas[p], from)] = to
	l.account(p, from, -1)
	l.account(p, to, 1)
}

// replicasInRack counts the partition's replicas in a broker's rack, apart from the one on except.
func (l *layout) replicasInRack(p int, broker, except int32) (n int) {
	rack := l.racks[broker]
	for _, id := range l.replicas[p] {
		if other, stays := l.racks[id]; stays && id != except && other == rack {
			n++
		}
	}
	return n
}

// bestTarget picks the broker for a replica that leaves from. It prefers the rack with the fewest of
// the partition's replicas, then the fewest replicas overall, of the topic, and bytes.
func (l *layout) bestTarget(p int, from int32) (target *load, found bool) {
	free := slices.DeleteFunc(slices.Clone(l.brokers), func(b *load) bool { return slices.Contains(l.replicas[p], b.id) })
	if len(free) == 0 {
		return nil, false
	}
	return slices.MinFunc(free, func(a, b *load) int {
		return cmp.Or(
			l.replicasInRack(p, a.id, from)-l.replicasInRack(p, b.id, from),
			len(a.partitions)-len(b.partitions),
			a.byTopic[l.topicOf[p]]-b.byTopic[l.topicOf[p]],
			cmp.Compare(a.bytes, b.bytes))
	}), true
}

func (l *layout) evacuate() {
	for p, replicas := range l.replicas {
		for _, id := range replicas {
			if l.loads[id] == nil {
				target, _ := l.bestTarget(p, id) // newLayout has checked that there is one
				l.move(p, id, target.id)
			}
		}
	}
}

// spreadOverRacks moves replicas that share a rack while another rack has fewer.
func (l *layout) spreadOverRacks() {
	for p := range l.replicas {
		for {
			from := slices.MaxFunc(l.replicas[p], func(a, b int32) int {
				return cmp.Or(l.replicasInRack(p, a, a)-l.replicasInRack(p, b, b), len(l.loads[a].partitions)-len(l.loads[b].partitions))
			})
			target, found := l.bestTarget(p, from)
			if !found || l.replicasInRack(p, target.id, from) >= l.replicasInRack(p, from, from) {
				break
			}
			l.move(p, from, target.id)
		}
	}
}

// evenOnce moves one replica between the brokers that differ most, and reports whether it could.
func (l *layout) evenOnce() bool {
	order := slices.SortedStableFunc(slices.Values(l.brokers), func(a, b *load) int { return len(a.partitions) - len(b.partitions) })
	for _, to := range order {
		for _, from := range slices.Backward(order) {
			if len(from.partitions)-len(to.partitions) < 2 {
				break
			}
			if p, found := l.bestReplica(from, to); found {
				l.move(p, from.id, to.id)
				return true
			}
		}
	}
	return false
}

// bestReplica picks the replica to move between two brokers. It prefers one that is moving anyway,
// then the topic that is most unevenly split between them, then the topic that the source has most of,
// then the size that best evens out their bytes.
func (l *layout) bestReplica(from, to *load) (best int, found bool) {
	ideal := max(0, from.bytes-to.bytes) / int64(len(from.partitions)-len(to.partitions))
	sameRack := l.racks[from.id] == l.racks[to.id]
	var bestScore [4]int64
	for _, p := range from.partitions {
		here, there := int64(from.byTopic[l.topicOf[p]]), int64(to.byTopic[l.topicOf[p]])
		score := [4]int64{0, there - here, -here, max(l.partitions[p].Size-ideal, ideal-l.partitions[p].Size)}
		if original := l.partitions[p].Replicas; slices.Contains(original, from.id) && !slices.Contains(original, to.id) {
			score[0] = 1
		}
		if found && slices.Compare(score[:], bestScore[:]) >= 0 || slices.Contains(l.replicas[p], to.id) {
			continue
		}
		if sameRack || l.replicasInRack(p, to.id, from.id) <= l.replicasInRack(p, from.id, from.id) {
			best, bestScore, found = p, score, true
		}
	}
	return best, found
}

// Package balance decides where replicas should live. Only Resize changes a
// partition's replication factor. Even never spreads one over fewer racks than it
// can have, and a second run on its own result changes nothing. The package is pure:
// no I/O, clock or randomness, so it is safe for concurrent use.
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
	// In and Out are the bytes a second that clients write and read.
	In, Out int64
}

const noBroker = -1

// Racks has every broker that may hold replicas. Either all have a rack or none has.
type Racks map[int32]string

// Even returns each partition's replicas once the brokers' bytes and traffic are about even, as far as
// the racks allow. Within that, their numbers of replicas and of leaders are as equal as they can be.
func Even(racks Racks, partitions []Partition) ([][]int32, error) {
	l, err := newEvacuated(racks, partitions)
	if err != nil {
		return nil, err
	}
	l.spreadOverRacks()
	for changed := true; changed; {
		changed = false
		for failed := map[[2]*load]bool{}; l.evenOnce(failed); {
			changed = true
		}
		for l.shiftLoad() {
			changed = true
		}
		if !changed {
			changed = l.evenLeaders(func(int) bool { return true })
		}
	}
	return l.replicas, nil
}

// Evacuate moves the replicas of brokers that are not in racks, and no others.
func Evacuate(racks Racks, partitions []Partition) ([][]int32, error) {
	l, err := newEvacuated(racks, partitions)
	if err != nil {
		return nil, err
	}
	for l.evenLeaders(func(p int) bool { return !slices.Equal(l.replicas[p], partitions[p].Replicas) }) {
	}
	return l.replicas, nil
}

// load is what one broker holds.
type load struct {
	id         int32
	partitions []int
	byTopic    []int
	weight     weight
	target     [dimensions]float64
}

type layout struct {
	racks      Racks
	partitions []Partition
	topicOf    []int // by partition
	topics     int
	replicas   [][]int32
	brokers    []*load // by id
	loads      map[int32]*load
	// margin is how far a broker may be from its target, and leastShift the least weight that a step is taken for.
	margin, leastShift [dimensions]float64
}

func newLayout(racks Racks, partitions []Partition) (*layout, error) {
	l := &layout{racks: racks, partitions: partitions, loads: map[int32]*load{}}
	numbers := map[string]int{}
	for _, p := range partitions {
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
	l.setTargets()
	return l, nil
}

// account adds a replica to its broker's load, or takes it off. The replica must be in the partition's list.
func (l *layout) account(p int, broker int32, sign int) {
	b := l.loads[broker]
	if b == nil {
		return
	}
	b.byTopic[l.topicOf[p]] += sign
	for d, amount := range l.weightOn(p, b) {
		b.weight[d] += int64(sign) * amount
	}
	if sign > 0 {
		b.partitions = append(b.partitions, p)
	} else {
		i := slices.Index(b.partitions, p)
		b.partitions = slices.Delete(b.partitions, i, i+1)
	}
}

func (l *layout) move(p int, from, to int32) {
	l.account(p, from, -1)
	l.replicas[p][slices.Index(l.replicas[p], from)] = to
	l.account(p, to, 1)
}

// lead makes another of a partition's replicas its preferred leader.
func (l *layout) lead(p int, to int32) {
	replicas, extra := l.replicas[p], l.leadershipOf(p)[traffic]
	from, place := replicas[0], slices.Index(replicas, to)
	replicas[0], replicas[place] = to, from
	l.loads[from].weight[traffic] -= extra
	l.loads[to].weight[traffic] += extra
}

// mayMove reports whether a replica can go to another broker and keep its partition spread over racks.
func (l *layout) mayMove(p int, from, to *load) bool {
	return !slices.Contains(l.replicas[p], to.id) &&
		(l.racks[from.id] == l.racks[to.id] || l.replicasInRack(p, to.id, from.id) <= l.replicasInRack(p, from.id, from.id))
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
			cmp.Compare(a.weight[bytes], b.weight[bytes]))
	}), true
}

// newEvacuated returns a layout in which every replica is on a broker that is in racks.
func newEvacuated(racks Racks, partitions []Partition) (*layout, error) {
	for _, p := range partitions {
		if len(p.Replicas) > len(racks) {
			return nil, fmt.Errorf("topic %s has %d replicas of each partition, and only %d of the brokers would be left", p.Topic, len(p.Replicas), len(racks))
		}
	}
	l, err := newLayout(racks, partitions)
	if err != nil {
		return nil, err
	}
	for p, replicas := range l.replicas {
		for _, id := range replicas {
			if l.loads[id] == nil {
				target, _ := l.bestTarget(p, id) // there are enough brokers
				l.move(p, id, target.id)
			}
		}
	}
	return l, nil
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

// evenOnce moves one replica between the brokers whose counts differ most, and reports whether it could.
// It skips the pairs of brokers in failed, and adds to them.
func (l *layout) evenOnce(failed map[[2]*load]bool) bool {
	order := slices.SortedStableFunc(slices.Values(l.brokers), func(a, b *load) int { return len(a.partitions) - len(b.partitions) })
	for _, to := range order {
		for _, from := range slices.Backward(order) {
			if len(from.partitions)-len(to.partitions) < 2 {
				break
			}
			if failed[[2]*load{from, to}] {
				continue
			}
			if p, found := l.bestReplica(from, to); found {
				l.move(p, from.id, to.id)
				return true
			}
			failed[[2]*load{from, to}] = true
		}
	}
	return false
}

// bestReplica picks the replica to move between two brokers. It prefers one that is moving anyway,
// then the topic that is most unevenly split between them, then the topic that the source has most of,
// then the size that best evens out their bytes. It takes none that would make the load less even.
func (l *layout) bestReplica(from, to *load) (best int, found bool) {
	ideal := max(0, from.weight[bytes]-to.weight[bytes]) / int64(len(from.partitions)-len(to.partitions))
	var bestScore [4]int64
	for _, p := range from.partitions {
		here, there := int64(from.byTopic[l.topicOf[p]]), int64(to.byTopic[l.topicOf[p]])
		score := [4]int64{0, there - here, -here, max(l.partitions[p].Size-ideal, ideal-l.partitions[p].Size)}
		if original := l.partitions[p].Replicas; slices.Contains(original, from.id) && !slices.Contains(original, to.id) {
			score[0] = 1
		}
		if found && slices.Compare(score[:], bestScore[:]) >= 0 {
			continue
		}
		if l.mayMove(p, from, to) && l.gain(from, to, l.weightOn(p, from)) >= 0 {
			best, bestScore, found = p, score, true
		}
	}
	return best, found
}

package balance

import (
	"cmp"
	"slices"
)

// NoDir is the dir of a replica that is yet to be created.
const NoDir = -1

// Replica is a replica on one broker. Dir is the index of its log dir, and Traffic is in bytes a second.
type Replica struct {
	Dir           int
	Size, Traffic int64
}

// Dirs returns each replica's dir once a broker's dirs, of which there must be some, carry even load. Their
// shares of the bytes go by their capacities, if all of those are known.
func Dirs(capacities []int64, replicas []Replica) []int {
	dirs, total := Racks{}, 0.0
	for i, capacity := range capacities {
		dirs[int32(i)], total = "", total+float64(capacity)
	}
	var partitions []Partition
	var arriving []int
	for p, r := range replicas {
		partitions = append(partitions, Partition{Replicas: []int32{int32(r.Dir)}, Size: r.Size, In: r.Traffic})
		if r.Dir == NoDir {
			arriving = append(arriving, p)
		}
	}
	l, _ := newLayout(dirs, partitions) // no dir has a rack
	if slices.Min(capacities) > 0 {
		for i, dir := range l.brokers {
			dir.target[bytes] *= float64(len(capacities)) * float64(capacities[i]) / total
		}
	}
	slices.SortStableFunc(arriving, func(p, q int) int { return cmp.Compare(replicas[q].Size, replicas[p].Size) })
	for _, p := range arriving {
		w := l.weightOf(p, true)
		added := func(dir *load) float64 { return l.cost(dir, weight{}.minus(w)) - l.cost(dir, weight{}) }
		l.move(p, NoDir, slices.MinFunc(l.brokers, func(a, b *load) int {
			return cmp.Or(cmp.Compare(added(a), added(b)), len(a.partitions)-len(b.partitions))
		}).id)
	}
	for l.shiftLoad() {
	}
	placed := make([]int, len(replicas))
	for p := range placed {
		placed[p] = int(l.replicas[p][0])
	}
	return placed
}

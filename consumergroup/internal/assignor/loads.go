package assignor

import (
	"cmp"
	"slices"
)

// byLoad is a heap of members, with the one that has fewest partitions first. Its size is fixed.
type byLoad struct{ members, loads []int }

func (h *byLoad) Len() int      { return len(h.members) }
func (h *byLoad) Swap(i, j int) { h.members[i], h.members[j] = h.members[j], h.members[i] }
func (h *byLoad) Push(any)      {}
func (h *byLoad) Pop() any      { return nil }

func (h *byLoad) Less(i, j int) bool {
	a, b := h.members[i], h.members[j]
	return h.loads[a] < h.loads[b] || h.loads[a] == h.loads[b] && a < b
}

// ranking keeps members sorted by load while loads change by one, in constant time for each change.
// No load may pass the highest that it began with.
type ranking struct {
	members, loads []int
	// positions is by member. starts holds, for each load, the position of the first member with at least that.
	positions, starts []int
}

func rank(loads []int) *ranking {
	r := &ranking{members: make([]int, len(loads)), loads: loads, positions: make([]int, len(loads)), starts: make([]int, slices.Max(loads)+2)}
	for i, load := range loads {
		r.members[i] = i
		r.starts[load+1]++
	}
	for load := range len(r.starts) - 1 {
		r.starts[load+1] += r.starts[load]
	}
	slices.SortStableFunc(r.members, func(a, b int) int { return cmp.Compare(loads[a], loads[b]) })
	for position, member := range r.members {
		r.positions[member] = position
	}
	return r
}

// between returns the members with a load of at least low and below high.
func (r *ranking) between(low, high int) []int { return r.members[r.starts[low]:r.starts[high]] }

func (r *ranking) raise(member int) {
	r.loads[member]++
	r.starts[r.loads[member]]--
	r.moveTo(member, r.starts[r.loads[member]])
}

func (r *ranking) lower(member int) {
	r.moveTo(member, r.starts[r.loads[member]])
	r.starts[r.loads[member]]++
	r.loads[member]--
}

func (r *ranking) moveTo(member, position int) {
	other, from := r.members[position], r.positions[member]
	r.members[position], r.members[from] = member, other
	r.positions[member], r.positions[other] = position, from
}

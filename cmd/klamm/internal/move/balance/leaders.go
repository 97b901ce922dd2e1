package balance

import "slices"

// leaders tracks the preferred leaders, which are first in each replica list. Changing them copies no
// data.
type leaders struct {
	*layout
	led     map[int32][]int // the partitions that a broker may hand over
	count   map[int32]int
	byTopic map[int32][]int
}

// evenLeaders reorders the replicas of the partitions that are free to change, and reports whether it did.
// If so, another call may find more to do.
func (l *layout) evenLeaders(free func(p int) bool) (changed bool) {
	s := leaders{l, map[int32][]int{}, map[int32]int{}, map[int32][]int{}}
	for _, b := range l.brokers {
		s.byTopic[b.id] = make([]int, l.topics)
	}
	for p, replicas := range l.replicas {
		s.count[replicas[0]]++
		s.byTopic[replicas[0]][l.topicOf[p]]++
		if free(p) {
			s.led[replicas[0]] = append(s.led[replicas[0]], p)
		}
	}
	for failed := map[int32]bool{}; ; {
		busiest := slices.SortedStableFunc(slices.Values(l.brokers), func(a, b *load) int { return s.count[b.id] - s.count[a.id] })
		if !slices.ContainsFunc(busiest, func(b *load) bool {
			failed[b.id] = failed[b.id] || !s.shedLeader(b.id)
			return !failed[b.id]
		}) {
			return changed
		}
		changed = true
	}
}

// shedLeader moves one leadership from a broker to one that has at least two fewer. If they share no
// partition, it finds a chain of transfers through other brokers, whose counts stay the same. It
// does not make the traffic less even.
func (s leaders) shedLeader(start int32) bool {
	type handover struct {
		partition int
		from      int32
	}
	reached := map[int32]handover{start: {}}
	for queue := []int32{start}; len(queue) > 0; queue = queue[1:] {
		candidates, idlest := s.candidates(queue[0]), start
		for _, b := range s.brokers {
			p, found := candidates[b.id]
			if _, seen := reached[b.id]; found && !seen {
				reached[b.id], queue = handover{p, queue[0]}, append(queue, b.id)
				if s.count[b.id] < s.count[idlest] {
					idlest = b.id
				}
			}
		}
		if s.count[start]-s.count[idlest] >= 2 {
			gain := 0.0
			for to := idlest; to != start; to = reached[to].from {
				gain += s.gain(s.loads[reached[to].from], s.loads[to], s.leadershipOf(reached[to].partition))
				s.handOver(reached[to].partition, to)
			}
			if gain >= 0 {
				return true
			}
			for to := idlest; to != start; to = reached[to].from {
				s.handOver(reached[to].partition, reached[to].from)
			}
		}
	}
	return false
}

// candidates maps each follower of a broker to the best partition to transfer to it: the one whose
// topic is most unevenly led between them.
func (s leaders) candidates(from int32) map[int32]int {
	candidates, own := map[int32]int{}, s.byTopic[from]
	for _, p := range s.led[from] {
		for _, to := range s.replicas[p][1:] {
			theirs := s.byTopic[to]
			best, found := candidates[to]
			better := !found || own[s.topicOf[p]]-theirs[s.topicOf[p]] > own[s.topicOf[best]]-theirs[s.topicOf[best]]
			if better && s.gain(s.loads[from], s.loads[to], s.leadershipOf(p)) >= 0 {
				candidates[to] = p
			}
		}
	}
	return candidates
}

func (s leaders) handOver(p int, to int32) {
	from := s.replicas[p][0]
	s.lead(p, to)
	i := slices.Index(s.led[from], p)
	s.led[from], s.led[to] = slices.Delete(s.led[from], i, i+1), append(s.led[to], p)
	s.count[from]--
	s.count[to]++
	s.byTopic[from][s.topicOf[p]]--
	s.byTopic[to][s.topicOf[p]]++
}

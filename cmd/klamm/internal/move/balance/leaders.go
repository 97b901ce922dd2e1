package balance

import "slices"

// leaders is who is first in each partition's list. Changing that copies no data.
type leaders struct {
	*layout
	led     map[int32][]int // the partitions that a broker may hand over
	count   map[int32]int
	byTopic map[int32][]int
}

// evenLeaders reorders the replicas of the partitions that are free to change.
func (l *layout) evenLeaders(free func(p int) bool) {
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
	for {
		busiest := slices.SortedStableFunc(slices.Values(l.brokers), func(a, b *load) int { return s.count[b.id] - s.count[a.id] })
		if !slices.ContainsFunc(busiest, func(b *load) bool { return s.relieve(b.id) }) {
			return
		}
	}
}

// relieve passes one leadership from a broker to one that has two fewer. If they
// share no partition it goes through brokers between, whose numbers stay the same.
func (s leaders) relieve(start int32) bool {
	type handover struct {
		partition int
		from      int32
	}
	reached := map[int32]handover{start: {}}
	for queue := []int32{start}; len(queue) > 0; queue = queue[1:] {
		offers, idlest := s.offers(queue[0]), start
		for _, b := range s.brokers {
			p, offered := offers[b.id]
			if _, seen := reached[b.id]; offered && !seen {
				reached[b.id], queue = handover{p, queue[0]}, append(queue, b.id)
				if s.count[b.id] < s.count[idlest] {
					idlest = b.id
				}
			}
		}
		if s.count[start]-s.count[idlest] >= 2 {
			for to := idlest; to != start; to = reached[to].from {
				s.handOver(reached[to].partition, to)
			}
			return true
		}
	}
	return false
}

// offers has, for each follower of a broker, the shared partition whose topic is most lopsided between them.
func (s leaders) offers(from int32) map[int32]int {
	offers, own := map[int32]int{}, s.byTopic[from]
	for _, p := range s.led[from] {
		for _, to := range s.replicas[p][1:] {
			theirs := s.byTopic[to]
			if best, found := offers[to]; !found || own[s.topicOf[p]]-theirs[s.topicOf[p]] > own[s.topicOf[best]]-theirs[s.topicOf[best]] {
				offers[to] = p
			}
		}
	}
	return offers
}

func (s leaders) handOver(p int, to int32) {
	replicas := s.replicas[p]
	from, place := replicas[0], slices.Index(replicas, to)
	replicas[0], replicas[place] = to, from
	i := slices.Index(s.led[from], p)
	s.led[from], s.led[to] = slices.Delete(s.led[from], i, i+1), append(s.led[to], p)
	s.count[from]--
	s.count[to]++
	s.byTopic[from][s.topicOf[p]]--
	s.byTopic[to][s.topicOf[p]]++
}

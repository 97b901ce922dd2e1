package assignor

import (
	"cmp"
	"container/heap"
	"slices"
)

// Uniform gives the members equal numbers of partitions, and moves as few as it can.
//
// Members keep what they had. Partitions without an owner go to the subscriber that has fewest. Then
// those with most give to those with fewest, until no member holds a partition that another with two
// fewer subscribes to. If all subscribe alike, that is the most even result, with the fewest moves.
func Uniform(g Group) [][]Partition {
	u := &uniform{Group: g, shares: make([]share, len(g.Members)), loads: make([]int, len(g.Members)), sets: make([]topicSet, len(g.Subscriptions))}
	u.placeUnowned(u.keepPrevious())
	for moved := len(g.Members) > 1; moved; {
		moved = u.level()
	}
	assigned := make([][]Partition, len(g.Members))
	for i, s := range u.shares {
		assigned[i] = s.gained.appendTo(s.kept.appendTo(make([]Partition, 0, u.loads[i])))
		slices.SortFunc(assigned[i], Partition.compare)
	}
	return assigned
}

type uniform struct {
	Group
	shares []share
	// loads holds each member's number of partitions.
	loads []int
	// sets holds the subscriptions that have been needed as sets.
	sets []topicSet
}

// share is a member's partitions. It gives away those that it gained first, since that revokes nothing.
type share struct{ kept, gained runs }

// runs holds partitions in runs of one topic each, none of them empty.
type runs struct {
	all []run
	// next is where take looks first. It goes round, so that every topic is spread over the members.
	next int
}

type run struct {
	topic      int32
	partitions []int32
}

func (r *runs) add(p Partition) {
	if len(r.all) == 0 || r.all[len(r.all)-1].topic != p.Topic {
		r.all = append(r.all, run{topic: p.Topic})
	}
	last := &r.all[len(r.all)-1]
	last.partitions = append(last.partitions, p.Index)
}

// take removes a partition of one of these topics, which are sorted.
func (r *runs) take(topics []int32) (Partition, bool) {
	for n := range r.all {
		i := (r.next + n) % len(r.all)
		from := &r.all[i]
		if _, subscribed := slices.BinarySearch(topics, from.topic); !subscribed {
			continue
		}
		last := len(from.partitions) - 1
		p := Partition{from.topic, from.partitions[last]}
		from.partitions, r.next = from.partitions[:last], i+1
		if last == 0 {
			r.all[i] = r.all[len(r.all)-1]
			r.all = r.all[:len(r.all)-1]
		}
		return p, true
	}
	return Partition{}, false
}

func (r *runs) appendTo(partitions []Partition) []Partition {
	for _, each := range r.all {
		for _, index := range each.partitions {
			partitions = append(partitions, Partition{each.topic, index})
		}
	}
	return partitions
}

// keepPrevious returns, by topic and partition, which have an owner.
func (u *uniform) keepPrevious() (owned [][]bool) {
	owned = make([][]bool, len(u.Sizes))
	for topic, size := range u.Sizes {
		owned[topic] = make([]bool, size)
	}
	for i, m := range u.Members {
		for _, p := range m.Previous {
			_, subscribed := slices.BinarySearch(u.Subscriptions[m.Subscription], p.Topic)
			if subscribed && p.Index < u.Sizes[p.Topic] && !owned[p.Topic][p.Index] {
				owned[p.Topic][p.Index] = true
				u.shares[i].kept.add(p)
				u.loads[i]++
			}
		}
	}
	return owned
}

// placeUnowned begins with the topics that have fewest subscribers, where there is least choice.
func (u *uniform) placeUnowned(owned [][]bool) {
	all, counts := subscribersOf(u.Group), make([]int, len(u.Sizes))
	var topics []int32
	for topic := range int32(len(u.Sizes)) {
		if slices.Contains(owned[topic], false) && len(all.subscriptionsOf[topic]) > 0 {
			topics, counts[topic] = append(topics, topic), all.count(topic)
		}
	}
	slices.SortStableFunc(topics, func(a, b int32) int { return cmp.Compare(counts[a], counts[b]) })
	fewest := &byLoad{loads: u.loads}
	for i, topic := range topics {
		if i == 0 || !all.same(topic, topics[i-1]) {
			fewest.members = all.of(topic)
			heap.Init(fewest)
		}
		for index, taken := range owned[topic] {
			if !taken {
				member := fewest.members[0]
				u.shares[member].gained.add(Partition{topic, int32(index)})
				u.loads[member]++
				heap.Fix(fewest, 0)
			}
		}
	}
}

// level goes once from the highest load to the lowest, and lets each member with that load give away
// one partition. It reports whether any did.
func (u *uniform) level() (moved bool) {
	ranking := rank(u.loads)
	// floors holds the load of each member's last receiver. Those with less could take nothing from it.
	floors := make([]int, len(u.Members))
	// settled holds the topics that have no subscriber with a low enough load, now or at a lower level.
	settled := newTopicSet(len(u.Sizes))
	for load := slices.Max(u.loads); load >= u.loads[ranking.members[0]]+2; load-- {
		for _, giver := range slices.Clone(ranking.between(load, load+1)) {
			receiver, found := u.give(giver, ranking.between(min(floors[giver], load-1), load-1), settled)
			if found {
				floors[giver], moved = u.loads[receiver], true
				ranking.lower(giver)
				ranking.raise(receiver)
			}
		}
	}
	return moved
}

// give moves a partition to the first of the candidates that can take one. If none can, the giver's
// topics are settled.
func (u *uniform) give(giver int, candidates []int, settled topicSet) (receiver int, found bool) {
	from := &u.shares[giver]
	var offered topicSet // made once the first candidate has failed, which it never does if all subscribe alike
	for _, receiver := range candidates {
		subscription := u.Members[receiver].Subscription
		if offered != nil && !offered.intersects(u.subscribed(subscription)) {
			continue
		}
		if p, found := from.take(u.Subscriptions[subscription]); found {
			u.shares[receiver].gained.add(p)
			return receiver, true
		}
		offered = newTopicSet(len(u.Sizes))
		for _, r := range slices.Concat(from.kept.all, from.gained.all) {
			offered.add(r.topic)
		}
		if !offered.subtract(settled) {
			break
		}
	}
	settled.addAll(offered)
	return 0, false
}

func (u *uniform) subscribed(subscription int) topicSet {
	if u.sets[subscription] == nil {
		u.sets[subscription] = newTopicSet(len(u.Sizes))
		for _, topic := range u.Subscriptions[subscription] {
			u.sets[subscription].add(topic)
		}
	}
	return u.sets[subscription]
}

func (s *share) take(topics []int32) (Partition, bool) {
	if p, found := s.gained.take(topics); found {
		return p, true
	}
	return s.kept.take(topics)
}

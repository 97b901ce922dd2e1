// Package assignor shares partitions among the members of a group, as the server-side assignors of
// KIP-848 do.
//
// Its functions are pure. Every partition of a subscribed topic goes to exactly one of the topic's
// subscribers, and an assignment that is passed back as the previous one is returned unchanged.
package assignor

import (
	"cmp"
	"slices"
)

// Partition is one partition of the topic with that index in Group.Sizes.
type Partition struct{ Topic, Index int32 }

func (p Partition) compare(other Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), cmp.Compare(p.Index, other.Index))
}

// Group is what an assignor is given.
type Group struct {
	// Sizes holds each topic's number of partitions.
	Sizes []int32
	// Subscriptions are sorted lists of topics. Members that subscribe alike should share one.
	Subscriptions [][]int32
	Members       []Member
}

// Member is one member of a Group.
type Member struct {
	// Name is the instance id of a static member, and the member id of any other.
	Name   string
	Static bool
	// Subscription is an index in Group.Subscriptions.
	Subscription int
	// Previous is sorted. It may hold partitions that no longer exist or are no longer subscribed.
	Previous []Partition
}

// Func returns a sorted list of partitions for each member.
type Func func(Group) [][]Partition

// ByName holds the assignors under the names by which clients ask for them.
var ByName = map[string]Func{"uniform": Uniform, "range": Range}

// subscribers tells which members subscribe to which topic.
type subscribers struct {
	// subscriptionsOf is by topic, and membersOf by subscription.
	subscriptionsOf, membersOf [][]int
}

func subscribersOf(g Group) subscribers {
	s := subscribers{make([][]int, len(g.Sizes)), make([][]int, len(g.Subscriptions))}
	for i, m := range g.Members {
		s.membersOf[m.Subscription] = append(s.membersOf[m.Subscription], i)
	}
	for i, topics := range g.Subscriptions {
		if len(s.membersOf[i]) == 0 {
			continue
		}
		for _, topic := range topics {
			s.subscriptionsOf[topic] = append(s.subscriptionsOf[topic], i)
		}
	}
	return s
}

func (s subscribers) of(topic int32) (members []int) {
	for _, subscription := range s.subscriptionsOf[topic] {
		members = append(members, s.membersOf[subscription]...)
	}
	return members
}

func (s subscribers) count(topic int32) (n int) {
	for _, subscription := range s.subscriptionsOf[topic] {
		n += len(s.membersOf[subscription])
	}
	return n
}

// same reports whether two topics are in the same subscriptions.
func (s subscribers) same(a, b int32) bool {
	return slices.Equal(s.subscriptionsOf[a], s.subscriptionsOf[b])
}

package incremental

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
)

// Topic is a topic that exists.
type Topic struct {
	Name       string
	ID         [16]byte
	Partitions int32
}

func compareIDs(a, b [16]byte) int { return bytes.Compare(a[:], b[:]) }

// Catalog is the cluster's topics and ACLs at one moment. It never changes: a group notices a change
// by being given another Catalog.
type Catalog struct {
	topics []*Topic
	byName map[string]*Topic
	byID   map[[16]byte]*Topic
	// mayDescribe is nil if everyone may describe everything.
	mayDescribe func(client Client, topic string) bool
}

// NewCatalog returns a Catalog of these topics. mayDescribe is nil if there are no ACLs.
func NewCatalog(topics []Topic, mayDescribe func(client Client, topic string) bool) *Catalog {
	c := &Catalog{byName: make(map[string]*Topic, len(topics)), byID: make(map[[16]byte]*Topic, len(topics)), mayDescribe: mayDescribe}
	for _, t := range topics {
		c.topics, c.byName[t.Name], c.byID[t.ID] = append(c.topics, &t), &t, &t
	}
	return c
}

// Partition returns a partition by its topic's name, and whether it exists.
func (c *Catalog) Partition(topic string, index int32) (Partition, bool) {
	t := c.byName[topic]
	if t == nil || index < 0 || index >= t.Partitions {
		return Partition{}, false
	}
	return Partition{t.ID, index}, true
}

// Partition names a partition by its topic's id, so that a topic made again is another topic.
type Partition struct {
	Topic [16]byte
	Index int32
}

func (p Partition) compare(other Partition) int {
	if p.Topic == other.Topic {
		return cmp.Compare(p.Index, other.Index)
	}
	return compareIDs(p.Topic, other.Topic)
}

// sorted sorts partitions in place and drops repeats.
func sorted(partitions []Partition) []Partition {
	slices.SortFunc(partitions, Partition.compare)
	return slices.Compact(partitions)
}

func contains(sorted []Partition, p Partition) bool {
	_, found := slices.BinarySearchFunc(sorted, p, Partition.compare)
	return found
}

func split(partitions []Partition, test func(Partition) bool) (pass, fail []Partition) {
	for _, p := range partitions {
		if test(p) {
			pass = append(pass, p)
		} else {
			fail = append(fail, p)
		}
	}
	return pass, fail
}

// byTopic yields each topic of a sorted list with its partitions.
func byTopic(partitions []Partition) iter.Seq2[[16]byte, []int32] {
	return func(yield func([16]byte, []int32) bool) {
		for rest := partitions; len(rest) > 0; {
			topic := rest[0].Topic
			var indexes []int32
			for len(rest) > 0 && rest[0].Topic == topic {
				indexes, rest = append(indexes, rest[0].Index), rest[1:]
			}
			if !yield(topic, indexes) {
				return
			}
		}
	}
}

// named is byTopic for the topics that still exist.
func (c *Catalog) named(partitions []Partition) iter.Seq2[*Topic, []int32] {
	return func(yield func(*Topic, []int32) bool) {
		for id, indexes := range byTopic(partitions) {
			if t := c.byID[id]; t != nil && !yield(t, indexes) {
				return
			}
		}
	}
}

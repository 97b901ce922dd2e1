package assignor

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func sequence(n int) (topics []int32) {
	for topic := range int32(n) {
		topics = append(topics, topic)
	}
	return topics
}

// randomGroup has members that subscribe to everything, or to one of several random sets.
func randomGroup(random *rand.Rand, alike bool) Group {
	var g Group
	for range 1 + random.IntN(6) {
		g.Sizes = append(g.Sizes, int32(1+random.IntN(20)))
	}
	g.Subscriptions = [][]int32{sequence(len(g.Sizes))}
	for !alike && len(g.Subscriptions) < 5 {
		g.Subscriptions = append(g.Subscriptions, slices.DeleteFunc(sequence(len(g.Sizes)), func(int32) bool { return random.IntN(2) == 0 }))
	}
	return g
}

// disturb adds or removes members, and grows a topic.
func disturb(random *rand.Rand, g *Group) {
	for range random.IntN(4) {
		g.Members = append(g.Members, Member{Name: fmt.Sprint(random.Int()), Static: random.IntN(3) == 0, Subscription: random.IntN(len(g.Subscriptions))})
	}
	g.Members = slices.DeleteFunc(g.Members, func(Member) bool { return random.IntN(8) == 0 })
	g.Sizes[random.IntN(len(g.Sizes))] += int32(random.IntN(3))
}

func (g Group) adopt(assigned [][]Partition) {
	for i := range g.Members {
		g.Members[i].Previous = assigned[i]
	}
}

func (g Group) subscribes(member int, topic int32) bool {
	_, found := slices.BinarySearch(g.Subscriptions[g.Members[member].Subscription], topic)
	return found
}

// checkComplete wants one subscriber for each partition that has any.
func checkComplete(t testing.TB, g Group, assigned [][]Partition) {
	t.Helper()
	owners := map[Partition]int{}
	for i, partitions := range assigned {
		for _, p := range partitions {
			owners[p]++
			if !g.subscribes(i, p.Topic) || p.Index >= g.Sizes[p.Topic] || owners[p] > 1 {
				t.Fatalf("member %d was given %v", i, p)
			}
		}
		if !slices.IsSortedFunc(partitions, Partition.compare) {
			t.Fatalf("member %d has %v", i, partitions)
		}
	}
	want, all := 0, subscribersOf(g)
	for topic, size := range g.Sizes {
		if all.count(int32(topic)) > 0 {
			want += int(size)
		}
	}
	if len(owners) != want {
		t.Fatalf("%d of %d partitions were assigned", len(owners), want)
	}
}

func checkEven(t testing.TB, g Group, assigned [][]Partition) {
	t.Helper()
	most := make([]int, len(g.Sizes))
	for _, partitions := range assigned {
		for _, p := range partitions {
			most[p.Topic] = max(most[p.Topic], len(partitions))
		}
	}
	for i, m := range g.Members {
		for _, topic := range g.Subscriptions[m.Subscription] {
			if most[topic] > len(assigned[i])+1 {
				t.Fatalf("member %d has %d partitions, and one with %d holds part of its topic %d", i, len(assigned[i]), most[topic], topic)
			}
		}
	}
}

// fewestMoves is how many partitions members that subscribe alike must give up to be even.
func fewestMoves(g Group) (moves int) {
	total := 0
	for _, size := range g.Sizes {
		total += int(size)
	}
	var loads []int
	for _, m := range g.Members {
		loads = append(loads, len(m.Previous))
	}
	slices.Sort(loads)
	slices.Reverse(loads)
	for i, load := range loads {
		quota := total / len(loads)
		if i < total%len(loads) {
			quota++
		}
		moves += max(0, load-quota)
	}
	return moves
}

func moves(g Group, assigned [][]Partition) (n int) {
	for i, m := range g.Members {
		for _, p := range m.Previous {
			if _, kept := slices.BinarySearchFunc(assigned[i], p, Partition.compare); !kept {
				n++
			}
		}
	}
	return n
}

func TestRandomHistories(t *testing.T) {
	for name, assign := range ByName {
		for seed := range uint64(400) {
			random, alike := rand.New(rand.NewPCG(seed, 0)), seed%2 == 0
			g := randomGroup(random, alike)
			for range 12 {
				disturb(random, &g)
				assigned := assign(g)
				checkComplete(t, g, assigned)
				if name == "uniform" {
					checkEven(t, g, assigned)
					if alike && moves(g, assigned) != fewestMoves(g) {
						t.Fatalf("seed %d: %d partitions moved where %d would do", seed, moves(g, assigned), fewestMoves(g))
					}
				}
				g.adopt(assigned)
				if again := assign(g); moves(g, again) > 0 {
					t.Fatalf("seed %d: %s changed its own assignment %v to %v", seed, name, assigned, again)
				}
			}
		}
	}
}

func TestUniformSpreadsEachTopic(t *testing.T) {
	g := Group{Sizes: []int32{8, 8}, Subscriptions: [][]int32{{0, 1}}, Members: make([]Member, 1)}
	g.adopt(Uniform(g))
	g.Members = append(g.Members, Member{})
	if second := Uniform(g)[1]; second[3].Topic != 0 || second[4].Topic != 1 {
		t.Errorf("the second member has %v", second)
	}
}

func TestRangePutsStaticMembersFirstAndCutsTopicsAlike(t *testing.T) {
	g := Group{Sizes: []int32{4, 4, 1}, Subscriptions: [][]int32{{0, 1, 2}}, Members: []Member{{Name: "b"}, {Name: "z", Static: true}, {Name: "a"}}}
	const want = "[[{0 3} {1 3}] [{0 0} {0 1} {1 0} {1 1} {2 0}] [{0 2} {1 2}]]"
	if got := fmt.Sprint(Range(g)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// largeGroups have 1,000 members and 50,000 partitions, in 500 topics.
func largeGroups() map[string]Group {
	const members, topics = 1000, 500
	random, groups := rand.New(rand.NewPCG(1, 0)), map[string]Group{}
	for name, subscribes := range map[string]func(member int, topic int32) bool{
		"alike":  nil,
		"random": func(int, int32) bool { return random.IntN(2) == 0 },
		"halves": func(member int, topic int32) bool { return member == 0 || member%2 == int(topic)%2 },
		"nested": func(member int, topic int32) bool { return int(topic) >= member/2 },
	} {
		g := Group{Sizes: slices.Repeat([]int32{100}, topics), Subscriptions: [][]int32{sequence(topics)}, Members: make([]Member, members)}
		for i := 1; subscribes != nil && i < members; i++ {
			g.Members[i].Subscription = i
			g.Subscriptions = append(g.Subscriptions, slices.DeleteFunc(sequence(topics), func(topic int32) bool { return !subscribes(i, topic) }))
		}
		groups[name+", all new"] = g

		// One member had everything, so nearly every partition moves.
		g.Members = slices.Clone(g.Members)
		g.Members[0].Previous = Uniform(Group{Sizes: g.Sizes, Subscriptions: g.Subscriptions, Members: g.Members[:1]})[0]
		groups[name+", after one member"] = g

		g.Members = slices.Clone(g.Members)
		g.adopt(Uniform(g))
		g.Members[members/2].Previous = nil
		g.Members = append(g.Members, Member{})
		groups[name+", one more"] = g
	}
	return groups
}

func TestLargeGroups(t *testing.T) {
	for name, g := range largeGroups() {
		t.Run(name, func(t *testing.T) {
			assigned := Uniform(g)
			checkComplete(t, g, assigned)
			checkEven(t, g, assigned)
		})
	}
}

func BenchmarkLargeGroups(b *testing.B) {
	for shape, g := range largeGroups() {
		for name, assign := range ByName {
			b.Run(name+", "+shape, func(b *testing.B) {
				for b.Loop() {
					assign(g)
				}
			})
		}
	}
}

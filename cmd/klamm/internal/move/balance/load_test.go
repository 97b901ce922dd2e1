package balance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

const mb = 1_000_000

func plainBrokers(n int32) Racks {
	racks := Racks{}
	for id := range n {
		racks[id+1] = ""
	}
	return racks
}

// on returns partitions of one replica, with those sizes in MB.
func on(broker int32, sizes ...int64) (partitions []Partition) {
	for _, size := range sizes {
		partitions = append(partitions, Partition{Topic: "t", Replicas: []int32{broker}, Size: size * mb})
	}
	return partitions
}

type outcome struct {
	bytes, traffic map[int32]int64
	moves          int
	copied         int64
}

func even(t *testing.T, racks Racks, partitions []Partition) outcome {
	t.Helper()
	placed, err := Even(racks, partitions)
	if err != nil {
		t.Fatal(err)
	}
	o := outcome{bytes: map[int32]int64{}, traffic: map[int32]int64{}}
	for i, p := range partitions {
		o.moves += added(p.Replicas, placed[i])
		o.copied += int64(added(p.Replicas, placed[i])) * p.Size
		for place, id := range placed[i] {
			o.bytes[id] += p.Size
			o.traffic[id] += Traffic(p.In, p.Out, len(p.Replicas), place == 0)
		}
	}
	return o
}

func spread(amounts map[int32]int64) int64 {
	values := slices.Collect(maps.Values(amounts))
	return slices.Max(values) - slices.Min(values)
}

func TestBytesAreEvenedOutAlthoughCountsAreEven(t *testing.T) {
	o := even(t, plainBrokers(3), slices.Concat(on(1, 4, 3, 3, 3), on(2, 24, 24, 24, 24), on(3, 4, 3, 3, 3)))
	if spread(o.bytes) > 11*mb || o.copied > 55*mb || o.moves > 4 {
		t.Errorf("13, 96 and 13 MB became %+v", o)
	}
}

func TestReplicasAreSwappedWhenEachIsLargerThanTheGap(t *testing.T) {
	if o := even(t, plainBrokers(2), slices.Concat(on(1, 500, 400), on(2, 300, 400))); spread(o.bytes) != 0 || o.moves != 2 {
		t.Errorf("got %+v", o)
	}
}

func TestNothingMovesForTooLittle(t *testing.T) {
	for name, partitions := range map[string][]Partition{
		"a few percent":            slices.Concat(on(1, 1000, 40, 40), on(2, 1000, 1, 1)),
		"a few megabytes":          slices.Concat(on(1, 3, 3, 3), on(2, 0, 0, 0)),
		"crumbs beside a huge one": slices.Concat(on(1, 100_000, 1, 1, 1), on(2, 1, 1, 1, 1)),
	} {
		if o := even(t, plainBrokers(2), partitions); o.moves > 0 {
			t.Errorf("%s: got %+v", name, o)
		}
	}
}

func TestTrafficIsEvenedOutByLeadersWithoutACopy(t *testing.T) {
	var partitions []Partition
	for i := range int32(9) {
		p := Partition{Topic: "t", Replicas: []int32{1 + i%3, 1 + (i+1)%3, 1 + (i+2)%3}, Size: 100 * mb}
		if i%3 == 0 {
			p.In, p.Out = mb, 10*mb
		}
		partitions = append(partitions, p)
	}
	if o := even(t, plainBrokers(3), partitions); spread(o.traffic) != 0 || o.moves != 0 {
		t.Errorf("got %+v", o)
	}
}

func TestTrafficMovesWithTheSmallestReplica(t *testing.T) {
	partitions := slices.Concat(on(1, 1000, 1), on(2, 1000, 1))
	partitions[0].In, partitions[1].In = 5*mb, 5*mb
	if o := even(t, plainBrokers(2), partitions); spread(o.traffic) != 0 || o.copied > 2*mb {
		t.Errorf("got %+v", o)
	}
}

func costOf(racks Racks, partitions []Partition) (cost float64) {
	l, _ := newLayout(racks, partitions)
	for _, b := range l.brokers {
		cost += l.cost(b, weight{})
	}
	return cost
}

func TestUnderAnyLoadRacksHoldAndASecondRunRests(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racks, partitions := drawCluster(t, 0)
		spreadOut := true
		for i := range partitions {
			p := &partitions[i]
			p.Size *= mb
			p.In, p.Out = rapid.Int64Range(0, mb).Draw(t, "in"), rapid.Int64Range(0, 10*mb).Draw(t, "out")
			spreadOut = spreadOut && spanned(racks, p.Replicas) == len(p.Replicas)
		}
		before := costOf(racks, partitions)
		placed, err := Even(racks, partitions)
		if err != nil {
			t.Fatal(err)
		}
		for i, replicas := range placed {
			checkSound(t, racks, partitions[i], replicas)
			if spanned(racks, replicas) != min(len(replicas), spanned(racks, slices.Collect(maps.Keys(racks)))) {
				t.Fatalf("%v could span more racks", replicas)
			}
			partitions[i].Replicas = replicas
		}
		if after := costOf(racks, partitions); spreadOut && after > before+leastGain {
			t.Fatalf("the cost rose from %v to %v", before, after)
		}
		if again, _ := Even(racks, partitions); !reflect.DeepEqual(again, placed) {
			t.Fatalf("a second run made %v of %v", again, placed)
		}
	})
}

// skewed has even counts, and three times the load in the partitions that begin on its first brokers.
func skewed(brokers int32, count int) (partitions []Partition) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range int32(count) {
		scale := int64(1)
		if i%brokers < brokers/4 {
			scale = 3
		}
		partitions = append(partitions, Partition{
			fmt.Sprint(i / 50), []int32{1 + i%brokers, 1 + (i+1)%brokers, 1 + (i+2)%brokers},
			scale * random.Int64N(1000*mb), scale * random.Int64N(mb), scale * random.Int64N(2*mb),
		})
	}
	return partitions
}

func TestASkewedClusterCopiesLittleMoreThanItsSurplus(t *testing.T) {
	const brokers = 12
	partitions := skewed(brokers, 1200)
	l, _ := newLayout(plainBrokers(brokers), partitions)
	surplus := 0.0
	for _, b := range l.brokers {
		surplus += max(0, b.surplus(bytes))
	}
	o := even(t, plainBrokers(brokers), partitions)
	t.Logf("%d moves copy %.2f times the surplus", o.moves, float64(o.copied)/surplus)
	if float64(spread(o.bytes)) > 2*l.margin[bytes] || float64(spread(o.traffic)) > 2*l.margin[traffic] || float64(o.copied) > 1.5*surplus {
		t.Errorf("a surplus of %.0f gave %+v", surplus, o)
	}
}

func BenchmarkEvenSkewed(b *testing.B) {
	partitions := skewed(30, 10_000)
	for b.Loop() {
		if _, err := Even(plainBrokers(30), partitions); err != nil {
			b.Fatal(err)
		}
	}
}

func TestDirs(t *testing.T) {
	full := slices.Repeat([]Replica{{Size: 100 * mb}}, 4)
	for name, c := range map[string]struct {
		capacities []int64
		replicas   []Replica
		want       []int
	}{
		"equal disks":                 {[]int64{1e12, 1e12}, full, []int{0, 0, 1, 1}},
		"disks of unknown size":       {[]int64{-1, -1}, full, []int{0, 0, 1, 1}},
		"a larger disk":               {[]int64{1e12, 3e12}, full, []int{0, 1, 1, 1}},
		"traffic":                     {[]int64{1e12, 1e12}, []Replica{{Traffic: mb}, {Traffic: mb}}, []int{0, 1}},
		"new replicas spare the move": {[]int64{1e12, 1e12}, []Replica{full[0], full[0], {NoDir, 100 * mb, 0}, {NoDir, 100 * mb, 0}}, []int{0, 0, 1, 1}},
	} {
		got := Dirs(c.capacities, c.replicas)
		if name != "new replicas spare the move" {
			slices.Sort(got)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestResize(t *testing.T) {
	racks := Racks{1: "a", 2: "a", 3: "b", 4: "b"}
	for name, c := range map[string]struct {
		from, lagging, want []int32
	}{
		"grows into another rack, on its emptier broker": {[]int32{1}, nil, []int32{1, 4}},
		"keeps the racks and the leader":                 {[]int32{1, 3, 2}, nil, []int32{1, 3}},
		"drops a replica that lags":                      {[]int32{1, 3, 2}, []int32{1}, []int32{3, 2}},
		"drops one that is down before that":             {[]int32{1, 9, 3}, []int32{1, 9}, []int32{1, 3}},
	} {
		partitions := []Partition{{Topic: "t", Replicas: c.from}, {Topic: "other", Replicas: []int32{3}}}
		got, err := Resize(racks, partitions, []string{"t"}, 2, func(_ int, id int32) bool { return !slices.Contains(c.lagging, id) })
		if want := [][]int32{c.want, {3}}; err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v and %v, want %v", name, got, err, want)
		}
	}
	if _, err := Resize(racks, nil, nil, 5, nil); err == nil {
		t.Error("five replicas fit on four brokers")
	}
}

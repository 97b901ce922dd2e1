package move

import (
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/status"
)

const partitionBytes = 1000

// fixture is a cluster as the planner reads it. Add topics in the order of their names.
type fixture struct {
	snapshot cluster.Snapshot
	started  map[status.ID]cluster.Move
	disks    cluster.Disks
}

func newFixture(brokers ...int32) *fixture {
	f := &fixture{started: map[status.ID]cluster.Move{}, disks: cluster.Disks{}}
	for _, id := range brokers {
		f.snapshot.Brokers = append(f.snapshot.Brokers, cluster.Broker{ID: id})
		f.disks[id] = cluster.Disk{Dirs: []cluster.Dir{{Total: 1e9, Free: 1e9}}, Sizes: map[status.ID]int64{}}
	}
	return f
}

func partition(topic string, index int32) status.ID { return status.ID{Topic: topic, Index: index} }

// addTopic adds partitions that are in sync on their live replicas, and led by the first of those.
func (f *fixture) addTopic(name string, assignment ...[]int32) []cluster.Partition {
	topic := cluster.Topic{Name: name}
	for i, replicas := range assignment {
		p := cluster.Partition{ID: partition(name, int32(i)), Leader: -1, Replicas: replicas}
		for _, id := range replicas {
			if disk, live := f.disks[id]; live {
				disk.Sizes[p.ID], p.ISR = partitionBytes, append(p.ISR, id)
				p.Leader = p.ISR[0]
			}
		}
		topic.Partitions = append(topic.Partitions, p)
	}
	f.snapshot.Topics = append(f.snapshot.Topics, topic)
	return topic.Partitions
}

// start begins a reassignment, during which metadata lists both the old and the new replicas.
func (f *fixture) start(p *cluster.Partition, to ...int32) {
	f.started[p.ID] = cluster.Move{From: p.Replicas, To: to}
	p.Replicas = slices.Concat(to, cluster.Without(p.Replicas, to))
}

func (f *fixture) state() state { return newState(f.snapshot, f.started) }

func (f *fixture) plan(t *testing.T, goal Goal) *Plan {
	t.Helper()
	p, err := planMoves(goal, f.state(), f.disks)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func (f *fixture) expectRefusal(t *testing.T, goal Goal, want string) {
	t.Helper()
	if _, err := planMoves(goal, f.state(), f.disks); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestRebalanceFillsANewBrokerWithTheFewestCopies(t *testing.T) {
	f := newFixture(1, 2, 3)
	f.addTopic("a", []int32{1, 2}, []int32{2, 1}, []int32{1, 2})
	p := f.plan(t, Goal{})
	if p.Bytes != 2*partitionBytes || len(p.Brokers) != 3 {
		t.Errorf("the plan copies %v among %d brokers, want two replicas among three", p.Bytes, len(p.Brokers))
	}
	for _, b := range p.Brokers {
		if want := (Load{Replicas: 2, Leaders: 1, Bytes: 2 * partitionBytes, Traffic: -1}); b.After != want {
			t.Errorf("broker %d ends with %+v, want %+v", b.Broker, b.After, want)
		}
	}
}

func TestRebalanceOfAnEvenClusterOnlyElectsPreferredLeaders(t *testing.T) {
	f := newFixture(1, 2)
	partitions := f.addTopic("a", []int32{1, 2}, []int32{2, 1})
	if p := f.plan(t, Goal{}); !p.Empty() {
		t.Errorf("an even cluster has the plan %+v", p)
	}
	partitions[0].Leader = 2
	partitions[1].Leader, partitions[1].ISR = 1, []int32{1} // its preferred leader cannot be elected
	if p := f.plan(t, Goal{}); len(p.Moves) > 0 || !slices.Equal(p.Elections, []status.ID{partition("a", 0)}) {
		t.Errorf("got moves %v and elections %v, want only an election in a-0", p.Moves, p.Elections)
	}
}

func TestDecommissionMovesOnlyTheLeavingBrokersReplicas(t *testing.T) {
	for name, live := range map[string][]int32{"running": {1, 2, 3, 4}, "dead": {1, 2, 3}} {
		f := newFixture(live...)
		f.addTopic("a", []int32{1, 2}, []int32{1, 2}, []int32{1, 4})[0].Leader = 2
		p := f.plan(t, Goal{Leaving: []int32{4}})
		if len(p.Moves) != 1 || len(p.Elections) > 0 {
			t.Fatalf("%s: got moves %v and elections %v, want one move", name, p.Moves, p.Elections)
		}
		if step := p.Moves[0]; step.ID != partition("a", 2) || !slices.Equal(slices.Sorted(slices.Values(step.To)), []int32{1, 3}) {
			t.Errorf("%s: got %v to %v, want a-2 to brokers 1 and 3", name, step.ID, step.To)
		}
	}
}

func TestAReassignmentUnderWayIsContinuedEvenInAnotherTopic(t *testing.T) {
	for _, topics := range [][]string{nil, {"b"}} {
		f := newFixture(1, 2)
		f.start(&f.addTopic("a", []int32{1})[0], 2)
		f.addTopic("b", []int32{1})
		p := f.plan(t, Goal{Topics: topics})
		if len(p.Moves) != 1 || !p.Moves[0].Started || !slices.Equal(p.Moves[0].From, []int32{1}) || !slices.Equal(p.Moves[0].To, []int32{2}) {
			t.Errorf("topics %v: got %#v, want the started move from 1 to 2", topics, p.Moves)
		}
	}
}

func TestAStartedMoveToALeavingBrokerIsRedirected(t *testing.T) {
	f := newFixture(1, 2, 3)
	f.start(&f.addTopic("a", []int32{1})[0], 2)
	p := f.plan(t, Goal{Leaving: []int32{1, 2}})
	if len(p.Moves) != 1 || p.Moves[0].Started || !slices.Equal(p.Moves[0].To, []int32{3}) {
		t.Errorf("got %#v, want a new move to 3", p.Moves)
	}
}

func TestImpossiblePlansAreRefused(t *testing.T) {
	f := newFixture(1, 2)
	f.addTopic("a", []int32{1, 3})
	f.expectRefusal(t, Goal{}, "broker 3 is down")
	f.expectRefusal(t, Goal{Leaving: []int32{2}}, "klamm decommission 3,2")
	f.expectRefusal(t, Goal{Leaving: []int32{2, 3}}, "only 1 of the brokers would be left")
	f.addTopic("b", []int32{3})
	f.expectRefusal(t, Goal{Leaving: []int32{3}}, "b-0 is offline")
}

func TestNewReplicasMustFitOnTheirBroker(t *testing.T) {
	f, goal := newFixture(1, 2), Goal{Leaving: []int32{1}}
	f.addTopic("a", []int32{1}, []int32{1})
	f.disks[2].Dirs[0].Free = 2*partitionBytes - 1
	f.expectRefusal(t, goal, "broker 2 would receive 2.0 kB")

	f.disks[2].Sizes[partition("a", 0)] = 1 // already copied
	f.plan(t, goal)
	f.disks[2].Dirs[0].Free = -1 // an old broker does not report it
	f.plan(t, goal)
}

func TestAPlanStaysValidUntilATargetOrABrokerChanges(t *testing.T) {
	build := func(brokers []int32, replica int32) *fixture {
		f := newFixture(brokers...)
		f.addTopic("a", []int32{replica})
		return f
	}
	moving := build([]int32{1, 2}, 1)
	moving.start(&moving.snapshot.Topics[0].Partitions[0], 2)
	for name, c := range map[string]struct {
		now  *fixture
		want bool
	}{
		"the move finished":      {build([]int32{1, 2}, 2), true},
		"the move was cancelled": {build([]int32{1, 2}, 1), false},
		"a broker joined":        {build([]int32{1, 2, 3}, 2), false},
	} {
		if got := c.now.state().sameTargets(moving.state()); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestProgressCountsFinishedAndPartialCopies(t *testing.T) {
	before := newFixture(1, 2)
	before.addTopic("a", []int32{1}, []int32{1})
	p := before.plan(t, Goal{Leaving: []int32{1}})

	now := newFixture(1, 2)
	now.start(&now.addTopic("a", []int32{2}, []int32{1})[1], 2)
	now.disks[2].Sizes[partition("a", 1)] = 250
	want := progress{moves: 2, moved: 1, bytes: 2 * partitionBytes, copied: partitionBytes + 250}
	if got := p.progress(now.state(), now.disks); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

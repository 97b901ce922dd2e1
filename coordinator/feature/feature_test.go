package feature

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/klamm/klamm/coordinator/interbroker"
)

// story is a cluster whose brokers 1 and 2 have replicas, with its record.
type story struct {
	t       *testing.T
	cluster Cluster
	record  Record
	now     time.Time
}

var capable = Broker{Supported: LevelsOf(All...)}

func newStory(t *testing.T) *story {
	return &story{t: t, now: time.UnixMilli(1000), cluster: Cluster{Registered: map[int32]Broker{1: capable, 2: capable}, Assigned: []int32{1, 2}}}
}

func (s *story) start(id int32, b Broker) {
	if s.cluster.Registered[id] = b; b.Supported == nil {
		s.cluster.OtherRegistrations++
	}
}

func (s *story) stop(id int32) { delete(s.cluster.Registered, id) }

// want applies the rule, and wants these reasons for the group protocol to be off.
func (s *story) want(reasons string) {
	s.t.Helper()
	before, brief := s.record, s.cluster
	if !before.NeedsAssigned(Cluster{Registered: brief.Registered, OtherRegistrations: brief.OtherRegistrations, Protocol: brief.Protocol}) {
		brief.Assigned = nil
	}
	s.record = before.Next(brief, s.now)
	if got := s.record.Obstacles(Group, s.cluster).String(); got != reasons || s.record.Finalized.Has(Group) != (reasons == "") {
		s.t.Fatalf("the levels are %v because %q, want %q", s.record.Finalized, got, reasons)
	}
	changed := fmt.Sprint(before.Finalized, before.Generation) != fmt.Sprint(s.record.Finalized, s.record.Generation) || before.Epoch == 0
	if changed != (s.record.Epoch > before.Epoch) || s.record.Epoch < before.Epoch {
		s.t.Fatalf("%+v is followed by %+v", before, s.record)
	}
	if again := s.record.Next(s.cluster, s.now.Add(time.Hour)); fmt.Sprint(again) != fmt.Sprint(s.record) {
		s.t.Fatalf("brokers would keep writing: %+v is followed by %+v", s.record, again)
	}
}

const twoIsUnknown = "broker 2 is down, has replicas and may be Java or an older klamm"

func TestTheRule(t *testing.T) {
	for name, play := range map[string]func(*story){
		"a restart changes nothing": func(s *story) {
			s.want("")
			s.stop(2)
			s.want("")
			s.start(2, capable)
			s.want("")
		},
		"a broker that was never seen counts until it has no replicas": func(s *story) {
			s.stop(2)
			s.want(twoIsUnknown)
			s.cluster.Assigned = []int32{1}
			s.want("")
		},
		"a mistyped assignment stops nobody": func(s *story) {
			s.want("")
			s.cluster.Assigned = append(s.cluster.Assigned, 99)
			s.want("")
		},
		"a Java broker counts after it has stopped": func(s *story) {
			s.want("")
			s.start(2, Broker{Java: true})
			s.want("broker 2 is Java")
			s.stop(2)
			s.want(twoIsUnknown)
			s.start(2, capable)
			s.want("")
		},
		"so does one that nobody saw": func(s *story) {
			s.want("")
			s.start(2, Broker{})
			s.stop(2)
			s.want(twoIsUnknown)
		},
		"and a klamm with only some features": func(s *story) {
			s.want("")
			s.start(2, Broker{Supported: LevelsOf(Transaction)})
			s.want("broker 2 runs an older klamm")
			s.stop(2)
			s.want(twoIsUnknown)
			if !s.record.Finalized.Has(Transaction) {
				s.t.Error("the other feature has gone off too")
			}
		},
		"a stopped broker that has the features is no obstacle": func(s *story) {
			s.record = s.record.Switch(map[string]bool{Group.Name: true}, s.now)
			s.want("switched off by an operator")
			s.stop(2)
			s.record = s.record.Switch(map[string]bool{Group.Name: false}, s.now)
			s.want("")
		},
		"a migration must end first": func(s *story) {
			s.cluster.Protocol = interbroker.Kafka33
			s.want("the migration from an older Kafka has not ended")
			s.cluster.Protocol = interbroker.Latest
			s.want("")
		},
		"the epoch rises after a rewind, and with a clock that goes back": func(s *story) {
			s.want("")
			s.cluster.Generation, s.now = 7, time.UnixMilli(0)
			s.want("")
		},
	} {
		t.Run(name, func(t *testing.T) { play(newStory(t)) })
	}
}

func TestASwitchKeepsTheNamesOfLaterReleases(t *testing.T) {
	record := Record{State: State{Epoch: 5}, SwitchedOff: []string{Group.Name, "share.version"}}
	got := record.Switch(map[string]bool{Group.Name: false, Transaction.Name: true}, time.UnixMilli(0)).Next(Cluster{}, time.UnixMilli(0))
	if !slices.Equal(got.SwitchedOff, []string{"share.version", Transaction.Name}) || record.SwitchedOff[0] != Group.Name {
		t.Errorf("%+v becomes %+v", record, got)
	}
}

func TestOnlySoManyBrokersAreRemembered(t *testing.T) {
	var record Record
	for id := range int32(maxRemembered + 10) {
		record = record.Next(Cluster{Registered: map[int32]Broker{id: capable}}, time.UnixMilli(0))
		if len(record.Brokers) > maxRemembered || !record.Finalized.Has(Group) {
			t.Fatalf("it remembers %d, at the levels %v", len(record.Brokers), record.Finalized)
		}
	}
}

func TestListenersHearEachChangeOfTheirFeature(t *testing.T) {
	gate := NewGate(Transaction)
	var heard []bool
	gate.OnChange(Group, func(on bool) { heard = append(heard, on, gate.On(Group)) })
	for _, levels := range []Levels{LevelsOf(), LevelsOf(All...), LevelsOf(Group), nil} {
		gate.Set(State{Finalized: levels})
	}
	if !slices.Equal(heard, []bool{true, true, false, false}) {
		t.Errorf("it heard %v", heard)
	}
}

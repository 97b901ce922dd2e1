package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm/klamm/broker/damage"
	"github.com/klamm/klamm/broker/show"

	"github.com/klamm/klamm/broker/status"
)

// Incident is a damage incident with the broker that reported it.
type Incident struct {
	Broker int32 `json:"broker"`
	damage.Incident
}

// ID names the partition.
func (i Incident) ID() status.ID { return status.ID{Topic: i.Topic, Index: i.Partition} }

func (i Incident) String() string {
	return fmt.Sprintf("%s on broker %d (offsets %s)", i.ID(), i.Broker, i.Offsets())
}

// Damage is the incidents of all brokers, the worst first.
type Damage struct {
	Incidents []Incident `json:"incidents"`
	// Counts include the incidents that brokers have no room to list.
	Counts map[damage.Kind]int `json:"counts"`
}

// MergeDamage merges the brokers' reports, given by broker id.
func MergeDamage(reports map[int32]damage.Report) Damage {
	d := Damage{Incidents: []Incident{}, Counts: map[damage.Kind]int{}}
	for _, broker := range slices.Sorted(maps.Keys(reports)) {
		for _, i := range reports[broker].Incidents {
			d.Incidents = append(d.Incidents, Incident{broker, i})
		}
		for _, kind := range damage.Kinds {
			d.Counts[kind] += reports[broker].Count(kind)
		}
	}
	slices.SortStableFunc(d.Incidents, func(a, b Incident) int {
		return cmp.Or(slices.Index(damage.Kinds, a.Kind)-slices.Index(damage.Kinds, b.Kind), a.ID().Compare(b.ID()))
	})
	return d
}

// Damage merges the reports of the brokers that sent one.
func (d Disks) Damage() Damage {
	reports := map[int32]damage.Report{}
	for broker, disk := range d {
		if disk.Damage != nil {
			reports[broker] = *disk.Damage
		}
	}
	return MergeDamage(reports)
}

// Of returns the incidents of one kind.
func (d Damage) Of(kind damage.Kind) []Incident {
	return slices.DeleteFunc(slices.Clone(d.Incidents), func(i Incident) bool { return i.Kind != kind })
}

// Troubles describes each kind of incident that makes the cluster unhealthy, with its count.
func (d Damage) Troubles() (troubles []string) {
	for _, kind := range damage.Kinds {
		if d.Counts[kind] > 0 && kind.IsTrouble() {
			troubles = append(troubles, fmt.Sprintf("records %s in %s", kind.Phrase(), show.Count(d.Counts[kind], "place")))
		}
	}
	return troubles
}

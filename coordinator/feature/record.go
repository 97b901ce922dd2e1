package feature

import (
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/coordinator/interbroker"
)

// maxRemembered bounds Record.Brokers. Past it, the brokers that are down are forgotten.
const maxRemembered = 4096

// Record is what ZooKeeper holds about the features. Any broker brings it up to date, by compare-and-set.
type Record struct {
	State
	// SwitchedOff names the features that an operator has switched off, in order.
	SwitchedOff []string `json:"switched_off"`
	// Brokers has what each broker supported when it last registered, unless that was nothing.
	Brokers map[int32]Levels `json:"brokers"`
	// OtherRegistrations and Generation are those of the Cluster that the record was made from.
	OtherRegistrations int32 `json:"other_registrations"`
	Generation         int32 `json:"generation"`
}

// Broker is a registered broker.
type Broker struct {
	Java      bool
	Supported Levels
}

// Cluster is what the rule needs to know of a cluster.
type Cluster struct {
	Registered map[int32]Broker
	// OtherRegistrations counts how often a broker that knows nothing of features has ever registered.
	// If it has changed, such a broker may have run under any id while no klamm was there to see it.
	OtherRegistrations int32
	// Generation changes when ZooKeeper goes back in time.
	Generation int32
	Protocol   interbroker.Protocol
	// Assigned are the brokers that have replicas. It matters only if Record.NeedsAssigned says so.
	Assigned []int32
}

// Obstacles are the reasons why a feature is off.
type Obstacles struct {
	SwitchedOff bool `json:"switched_off,omitempty"`
	// Migrating says that the cluster can still go back to a Kafka before 3.9.
	Migrating bool `json:"migrating,omitempty"`
	// Java and Older are running brokers that lack the feature.
	Java  []int32 `json:"java_brokers,omitempty"`
	Older []int32 `json:"older_brokers,omitempty"`
	// Down are stopped brokers that have replicas, and are not known to have the feature.
	Down []int32 `json:"down_brokers,omitempty"`
}

// None reports whether nothing keeps the feature off.
func (o Obstacles) None() bool {
	return !o.SwitchedOff && !o.Migrating && len(o.Java)+len(o.Older)+len(o.Down) == 0
}

// Lacked returns the features that a broker, running or not, may lack.
func (r Record) Lacked(c Cluster) []Feature {
	return slices.DeleteFunc(slices.Clone(All), func(f Feature) bool {
		o := r.Obstacles(f, c)
		return len(o.Java)+len(o.Older)+len(o.Down) == 0
	})
}

// Obstacles returns what keeps a feature off.
func (r Record) Obstacles(f Feature, c Cluster) Obstacles {
	o := Obstacles{SwitchedOff: slices.Contains(r.SwitchedOff, f.Name), Migrating: c.Protocol != interbroker.Latest}
	for _, id := range slices.Sorted(maps.Keys(c.Registered)) {
		if b := c.Registered[id]; b.Java {
			o.Java = append(o.Java, id)
		} else if !b.Supported.Has(f) {
			o.Older = append(o.Older, id)
		}
	}
	if r.staysOn(f, c) {
		return o
	}
	for _, id := range c.Assigned {
		if _, running := c.Registered[id]; !running && !r.lastSeen(c)[id].Has(f) {
			o.Down = append(o.Down, id)
		}
	}
	slices.Sort(o.Down)
	o.Down = slices.Compact(o.Down)
	return o
}

// staysOn reports whether stopped brokers have no say. Every one that has run since the feature came on had
// it, and a replica that is assigned to a mistyped id is no reason to stop clients.
func (r Record) staysOn(f Feature, c Cluster) bool {
	return r.Finalized.Has(f) && r.OtherRegistrations == c.OtherRegistrations
}

// lastSeen returns what can still be believed of Brokers.
func (r Record) lastSeen(c Cluster) map[int32]Levels {
	if r.OtherRegistrations != c.OtherRegistrations {
		return nil
	}
	return r.Brokers
}

// NeedsAssigned reports whether more brokers in c.Assigned could change the result of Next.
func (r Record) NeedsAssigned(c Cluster) bool {
	return slices.ContainsFunc(All, func(f Feature) bool { return !r.staysOn(f, c) && r.Obstacles(f, c).None() })
}

// Next returns the record that fits the cluster.
func (r Record) Next(c Cluster, now time.Time) Record {
	next := Record{
		State: State{Epoch: r.Epoch, Finalized: Levels{}}, SwitchedOff: r.SwitchedOff,
		Brokers: map[int32]Levels{}, OtherRegistrations: c.OtherRegistrations, Generation: c.Generation,
	}
	if len(r.Brokers) < maxRemembered {
		maps.Copy(next.Brokers, r.lastSeen(c))
	}
	for id, b := range c.Registered {
		next.Brokers[id] = b.Supported
	}
	maps.DeleteFunc(next.Brokers, func(_ int32, supported Levels) bool { return len(supported) == 0 })
	for _, f := range All {
		if r.Obstacles(f, c).None() {
			next.Finalized[f.Name] = f.Level
		}
	}
	if r.Epoch == 0 || r.Generation != c.Generation || !maps.Equal(r.Finalized, next.Finalized) {
		next.Epoch = r.nextEpoch(now)
	}
	return next
}

// nextEpoch follows the clock, so that it is also above the epochs that a rewind has made ZooKeeper forget.
func (r Record) nextEpoch(now time.Time) int64 { return max(r.Epoch+1, now.UnixMilli()) }

// Switch returns the record with features, by name, switched off or back to automatic. Next must follow.
func (r Record) Switch(off map[string]bool, now time.Time) Record {
	names := slices.DeleteFunc(slices.Clone(r.SwitchedOff), func(name string) bool {
		_, named := off[name]
		return named
	})
	for name, isOff := range off {
		if isOff {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	if !slices.Equal(names, r.SwitchedOff) {
		r.SwitchedOff, r.Epoch = names, r.nextEpoch(now)
	}
	return r
}

// Package feature owns the rule for the features that no Java broker on ZooKeeper has, and a broker's
// view of which are on.
//
// A feature comes on once every broker of the cluster, running or not, is a klamm that has it. It goes
// off when an operator says so, or when a broker without it registers. Kafka keeps such levels in
// /feature (KIP-584), but a Java broker exits on one that it lacks, so klamm keeps them under /klamm.
//
// The rule does no I/O. A Gate is safe for concurrent use. The package is not a public API.
package feature

// Feature is a feature as Kafka 4 names it, with the level that it has when it is on. Off is level 0.
type Feature struct {
	Name  string
	Level int16
}

var (
	// Group is the consumer group protocol of KIP-848.
	Group = Feature{"group.version", 1}
	// Transaction is the transaction protocol of KIP-890, part 2.
	Transaction = Feature{"transaction.version", 2}
)

// All lists the features that this release has.
var All = []Feature{Group, Transaction}

// Named finds one of All.
func Named(name string) (Feature, bool) {
	for _, f := range All {
		if f.Name == name {
			return f, true
		}
	}
	return Feature{}, false
}

// Names lists those of All.
func Names() (names []string) {
	for _, f := range All {
		names = append(names, f.Name)
	}
	return names
}

// Levels has a level for each feature's name. A missing name is at level 0.
type Levels map[string]int16

// LevelsOf returns the levels at which just those features are on.
func LevelsOf(features ...Feature) Levels {
	levels := Levels{}
	for _, f := range features {
		levels[f.Name] = f.Level
	}
	return levels
}

// Has reports whether the feature is at its level, or above.
func (l Levels) Has(f Feature) bool { return l[f.Name] >= f.Level }

// State says which features are on. It must not be changed once it is shared.
type State struct {
	// Epoch rises with every change. Java clients believe the broker that gives the highest.
	Epoch     int64  `json:"epoch"`
	Finalized Levels `json:"finalized"`
}

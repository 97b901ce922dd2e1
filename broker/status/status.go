// Package status defines what klamm reports about a cluster: groups, their lag, and the health
// of partitions. The commands, the console and the metrics each fetch the raw facts in their own
// way, and all derive their figures here, so that they agree.
//
// A number that could not be found is Unknown, never zero. The package does no I/O and keeps no
// state; a Group is for one goroutine at a time. It is not a public API.
package status

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Unknown stands for an offset or a lag that could not be found.
const Unknown = -1

// ID names a partition.
type ID struct {
	Topic string `json:"topic"`
	Index int32  `json:"partition"`
}

func (id ID) String() string { return id.Topic + "-" + strconv.Itoa(int(id.Index)) }

// Compare orders by topic, then by number.
func (id ID) Compare(other ID) int {
	return cmp.Or(strings.Compare(id.Topic, other.Topic), cmp.Compare(id.Index, other.Index))
}

// Offsets holds one offset for each partition.
type Offsets map[ID]int64

// Of returns a partition's offset, or Unknown.
func (o Offsets) Of(id ID) int64 {
	if offset, found := o[id]; found {
		return offset
	}
	return Unknown
}

// SortedIDs lists a map's partitions in order.
func SortedIDs[V any](m map[ID]V) []ID { return slices.SortedFunc(maps.Keys(m), ID.Compare) }

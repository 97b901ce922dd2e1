package settings

import (
	"strconv"
	"strings"
)

// Replicas are those of a topic that a throttle applies to. A nil one holds none.
type Replicas struct {
	all    bool
	listed map[[2]int64]bool // by partition and broker
}

// Has reports whether a broker's replica of a partition is among them.
func (r *Replicas) Has(partition, broker int32) bool {
	return r != nil && (r.all || r.listed[[2]int64{int64(partition), int64(broker)}])
}

// replicasIn reads a value that throttledReplicas has accepted.
func replicasIn(v value) *Replicas {
	if v.text == "" {
		return nil
	}
	r := &Replicas{all: v.text == "*", listed: map[[2]int64]bool{}}
	for _, item := range v.items() {
		if partition, broker, ok := strings.Cut(item, ":"); ok {
			// A number out of range saturates, and so names no replica.
			p, _ := strconv.ParseInt(partition, 10, 64)
			b, _ := strconv.ParseInt(broker, 10, 64)
			r.listed[[2]int64{p, b}] = true
		}
	}
	return r
}

package isr

// Minimum is min.insync.replicas.
type Minimum int

// DefaultMinimum stands for a setting that nobody has made. A partition that can spare a
// broker and still have two copies gets 2, and any other 1, as every partition does on Kafka.
const DefaultMinimum Minimum = 0

// For returns the fewest in-sync replicas for a partition of so many. adding counts those of them that a reassignment is still filling.
func (m Minimum) For(replicas, adding int) int {
	switch {
	case m != DefaultMinimum:
		return min(int(m), replicas)
	case replicas-adding >= 3:
		return 2
	}
	return 1
}

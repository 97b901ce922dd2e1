package isr

// Minimum is min.insync.replicas.
type Minimum int

// DefaultMinimum means that min.insync.replicas is not set. It comes to 2 for a partition with at least
// three replicas, and otherwise to 1, which is Kafka's default.
const DefaultMinimum Minimum = 0

// For returns the effective minimum for a partition with that many replicas. adding is how many of them
// a reassignment is still filling.
func (m Minimum) For(replicas, adding int) int {
	switch {
	case m != DefaultMinimum:
		return min(int(m), replicas)
	case replicas-adding >= 3:
		return 2
	}
	return 1
}

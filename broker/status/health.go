package status

import (
	"github.com/klamm/klamm/broker/internal/isr"
)

// Health is the state of one partition's replication.
type Health struct {
	// Offline is true while the partition has no leader.
	Offline bool
	// Replicas includes the Adding ones, which a reassignment is still filling.
	Replicas, Adding int
	// ISR is the size of the ISR, and MinISR the least that accepts acks=all, or 0 if unknown.
	ISR, MinISR int
}

// InSync is the size of the ISR, but 0 while offline: the last ISR stays on record then, although
// none of it serves.
func (h Health) InSync() int {
	if h.Offline {
		return 0
	}
	return h.ISR
}

// UnderReplicated reports whether a replica is out of sync. Replicas that a reassignment is
// adding do not count (KIP-352).
func (h Health) UnderReplicated() bool { return h.InSync() < h.Replicas-h.Adding }

// UnderMinISR reports whether writes with acks=all are refused.
func (h Health) UnderMinISR() bool { return h.InSync() < h.MinISR }

// AtMinISR reports whether losing one more replica would put the partition under its minimum.
func (h Health) AtMinISR() bool { return h.InSync() == h.MinISR }

// Problems are the results of Health.Problem, the worst first.
var Problems = []string{offline, underMinISR, underReplicated}

const offline, underMinISR, underReplicated = "offline", "under min ISR", "under-replicated"

// Problem names the worst thing that is wrong with the partition, or is empty.
func (h Health) Problem() string {
	switch {
	case h.Offline:
		return offline
	case h.UnderMinISR():
		return underMinISR
	case h.UnderReplicated():
		return underReplicated
	}
	return ""
}

// MinISRConfig is a topic's min.insync.replicas as DescribeConfigs shows it. The zero value is unknown.
type MinISRConfig struct {
	Value int
	// IsDefault is true if it is set neither on the topic nor on the broker.
	IsDefault bool
}

// WithMinISR returns h with the minimum that its leader enforces. That can be below the value
// shown: klamm shows its default as 2, but applies 1 to a partition of fewer than three replicas.
func (h Health) WithMinISR(config MinISRConfig) Health {
	minimum := isr.Minimum(config.Value)
	if config.IsDefault {
		minimum = isr.DefaultMinimum
	}
	h.MinISR = min(config.Value, minimum.For(h.Replicas, h.Adding))
	return h
}

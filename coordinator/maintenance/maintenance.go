// Package maintenance defines how klamm maintenance talks to brokers, which Kafka has no request for. A
// broker in maintenance stays a follower, and leads only partitions that no other in-sync replica can.
//
// The package keeps no state, so it is safe for concurrent use. It is not a public API.
package maintenance

// MaxBrokers bounds the brokers that are in maintenance at one time.
const MaxBrokers = 1024

// Order starts a broker's maintenance, or ends it. Only the controller takes one that starts it, since
// that shows that the controller knows what it means.
type Order struct {
	Broker int32 `json:"broker"`
	On     bool  `json:"on"`
}

// Outcome is the answer to an Order.
type Outcome struct {
	Error string `json:"error,omitempty"`
	// NotController says that the order should go to another broker.
	NotController bool `json:"not_controller,omitempty"`
}

// Report is a klamm broker's account. Only a controller that has read the cluster sets InForce and Brokers.
type Report struct {
	InForce bool    `json:"in_force"`
	Brokers []int32 `json:"brokers"`
}

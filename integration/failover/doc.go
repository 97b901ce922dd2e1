// Package failover stages, with real processes, the faults that have cost
// Kafka-style brokers data, one test for each.
package failover

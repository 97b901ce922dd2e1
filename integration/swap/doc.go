// Package swap tests docs/migrating.md by running its commands: a live Kafka cluster
// becomes a klamm cluster and goes back, and a lost ZooKeeper is restored.
package swap

// Package clients tests klamm as its users meet it: through Apache Kafka's tools
// and Java producer, kcat and franz-go.
package clients

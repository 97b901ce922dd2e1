// Package mixed tests clusters in which klamm and Apache Kafka 3.9 brokers work together.
package mixed

// Package transactions tests exactly-once delivery with real clients, Kafka Streams and Kafka's tools.
package transactions

// Package compat lets Apache Kafka judge klamm: it compares the two brokers' replies
// and znodes, and runs Kafka's tools, Connect and MirrorMaker. It holds only tests.
package compat

// Package storage tests what real brokers do with their disks: taking over each
// other's files, old message formats, damage, full and failed disks, and topic settings.
package storage

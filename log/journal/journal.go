// Package journal is what the group and transaction coordinators share. Each keeps its state in
// an internal topic, its journal, and serves the ids of the partitions that this broker leads.
//
// A partition has at most one shard that has not resigned, and a shard loads only
// after the one before it has resigned. Everything here is safe for concurrent use.
package journal

import (
	"context"
	"math"
	"unicode/utf16"

	"github.com/klamm/klamm/log"
)

// Log is one internal topic on this broker. Its errors are *kerr.Error.
type Log interface {
	// Append writes one batch to the local log. It keeps none of the records' memory.
	Append(partition, leaderEpoch int32, records []log.Record) (lastOffset int64, err error)
	// AwaitReplicated waits as acks=all does. After a failure it is called again
	// for the same offset, perhaps in a later epoch of the same leader.
	AwaitReplicated(ctx context.Context, partition, leaderEpoch int32, lastOffset int64) error
	// Scan visits every record from the log's start to its end.
	Scan(partition int32, visit func(log.Record) error) error
}

// PartitionFor returns the partition of an internal topic that a group id or a
// transactional id belongs to: Java's String.hashCode, made positive.
func PartitionFor(id string, partitions int32) int32 {
	var hash int32
	var units [2]uint16
	for _, r := range id {
		for _, unit := range utf16.AppendRune(units[:0], r) {
			hash = 31*hash + int32(unit)
		}
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % partitions
}

package rewind

import "slices"

// Query asks a broker for its Inventory.
type Query struct {
	// Truncations are carried out before the inventory is taken.
	Truncations []Truncation `json:"cuts,omitempty"`
}

// Truncation tells a replica that is not in service to move its records from Offset on to a folder beside its log.
type Truncation struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

// Inventory lists the logs of one broker.
type Inventory struct {
	// Ahead is set if the broker has acted on requests that ZooKeeper has lost. Moved is set if one of
	// those showed a reassignment.
	Ahead bool `json:"ahead,omitempty"`
	Moved bool `json:"moved,omitempty"`
	// Incomplete says that a log dir is offline.
	Incomplete bool `json:"incomplete,omitempty"`
	// Brokers are those that it last knew to have replicas. BrokersAhead says that it knew so later than ZooKeeper does.
	BrokersAhead bool `json:"brokers_ahead,omitempty"`
	// Brokers are the brokers that it last knew to have replicas. BrokersAhead is set if that knowledge is
	// newer than ZooKeeper's.
	Brokers []int32 `json:"brokers,omitempty"`
	// Reverted topics have other retention or compaction settings in ZooKeeper than it remembers.
	Reverted []string `json:"reverted,omitempty"`
	Logs     []Log    `json:"logs"`
}

// Log describes one replica.
type Log struct {
	Topic         string   `json:"topic"`
	Partition     int32    `json:"partition"`
	TopicID       [16]byte `json:"topic_id"`
	HighWatermark int64    `json:"high_watermark"`
	End           int64    `json:"end"`
	// LatestEpoch may have no records.
	LatestEpoch int32 `json:"latest_epoch"`
	// Epochs are those with records, in order. They are left out while the replica is in service.
	Epochs []Epoch `json:"epochs,omitempty"`
}

// Epoch is the start of a leader epoch in a log. After a rewind two leaders may have had the same number.
type Epoch struct {
	Number int32 `json:"n"`
	Offset int64 `json:"o"`
	// Checksum is that of its first batch, or zero if retention or compaction has touched that.
	Checksum uint32 `json:"c,omitempty"`
}

// DivergenceOffset returns the offset up to which two logs of a partition agree, as far as their epochs tell.
func DivergenceOffset(a, b Log) int64 {
	if len(a.Epochs) == 0 || len(b.Epochs) == 0 {
		return min(a.End, b.End)
	}
	for i, mine := range slices.Backward(a.Epochs) {
		j, found := slices.BinarySearchFunc(b.Epochs, mine.Number, func(e Epoch, n int32) int { return int(e.Number - n) })
		if found && a.mayBeSame(i, b, j) {
			return min(a.endOfEpoch(i), b.endOfEpoch(j))
		}
	}
	// They share no epoch. Nothing contradicts what lies before the later of their starts.
	return min(max(a.Epochs[0].Offset, b.Epochs[0].Offset), a.End, b.End)
}

func (l Log) endOfEpoch(i int) int64 {
	if i+1 < len(l.Epochs) {
		return l.Epochs[i+1].Offset
	}
	return l.End
}

func (l Log) mayBeSame(i int, other Log, j int) bool {
	a, b := l.Epochs[i], other.Epochs[j]
	switch {
	case a.Offset > b.Offset: // retention moves the first epoch's start
		return i == 0 && a.Offset > 0 || a.Checksum == 0
	case b.Offset > a.Offset:
		return j == 0 && b.Offset > 0 || b.Checksum == 0
	}
	return a.Checksum == b.Checksum || a.Checksum == 0 || b.Checksum == 0
}

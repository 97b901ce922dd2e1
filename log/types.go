package log

// Origin says who wrote the records handed to Validate.
type Origin int8

const (
	// FromClient is a producer.
	FromClient Origin = iota
	// FromCoordinator may write control batches and carries no sequence numbers.
	FromCoordinator
)

// Isolation says how far a read may go.
type Isolation int8

const (
	// ToLogEnd is for followers.
	ToLogEnd Isolation = iota
	// ToHighWatermark is read_uncommitted.
	ToHighWatermark
	// ToLastStable is read_committed.
	ToLastStable
)

// AppendInfo says where an append landed.
type AppendInfo struct {
	FirstOffset, LastOffset int64
	// LogAppendTime is -1 unless the topic stamps records with the broker's clock.
	LogAppendTime int64
	// Duplicate marks a producer's retry. Nothing was written, and the offsets are the original's.
	Duplicate bool
}

// AbortedTransaction tells a read_committed consumer which records to drop.
type AbortedTransaction struct{ ProducerID, FirstOffset int64 }

// TimestampOffset is the result of a look-up by time.
type TimestampOffset struct {
	Timestamp, Offset int64
	// LeaderEpoch is -1 in the message formats that have none.
	LeaderEpoch int32
}

// Record is one record, for coordinators that keep their state in a log.
type Record struct {
	Offset, Timestamp      int64
	Key, Value             []byte
	ProducerID             int64
	ProducerEpoch          int16
	Transactional, Control bool
	// TransactionV2 is Validated.TransactionV2 for a marker on its way to a journal. It is not stored.
	TransactionV2 bool
	// Label is the name of the record's first header, if it has one.
	Label string
	// LeaderEpoch is set by Scan and ignored by EncodeBatch.
	LeaderEpoch int32
}

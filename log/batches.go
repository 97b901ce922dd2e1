package log

import (
	"github.com/klamm/klamm/log/internal/batch"
)

// BatchProducer returns the producer id and base sequence in a batch's header,
// or false if it has none. It validates nothing.
func BatchProducer(records []byte) (producerID int64, sequence int32, ok bool) {
	return batch.PeekProducer(records)
}

// BatchIsTransactional reports whether a batch's header has the transactional flag. It validates nothing.
func BatchIsTransactional(records []byte) bool { return batch.PeekTransactional(records) }

// BatchesThroughEpoch cuts records before the first batch of a later leader epoch.
func BatchesThroughEpoch(records []byte, leaderEpoch int32) []byte {
	return batch.ThroughEpoch(records, leaderEpoch)
}

// EncodeBatch returns the records as one uncompressed batch for Validate. The
// first record says whether it is transactional or a control batch, and only
// then is its producer used.
func EncodeBatch(records []Record) []byte {
	h, size := batch.Anonymous(0), batch.HeaderSize
	if len(records) > 0 && records[0].Transactional {
		h.Attributes, h.ProducerID, h.ProducerEpoch, h.BaseSequence = batch.FlagTransactional, records[0].ProducerID, records[0].ProducerEpoch, 0
	}
	if len(records) > 0 && records[0].Control {
		h.Attributes, h.BaseSequence = h.Attributes|batch.FlagControl, -1
	}
	for i := range records {
		size += len(records[i].Key) + len(records[i].Value) + 16
	}
	w := batch.NewBuilder(h, size)
	for i := range records {
		r := &records[i]
		w.Add(&batch.Record{Offset: int64(i), Timestamp: r.Timestamp, Key: r.Key, Value: r.Value, Headers: batch.Labelled(r.Label)})
	}
	return w.Plain()
}

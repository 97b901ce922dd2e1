package compact

import (
	"bytes"

	"github.com/klamm/klamm/log/internal/batch"
)

// transactionsTopic must have no segment that ends with an empty batch, since a transaction coordinator
// before Kafka 3.9.2 reads such a batch for ever (KAFKA-17941).
const transactionsTopic = "__transaction_state"

// noTransaction is that topic's key for the empty transactional id, which no producer may have.
var noTransaction = []byte{0, 0, 0, 0}

// Placeholder returns a batch of no producer that takes a reader past a dropped batch's offsets. It is
// empty, or holds a tombstone that deletes nothing.
func Placeholder(topic string, dropped *batch.Header) []byte {
	h := batch.Anonymous(dropped.BaseOffset)
	h.LastOffset, h.LeaderEpoch = dropped.LastOffset, dropped.LeaderEpoch
	w := batch.NewBuilder(h, 0)
	if topic == transactionsTopic {
		w.Add(&batch.Record{Offset: h.LastOffset, Timestamp: -1, Key: noTransaction})
	}
	return w.Plain()
}

func isPlaceholder(topic string, r *batch.Record) bool {
	return topic == transactionsTopic && r.Value == nil && bytes.Equal(r.Key, noTransaction)
}

package api

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/log"
)

// A log accepts any first sequence number from a producer that it has no state for (KIP-360). Suppose
// that such a producer's first batch fails with a retriable error. The batches pipelined behind it
// would be accepted, and its retry would then be rejected as out of order. So the connection remembers
// the failed batch, and rejects later sequences until it has been retried.

const (
	// retryOrderTimeout ends the wait for the retry, in case the producer sent it elsewhere or gave up.
	retryOrderTimeout = 2 * time.Second
	maxRefusedBatches = 10_000
)

type producerPartition struct {
	partition  log.TopicPartition
	producerID int64
}

type refusedBatch struct {
	sequence int32
	at       time.Time
}

// refusedBatches is a connection's server.Call.ConnState.
type refusedBatches map[producerPartition]refusedBatch

func rememberRefusedBatch(call *server.Call, id log.TopicPartition, records []byte, err error) {
	producerID, sequence, ok := log.BatchProducer(records)
	// The Java producer splits a batch that is too large, and sends the parts.
	willBeRetried := errcode.Kafka(err).Retriable || errors.Is(err, log.ErrBatchTooLarge)
	if !ok || !willBeRetried || len(id.Topic) > metadata.MaxTopicName {
		return
	}
	refused, _ := call.ConnState.(refusedBatches)
	if refused == nil || len(refused) >= maxRefusedBatches {
		refused = refusedBatches{}
		call.ConnState = refused
	}
	if key := (producerPartition{id, producerID}); !refused[key].blocks(sequence) {
		refused[key] = refusedBatch{sequence, time.Now()}
	}
}

func (r refusedBatch) blocks(sequence int32) bool {
	return r.sequence < sequence && time.Since(r.at) < retryOrderTimeout
}

// checkRetryOrder rejects a batch that would overtake the retry of an earlier one. Otherwise it forgets that one.
func checkRetryOrder(call *server.Call, id log.TopicPartition, records []byte) error {
	refused, _ := call.ConnState.(refusedBatches)
	if len(refused) == 0 {
		return nil
	}
	producerID, sequence, _ := log.BatchProducer(records)
	key := producerPartition{id, producerID}
	if refused[key].blocks(sequence) {
		return errcode.New(kerr.NotLeaderForPartition, "an earlier batch to %s was refused, and must be sent again first", id)
	}
	delete(refused, key)
	return nil
}

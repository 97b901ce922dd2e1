package api

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/log"
)

// A log accepts any sequence from a producer that it has never seen. So if a
// producer's first batch arrives a moment before this broker leads, the batches
// pipelined behind it would be accepted, and the first never again. The connection
// therefore remembers a refused first batch, and refuses what follows until it is resent.

const (
	// holdBackFor ends that, in case the producer has resent it elsewhere or given up on it.
	holdBackFor = 2 * time.Second
	maxHeldBack = 10_000
)

type firstBatch struct {
	partition  log.TopicPartition
	producerID int64
}

// refusedFirstBatches is a connection's memory, with the time of each refusal.
type refusedFirstBatches map[firstBatch]time.Time

func noteRefusal(call *server.Call, id log.TopicPartition, records []byte, err error) {
	producerID, sequence, ok := wire.BatchProducer(records)
	if !ok || sequence != 0 || !errcode.Kafka(err).Retriable {
		return
	}
	refused, _ := call.Memory.(refusedFirstBatches)
	if refused == nil || len(refused) >= maxHeldBack {
		refused = refusedFirstBatches{}
		call.Memory = refused
	}
	refused[firstBatch{id, producerID}] = time.Now()
}

func heldBack(call *server.Call, id log.TopicPartition, records []byte) error {
	refused, _ := call.Memory.(refusedFirstBatches)
	if len(refused) == 0 {
		return nil
	}
	producerID, sequence, _ := wire.BatchProducer(records)
	key := firstBatch{id, producerID}
	if at, ok := refused[key]; ok && sequence != 0 && time.Since(at) < holdBackFor {
		return errcode.New(kerr.NotLeaderForPartition, "the producer's first batch to %s was refused, and must be sent again first", id)
	}
	delete(refused, key)
	return nil
}

package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/partition"
	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/broker/internal/txnstate"
	"github.com/klamm/klamm/log"
)

// produceTransactionV2Version is the first whose writes add their partitions to the transaction (KIP-890 part 2).
const produceTransactionV2Version = 12

// produceTransaction asks the coordinator about the writes of one Produce that has a transactional id.
type produceTransaction struct {
	ctx      context.Context
	request  *kmsg.ProduceRequest
	replicas replicas
	verifier verifier

	// asked is set once all the request's partitions have been named to the coordinator.
	asked bool
	// refusal is the coordinator's last, for refused. It stands for the other partitions too, which would each wait as long.
	refusal error
	refused txnstate.Producer
}

// configure fills in how a write to a partition is checked.
func (t *produceTransaction) configure(w *partition.AppendRequest, id log.TopicPartition) {
	v2 := t.request.Version >= produceTransactionV2Version
	// An older coordinator ends a transaction and keeps its epoch, so the next write may overtake the marker.
	w.TransactionV2, w.VerifyAlways = v2, v2 && t.verifier.transactions.Mixed()
	w.Verify = func(producerID int64, epoch int16) error {
		write := txn.Write{ID: *t.request.TransactionID, Producer: txnstate.Producer{ID: producerID, Epoch: epoch}, Partitions: []log.TopicPartition{id}}
		if v2 {
			return t.add(write)
		}
		return t.verifier.verify(t.ctx, write)
	}
}

// add names all the request's partitions the first time, so that they share one journal record.
func (t *produceTransaction) add(write txn.Write) error {
	if t.refusal != nil && t.refused == write.Producer {
		return t.refusal
	}
	if !t.asked {
		t.asked, write.Partitions = true, append(write.Partitions, t.others(write.Producer.ID, write.Partitions[0])...)
	}
	t.refusal, t.refused = t.verifier.transactions.AddImplicitly(t.ctx, write), write.Producer
	return t.refusal
}

// others returns the further partitions that this broker leads and the request has a batch of that producer's transaction for.
func (t *produceTransaction) others(producerID int64, but log.TopicPartition) (ids []log.TopicPartition) {
	for _, topic := range t.request.Topics {
		for _, data := range topic.Partitions {
			id := log.TopicPartition{Topic: topic.Topic, Partition: data.Partition}
			writer, _, _ := log.BatchProducer(data.Records)
			if id == but || writer != producerID || !log.BatchIsTransactional(data.Records) || metadata.IsInternal(id.Topic) {
				continue
			}
			if p, err := t.replicas.Get(id); err == nil && p.Leading() {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

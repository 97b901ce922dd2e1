package txn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/metadata"
	"github.com/klamm/klamm/broker/internal/txnstate"
	"github.com/klamm/klamm/broker/internal/wire"
	"github.com/klamm/klamm/coordinator/feature"
	"github.com/klamm/klamm/coordinator/sched"
	"github.com/klamm/klamm/log"
)

const (
	verifyVersion = 5
	verifyTimeout = 5 * time.Second
	// busyBackoff keeps a leader from spinning on a coordinator that does not wait.
	busyBackoff = time.Millisecond
)

// Write is a transactional write that a partition's leader asks the coordinator about. Every error that
// the methods in this file return is COORDINATOR_NOT_AVAILABLE if a retry may help.
type Write struct {
	ID       string
	Producer txnstate.Producer
	// Partitions holds one at least. The answer is that for the first.
	Partitions []log.TopicPartition
}

// Verify asks the id's coordinator, on whichever broker, whether a partition is in the producer's open
// transaction (KIP-890). A write that is not would never get a marker, and would block read_committed
// consumers for ever.
func (c *Coordinator) Verify(ctx context.Context, w Write) error {
	err := c.askCoordinator(ctx, w, true)
	if errors.Is(err, wire.ErrNotServed) {
		return nil // a coordinator before Kafka 3.6 cannot tell, and Kafka's leaders then take the write too
	}
	return w.explain(err)
}

// AddImplicitly has the id's coordinator, on whichever broker, add partitions to the transaction of a
// producer of version 2. Like Add, it waits a while for the markers of the previous transaction.
//
// In a Mixed cluster it only verifies, which suits a producer that sends the new versions but adds its partitions itself.
func (c *Coordinator) AddImplicitly(ctx context.Context, w Write) error {
	mixed := c.Mixed()
	err := c.askCoordinator(ctx, w, mixed)
	for giveUp := time.Now().Add(busyWait); errors.Is(err, kerr.ConcurrentTransactions) && time.Now().Before(giveUp) && sched.Sleep(ctx, busyBackoff); {
		err = c.askCoordinator(ctx, w, mixed)
	}
	switch {
	case errors.Is(err, wire.ErrNotServed), mixed && isAbortable(err):
		return errcode.New(kerr.TransactionAbortable, "%q uses %s %d, which a broker of this cluster lacks: restart the producer if this goes on",
			w.ID, feature.Transaction.Name, feature.Transaction.Level)
	case isAbortable(err):
		return errcode.New(kerr.TransactionAbortable, "%q has changed to %s %d, and must abort once to get an unused epoch",
			w.ID, feature.Transaction.Name, feature.Transaction.Level)
	}
	return w.explain(err)
}

// Mixed reports whether a broker of the cluster lacks version 2 of transactions. It would neither add its
// partitions nor raise an epoch, so no transaction of that version may commit.
func (c *Coordinator) Mixed() bool { return c.options.Features.Lacked(feature.Transaction) }

func isAbortable(err error) bool {
	return errors.Is(err, kerr.TransactionAbortable) || errors.Is(err, kerr.InvalidTxnState)
}

func (w Write) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case isAbortable(err):
		return errcode.New(kerr.TransactionAbortable, "%s is not in an open transaction of %q", w.Partitions[0], w.ID)
	}
	switch errcode.Kafka(err) {
	case kerr.ProducerFenced, kerr.InvalidProducerEpoch:
		return errcode.New(kerr.InvalidProducerEpoch, "a newer producer has taken %q, or its transaction has ended or timed out", w.ID)
	case kerr.InvalidRequest:
		return errcode.New(kerr.InvalidRequest, "%q is not a transactional id", w.ID)
	case kerr.InvalidProducerIDMapping:
		return errcode.New(kerr.InvalidProducerIDMapping, "producer %d does not hold %q", w.Producer.ID, w.ID)
	}
	return errcode.New(kerr.CoordinatorNotAvailable, "cannot verify the transaction of %q: %v", w.ID, err)
}

func (c *Coordinator) askCoordinator(ctx context.Context, w Write, verifyOnly bool) error {
	index, _ := c.partitionFor(w.ID)
	journal := c.options.Metadata.Image().Partition(metadata.TransactionsTopic, index)
	switch {
	case journal == nil:
		return kerr.CoordinatorNotAvailable
	case journal.Leader == c.options.BrokerID && verifyOnly:
		return c.VerifyLocal(ctx, w.ID, w.Producer, w.Partitions[0])
	case journal.Leader == c.options.BrokerID:
		return c.AddImplicitlyLocal(ctx, w)
	case verifyOnly:
		w.Partitions = w.Partitions[:1]
	}
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	reply, err := c.peers.request(ctx, journal.Leader, &kmsg.AddPartitionsToTxnRequest{
		Version: verifyVersion,
		Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
			TransactionalID: w.ID, ProducerID: w.Producer.ID, ProducerEpoch: w.Producer.Epoch, VerifyOnly: verifyOnly,
			Topics: txnstate.ByTopic(w.Partitions, func(topic string, indexes []int32) kmsg.AddPartitionsToTxnRequestTransactionTopic {
				return kmsg.AddPartitionsToTxnRequestTransactionTopic{Topic: topic, Partitions: indexes}
			}),
		}},
	})
	if err != nil {
		return err
	}
	response := reply.(*kmsg.AddPartitionsToTxnResponse)
	for _, answer := range response.Transactions {
		for _, topic := range answer.Topics {
			for _, p := range topic.Partitions {
				if w.Partitions[0] == (log.TopicPartition{Topic: topic.Topic, Partition: p.Partition}) {
					return kerr.ErrorForCode(p.ErrorCode)
				}
			}
		}
	}
	return fmt.Errorf("broker %d gave no answer for the partition, and error code %d", journal.Leader, response.ErrorCode)
}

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
	"github.com/klamm/klamm/log"
)

const (
	verifyVersion = 5
	verifyTimeout = 5 * time.Second
)

// Verify asks the id's coordinator, on whichever broker, whether a partition is in the producer's open
// transaction (KIP-890). A write that is not would never get a marker, and would block read_committed
// consumers for ever. The error is COORDINATOR_NOT_AVAILABLE whenever a retry may help.
func (c *Coordinator) Verify(ctx context.Context, id string, producer txnstate.Producer, partition log.TopicPartition) error {
	err := c.askCoordinator(ctx, id, producer, partition)
	if err == nil {
		return nil
	}
	switch errcode.Kafka(err) {
	case kerr.TransactionAbortable, kerr.InvalidTxnState:
		return errcode.New(kerr.TransactionAbortable, "%s is not in an open transaction of %q", partition, id)
	case kerr.ProducerFenced, kerr.InvalidProducerEpoch:
		return errcode.New(kerr.InvalidProducerEpoch, "a newer producer has taken %q, or its transaction timed out", id)
	case kerr.InvalidRequest:
		return errcode.New(kerr.InvalidRequest, "%q is not a transactional id", id)
	case kerr.InvalidProducerIDMapping:
		return errcode.New(kerr.InvalidProducerIDMapping, "producer %d does not hold %q", producer.ID, id)
	}
	return errcode.New(kerr.CoordinatorNotAvailable, "cannot verify the transaction of %q: %v", id, err)
}

func (c *Coordinator) askCoordinator(ctx context.Context, id string, producer txnstate.Producer, partition log.TopicPartition) error {
	index, _ := c.partitionFor(id)
	journal := c.options.Metadata.Image().Partition(metadata.TransactionsTopic, index)
	if journal == nil {
		return kerr.CoordinatorNotAvailable
	}
	if journal.Leader == c.options.BrokerID {
		return c.VerifyLocal(id, producer, partition)
	}
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()
	reply, err := c.peers.request(ctx, journal.Leader, &kmsg.AddPartitionsToTxnRequest{
		Version: verifyVersion,
		Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
			TransactionalID: id, ProducerID: producer.ID, ProducerEpoch: producer.Epoch, VerifyOnly: true,
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: partition.Topic, Partitions: []int32{partition.Partition}}},
		}},
	})
	if errors.Is(err, wire.ErrNotServed) {
		return nil // a coordinator before Kafka 3.6 cannot tell, and Kafka's leaders then take the write too
	} else if err != nil {
		return err
	}
	response := reply.(*kmsg.AddPartitionsToTxnResponse)
	if answers := response.Transactions; len(answers) == 1 && len(answers[0].Topics) == 1 && len(answers[0].Topics[0].Partitions) == 1 {
		return kerr.ErrorForCode(answers[0].Topics[0].Partitions[0].ErrorCode)
	}
	return fmt.Errorf("broker %d gave no answer for the partition, and error code %d", journal.Leader, response.ErrorCode)
}

package txnstate

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/log"
)

// Version 2 of the protocol (KIP-890 part 2) gives each transaction an epoch of its own. A leader adds its
// partition on the first write, and ending the transaction raises the epoch. The markers carry the raised
// epoch, so whatever is left of the transaction in the network is fenced.
//
// The version of each request says which protocol its producer speaks, and a producer may change it
// between any two requests. So these rules do not ask whether the cluster advertises version 2.

// AddImplicitly is Add on behalf of a producer of version 2, asked for by the leader of the partitions.
func (t *Table) AddImplicitly(now Now, id string, producer Producer, partitions []log.TopicPartition) (*Transaction, error) {
	e, err := t.checkIdle(id, producer)
	if err != nil {
		return nil, err
	}
	if e.State.Complete() && !e.V2 {
		// A transaction of version 1 has ended in this epoch, and its late requests could not be told from
		// those of the new one. The producer aborts, which gives it an unused epoch.
		return nil, kerr.TransactionAbortable
	}
	return e.add(now, partitions, true)
}

// Adopt is Verify, except that it adds the partition for a producer of version 2. A Java producer that
// learns that version 2 is off sends the rest of its transaction in version 1, without adding partitions.
// Its epoch has had no other transaction, so the write belongs to this one.
func (t *Table) Adopt(now Now, id string, producer Producer, partition log.TopicPartition) (*Transaction, error) {
	err := t.Verify(id, producer, partition)
	if err == kerr.TransactionAbortable && t.entries[id].V2 { //nolint:errorlint // Verify wraps nothing
		return t.AddImplicitly(now, id, producer, []log.TopicPartition{partition})
	}
	return nil, err
}

// EndV2 is an EndTxn request of version 5 or later.
type EndV2 struct {
	ID       string
	Producer Producer
	Commit   bool
	// AbortOnly refuses to commit partitions that were added implicitly, since some leader may not have added its own.
	AbortOnly bool
	// FreshID is an unused producer id, or -1.
	FreshID int64
}

// EndV2 decides the open transaction and returns the producer of the next, which is valid once the
// record, if there is one, is replicated. An abort needs no open transaction, since the producer may
// not know whether its first write arrived.
//
// If the raised epoch is the last, the producer is told to ask again. Once the markers are written, that
// request is given a new producer id. So a prepared record never has to hold two ids, and no producer
// holds an epoch that cannot be fenced (KAFKA-20090).
func (t *Table) EndV2(now Now, request EndV2) (*Transaction, Producer, error) {
	if e := t.entries[request.ID]; e != nil && e.pending == nil && e.V2 && e.raisedFrom(request.Producer) {
		return e.repeatEnd(now, request)
	}
	e, err := t.checkIdle(request.ID, request.Producer)
	if err != nil {
		return nil, NoProducer, err
	}
	next := e.Transaction
	switch {
	case e.Producer.Epoch == lastEpoch:
		err = kerr.ProducerFenced
	case !request.Commit:
		next = e.aborted(now)
	case e.State == Ongoing && e.V2 && request.AbortOnly:
		err = kerr.TransactionAbortable
	case e.State == Ongoing:
		next.State = PrepareCommit
	case e.State == CompleteCommit && !e.V2:
		// This may repeat a commit that an older coordinator finished. INVALID_TXN_STATE would deny that.
		err = kerr.ProducerFenced
	default:
		err = kerr.InvalidTxnState
	}
	if err != nil {
		return nil, NoProducer, err
	}
	next.V2, next.Previous = true, e.Producer
	next.Producer.Epoch++
	if next.Producer.Epoch == lastEpoch {
		return e.propose(now, next), NoProducer, kerr.ConcurrentTransactions
	}
	return e.propose(now, next), next.Producer, nil
}

// repeatEnd answers the producer of a transaction that is decided, by an earlier request or by its timeout.
func (e *entry) repeatEnd(now Now, request EndV2) (*Transaction, Producer, error) {
	committed := e.State == PrepareCommit || e.State == CompleteCommit
	switch {
	case request.Commit && !committed:
		return nil, NoProducer, kerr.ProducerFenced // Kafka Streams survives this, but not INVALID_TXN_STATE (KAFKA-20785)
	case !request.Commit && committed:
		return nil, NoProducer, kerr.InvalidTxnState
	case e.Producer.Epoch < lastEpoch:
		return nil, e.Producer, nil
	case e.State.Prepared():
		return nil, NoProducer, kerr.ConcurrentTransactions
	case request.FreshID < 0:
		return nil, NoProducer, ErrNeedProducerID
	}
	next := e.Transaction
	next.Producer = Producer{ID: request.FreshID}
	return e.propose(now, next), next.Producer, nil
}

// aborted returns the id's state after an abort. With nothing open there are no markers to prepare for.
func (e *entry) aborted(now Now) Transaction {
	next := e.Transaction
	next.State = PrepareAbort
	if e.State != Ongoing {
		next.State, next.Started, next.Partitions = CompleteAbort, now.Wall, nil
	}
	return next
}

package txnstate

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/log"
)

// Each request returns a record to append before it is answered, an error, both or neither.

// ErrNeedProducerID asks the caller of Init or EndV2 to come back with a fresh id.
var ErrNeedProducerID = errors.New("a fresh producer id is needed")

// Init is an InitProducerId request for a transactional id.
type Init struct {
	ID            string
	TimeoutMillis int32
	// Current is the producer's present id and epoch, if it is bumping its own epoch (KIP-360), or NoProducer.
	Current Producer
	// FreshID is an unused producer id, or -1.
	FreshID int64
}

// Init gives the id a new producer, which is that of the returned record. If a
// transaction is open it is aborted first, and the producer told to ask again.
func (t *Table) Init(now Now, request Init) (*Transaction, error) {
	next := Transaction{ID: request.ID, Producer: Producer{ID: request.FreshID}, Previous: request.Current, TimeoutMillis: request.TimeoutMillis, Started: -1}
	e := t.entries[request.ID]
	if e == nil {
		if request.FreshID < 0 {
			return nil, ErrNeedProducerID
		}
		e = &entry{}
		t.entries[request.ID] = e
		return e.propose(now, next), nil
	}

	known := request.Current != NoProducer
	repeated := e.raisedFrom(request.Current)
	switch {
	case e.pending != nil:
		return nil, kerr.ConcurrentTransactions
	case known && request.Current != e.Producer && !repeated:
		return nil, kerr.ProducerFenced
	case e.State.Prepared():
		return nil, kerr.ConcurrentTransactions
	case e.State == Ongoing:
		return e.fence(now, known), kerr.ConcurrentTransactions
	case repeated && request.Current != e.Producer && e.Producer.Epoch < lastEpoch:
		next.Producer = e.Producer // its answer was lost
	case !e.Producer.exhausted():
		next.Producer = Producer{e.Producer.ID, e.Producer.Epoch + 1}
	case request.FreshID < 0:
		return nil, ErrNeedProducerID
	}
	return e.propose(now, next), nil
}

// fence aborts under a higher epoch, so that the markers fence the producer in every partition that it wrote.
// A producer of version 2 that mayResume is given that epoch when it next aborts or asks for one.
func (e *entry) fence(now Now, mayResume bool) *Transaction {
	next := e.aborted(now)
	if next.Producer.Epoch < lastEpoch {
		next.Producer.Epoch++
	}
	if e.V2 && mayResume {
		next.Previous = e.Producer
	}
	return e.propose(now, next)
}

func (t *Table) checkProducer(id string, producer Producer) (*entry, error) {
	e := t.entries[id]
	switch {
	case id == "":
		return nil, kerr.InvalidRequest
	case e == nil || !e.exists || e.Producer.ID != producer.ID:
		return nil, kerr.InvalidProducerIDMapping
	case e.Producer.Epoch != producer.Epoch:
		return nil, kerr.ProducerFenced
	}
	return e, nil
}

// checkIdle is checkProducer for a request that changes the state. A record in flight may be about to make
// the producer the current one, so that is looked at first (KAFKA-18464, KAFKA-18660).
func (t *Table) checkIdle(id string, producer Producer) (*entry, error) {
	if e := t.entries[id]; e != nil && e.pending != nil {
		return nil, kerr.ConcurrentTransactions
	}
	e, err := t.checkProducer(id, producer)
	if err == nil && e.State.Prepared() {
		return nil, kerr.ConcurrentTransactions
	}
	return e, err
}

// NoteConnection records the connection that a request arrived on, and reports whether the producer has
// already used a newer one. A producer that times out retries on a new connection and continues there,
// so a request on an older connection is a late duplicate.
func (t *Table) NoteConnection(id string, producer Producer, connection uint64) (superseded bool) {
	e, err := t.checkProducer(id, producer)
	if err != nil {
		return false
	}
	e.connection = max(e.connection, connection)
	return connection < e.connection
}

// Add adds partitions to the open transaction, or opens one with them.
func (t *Table) Add(now Now, id string, producer Producer, partitions []log.TopicPartition) (*Transaction, error) {
	e, err := t.checkIdle(id, producer)
	if err != nil {
		return nil, err
	}
	return e.add(now, partitions, false)
}

func (e *entry) add(now Now, partitions []log.TopicPartition, v2 bool) (*Transaction, error) {
	next := e.Transaction
	switch {
	case e.Producer.Epoch == lastEpoch:
		return nil, kerr.ProducerFenced
	case e.State != Ongoing:
		next.State, next.Started, next.Partitions, next.V2, next.Previous = Ongoing, now.Wall, nil, v2, NoProducer
	case e.includesAll(partitions):
		return nil, nil
	}
	next.Partitions = ordered(slices.Concat(next.Partitions, partitions))
	return e.propose(now, next), nil
}

// Verify says whether a write to a partition would be ended by a marker.
func (t *Table) Verify(id string, producer Producer, partition log.TopicPartition) error {
	e, err := t.checkProducer(id, producer)
	switch {
	case err != nil:
		return err
	case e.State.Prepared():
		return kerr.ConcurrentTransactions
	case e.State != Ongoing || !e.Includes(partition):
		return kerr.TransactionAbortable
	}
	return nil
}

// End decides the open transaction and keeps the epoch, as in version 1. Repeating the last decision succeeds.
func (t *Table) End(now Now, id string, producer Producer, commit bool) (*Transaction, error) {
	e, err := t.checkProducer(id, producer)
	if err != nil {
		return nil, err
	}
	prepared, complete := PrepareAbort, CompleteAbort
	if commit {
		prepared, complete = PrepareCommit, CompleteCommit
	}
	next := e.Transaction
	switch {
	case e.pending != nil || e.State == prepared || e.V2 && e.State.Prepared():
		return nil, kerr.ConcurrentTransactions
	case e.V2 && !commit:
		next = e.aborted(now) // a producer that has just left version 2 may have nothing open
	case e.State == complete:
		return nil, nil
	case e.State != Ongoing:
		return nil, kerr.InvalidTxnState
	default:
		next.State = prepared
	}
	next.V2, next.Previous = false, NoProducer
	return e.propose(now, next), nil
}

package txnstate

import (
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/log"
)

// Each request returns a record to append before it is answered, an error, both or neither.

// ErrNeedProducerID asks the caller of Init to come back with a fresh id.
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
	next := Transaction{ID: request.ID, Producer: Producer{ID: request.FreshID}, TimeoutMillis: request.TimeoutMillis, Started: -1}
	e := t.entries[request.ID]
	if e == nil {
		if request.FreshID < 0 {
			return nil, ErrNeedProducerID
		}
		e = &entry{replaced: request.Current}
		t.entries[request.ID] = e
		return e.propose(now, next), nil
	}

	known := request.Current != NoProducer
	repeated := known && request.Current == e.replaced
	switch {
	case e.pending != nil:
		return nil, kerr.ConcurrentTransactions
	case known && request.Current != e.Producer && !repeated:
		return nil, kerr.ProducerFenced
	case e.State.Prepared():
		return nil, kerr.ConcurrentTransactions
	case e.State == Ongoing:
		return e.fence(now), kerr.ConcurrentTransactions
	case repeated && request.Current != e.Producer:
		next.Producer = e.Producer // its answer was lost
	case !e.Producer.exhausted():
		next.Producer = Producer{e.Producer.ID, e.Producer.Epoch + 1}
	case request.FreshID < 0:
		return nil, ErrNeedProducerID
	}
	e.replaced = request.Current
	return e.propose(now, next), nil
}

// fence aborts under a higher epoch, so that the markers fence the producer in every partition that it wrote.
func (e *entry) fence(now Now) *Transaction {
	next := e.Transaction
	next.State = PrepareAbort
	if next.Producer.Epoch < math.MaxInt16 {
		next.Producer.Epoch++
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
	e, err := t.checkProducer(id, producer)
	if err != nil {
		return nil, err
	}
	if e.pending != nil || e.State.Prepared() {
		return nil, kerr.ConcurrentTransactions
	}
	next := e.Transaction
	if e.State != Ongoing {
		next.State, next.Started, next.Partitions = Ongoing, now.Wall, nil
	} else if !slices.ContainsFunc(partitions, func(p log.TopicPartition) bool { return !e.Includes(p) }) {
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

// End decides the open transaction. Repeating the last decision succeeds.
func (t *Table) End(now Now, id string, producer Producer, commit bool) (*Transaction, error) {
	e, err := t.checkProducer(id, producer)
	if err != nil {
		return nil, err
	}
	prepared, complete := PrepareAbort, CompleteAbort
	if commit {
		prepared, complete = PrepareCommit, CompleteCommit
	}
	switch {
	case e.pending != nil || e.State == prepared:
		return nil, kerr.ConcurrentTransactions
	case e.State == complete:
		return nil, nil
	case e.State != Ongoing:
		return nil, kerr.InvalidTxnState
	}
	next := e.Transaction
	next.State = prepared
	return e.propose(now, next), nil
}

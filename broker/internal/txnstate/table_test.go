package txnstate

import (
	"errors"
	"math"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/log"
)

var (
	a0 = log.TopicPartition{Topic: "a"}
	b0 = log.TopicPartition{Topic: "b"}
)

// rig replicates every record at once.
type rig struct {
	*testing.T
	table *Table
	now   Now
}

func newRig(t *testing.T) *rig { return &rig{t, NewTable(), Now{Wall: 1_000_000}} }

func (r *rig) do(write *Transaction, err error) error {
	if write != nil {
		r.table.Written(r.now, write)
	}
	return err
}

func (r *rig) want(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got %v, want %v", err, want)
	}
}

func (r *rig) init(current Producer) error {
	return r.do(r.table.Init(r.now, Init{ID: "id", TimeoutMillis: 100, Current: current, FreshID: 7}))
}

func (r *rig) add(p Producer, ids ...log.TopicPartition) error {
	return r.do(r.table.Add(r.now, "id", p, ids))
}
func (r *rig) end(p Producer, commit bool) error { return r.do(r.table.End(r.now, "id", p, commit)) }
func (r *rig) mark()                             { r.table.Written(r.now, r.table.Complete(r.now, "id")) }

func (r *rig) wantState(state State, p Producer) {
	r.Helper()
	if txn, _ := r.table.Get("id"); txn.State != state || txn.Producer != p {
		r.Fatalf("got %v of %v, want %v of %v", txn.State, txn.Producer, state, p)
	}
}

func TestACommitAndItsRepeats(t *testing.T) {
	r, p := newRig(t), Producer{7, 0}
	r.want(r.add(p, a0), kerr.InvalidProducerIDMapping)
	r.want(r.init(NoProducer), nil)
	r.want(r.end(p, true), kerr.InvalidTxnState)
	r.want(r.table.Verify("id", p, a0), kerr.TransactionAbortable)
	r.want(r.add(p, a0), nil)
	r.want(r.table.Verify("id", p, a0), nil)
	r.want(r.table.Verify("id", p, b0), kerr.TransactionAbortable)
	r.want(r.end(p, true), nil)
	r.want(r.table.Verify("id", p, a0), kerr.ConcurrentTransactions)
	r.want(r.add(p, b0), kerr.ConcurrentTransactions)
	r.want(r.end(p, false), kerr.InvalidTxnState)
	r.mark()
	r.want(r.end(p, true), nil)
	r.want(r.end(p, false), kerr.InvalidTxnState)
	r.want(r.add(p, b0), nil)
	r.want(r.table.Verify("id", p, a0), kerr.TransactionAbortable)
}

func TestANewProducerAbortsAndFencesTheOld(t *testing.T) {
	r, old := newRig(t), Producer{7, 0}
	r.want(r.init(NoProducer), nil)
	r.want(r.add(old, a0), nil)
	r.want(r.init(NoProducer), kerr.ConcurrentTransactions)
	r.wantState(PrepareAbort, Producer{7, 1})
	r.mark()
	r.want(r.init(NoProducer), nil)
	r.want(r.add(Producer{7, 2}, a0), nil)

	r.want(r.end(old, true), kerr.ProducerFenced)
	r.want(r.init(old), kerr.ProducerFenced)
	r.wantState(Ongoing, Producer{7, 2})
}

func TestARepeatedEpochBumpGivesTheSameEpoch(t *testing.T) {
	r := newRig(t)
	r.want(r.init(NoProducer), nil)
	for range 2 {
		r.want(r.init(Producer{7, 0}), nil)
		r.wantState(Empty, Producer{7, 1})
	}
	r.want(r.init(NoProducer), nil)
	r.want(r.init(Producer{7, 0}), kerr.ProducerFenced)
}

func TestAnExhaustedEpochGetsANewProducerID(t *testing.T) {
	r, last := newRig(t), Producer{3, math.MaxInt16 - 1}
	r.table.Restore(r.now, Transaction{ID: "id", Producer: last, Previous: NoProducer})
	_, err := r.table.Init(r.now, Init{ID: "id", Current: last, FreshID: -1})
	r.want(err, ErrNeedProducerID)
	for range 2 {
		r.want(r.init(last), nil)
		r.wantState(Empty, Producer{7, 0})
	}
}

func TestTimeoutsAndExpiryIgnoreTheWallClock(t *testing.T) {
	r := newRig(t)
	r.want(r.init(NoProducer), nil)
	r.want(r.add(Producer{7, 0}, a0), nil)
	r.now = Now{Wall: math.MaxInt32, Steady: 100}
	if len(r.table.TimedOut(r.now))+len(r.table.Expired(r.now, 1)) > 0 {
		t.Fatal("ended an open transaction early")
	}
	r.now = Now{Wall: 0, Steady: 101}
	r.table.Written(r.now, r.table.TimedOut(r.now)[0])
	r.wantState(PrepareAbort, Producer{7, 1})
	r.mark()
	r.now.Steady += 50
	tombstone := r.table.Expired(r.now, 50)[0]
	if r.table.Written(r.now, tombstone); tombstone.Record().Value != nil || len(r.table.entries) > 0 {
		t.Fatal("the id did not expire")
	}
}

func TestRecordsHaveKafkasLayout(t *testing.T) {
	txn := Transaction{ID: "id", Producer: Producer{7, 2}, State: Ongoing, TimeoutMillis: 9, Partitions: []log.TopicPartition{a0}, Started: 3, Updated: 4, Previous: NoProducer}
	want := log.Record{Timestamp: 4, Key: []byte{0, 0, 0, 2, 'i', 'd'}, Value: []byte{
		0, 0, 0, 0, 0, 0, 0, 0, 0, 7, 0, 2, 0, 0, 0, 9, 1,
		0, 0, 0, 1, 0, 1, 'a', 0, 0, 0, 1, 0, 0, 0, 0,
		0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 3,
	}}
	if got := txn.Record(); !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v", got)
	}
	if got, err := Parse(want); err != nil || !reflect.DeepEqual(got, txn) {
		t.Fatalf("got %+v, %v", got, err)
	}
	want.Value[16] = 99
	if _, err := Parse(want); err == nil {
		t.Fatal("read an unknown state")
	}
}

func TestOnlyTheSameProducerSupersedesAConnection(t *testing.T) {
	r := newRig(t)
	r.want(r.init(NoProducer), nil)
	if r.table.NoteConnection("id", Producer{7, 0}, 9) || !r.table.NoteConnection("id", Producer{7, 0}, 8) {
		t.Fatal("the older connection is not the superseded one")
	}
	r.want(r.init(NoProducer), nil)
	if r.table.NoteConnection("id", Producer{7, 1}, 1) {
		t.Fatal("a standby was superseded by the producer that it replaced")
	}
}

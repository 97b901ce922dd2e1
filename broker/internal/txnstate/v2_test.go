package txnstate

import (
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/log"
)

func (r *rig) write(p Producer, ids ...log.TopicPartition) error {
	return r.do(r.table.AddImplicitly(r.now, "id", p, ids))
}

// endV2 checks the error of an EndTxn, and the producer that it returns.
func (r *rig) endV2(p Producer, commit bool, wantErr error, want Producer) {
	r.Helper()
	write, next, err := r.table.EndV2(r.now, EndV2{ID: "id", Producer: p, Commit: commit, FreshID: 8})
	if r.want(r.do(write, err), wantErr); next != want {
		r.Fatalf("the next producer is %v, want %v", next, want)
	}
}

// reload replaces the table with what a new coordinator reads from the id's last record, after edit.
func (r *rig) reload(edit func(*log.Record)) {
	r.Helper()
	txn, _ := r.table.Get("id")
	record := txn.Record()
	edit(&record)
	txn, err := Parse(record)
	r.want(err, nil)
	r.table = NewTable()
	r.table.Restore(r.now, txn)
}

func unchanged(*log.Record) {}

func inTransactionV2(t *testing.T) (*rig, Producer) {
	r, p := newRig(t), Producer{7, 0}
	r.want(r.init(NoProducer), nil)
	r.want(r.write(p, a0), nil)
	return r, p
}

func TestEndV2RaisesTheEpochOnceAndFencesTheOldOne(t *testing.T) {
	r, p := inTransactionV2(t)
	next := Producer{7, 1}
	for _, step := range []func(){func() {}, func() { r.reload(unchanged) }, r.mark, func() { r.reload(unchanged) }} {
		step()
		r.endV2(p, true, nil, next)
		r.endV2(p, false, kerr.InvalidTxnState, NoProducer)
		r.endV2(NoProducer, true, kerr.InvalidProducerIDMapping, NoProducer)
		r.want(r.write(p, a0), kerr.ProducerFenced)
	}
	r.endV2(next, true, kerr.InvalidTxnState, NoProducer)
	r.want(r.write(next, b0), nil)
	r.endV2(p, true, kerr.ProducerFenced, NoProducer)
	r.want(r.init(p), kerr.ProducerFenced)
	r.wantState(Ongoing, next)
}

func TestTheNextTransactionWaitsForTheMarkers(t *testing.T) {
	r, p := inTransactionV2(t)
	next := Producer{7, 1}
	r.endV2(p, true, nil, next)
	r.want(r.write(next, a0), kerr.ConcurrentTransactions)
	r.endV2(next, false, kerr.ConcurrentTransactions, NoProducer)
	r.want(r.end(next, false), kerr.ConcurrentTransactions)
}

func TestAnAbortOfNothingHasAStartAsKafkaRequires(t *testing.T) {
	r := newRig(t)
	r.want(r.init(NoProducer), nil)
	r.endV2(Producer{7, 0}, false, nil, Producer{7, 1})
	if txn, _ := r.table.Get("id"); txn.State != CompleteAbort || txn.Started != r.now.Wall {
		t.Fatalf("got %+v", txn)
	}
}

func TestAZombieCannotPassForARetry(t *testing.T) {
	r, zombie := inTransactionV2(t)
	r.want(r.init(NoProducer), kerr.ConcurrentTransactions)
	r.mark()
	r.endV2(zombie, false, kerr.ProducerFenced, NoProducer)
	r.endV2(NoProducer, false, kerr.InvalidProducerIDMapping, NoProducer)

	// Its successor is one epoch ahead, and has committed in version 1.
	r, successor := newRig(t), Producer{7, 1}
	r.want(r.init(NoProducer), nil)
	r.want(r.init(NoProducer), nil)
	r.want(r.add(successor, a0), nil)
	r.want(r.end(successor, true), nil)
	r.mark()
	r.endV2(zombie, true, kerr.ProducerFenced, NoProducer)
}

func TestAProducerOfVersion2OutlivesItsTimeoutAndItsOwnInit(t *testing.T) {
	r, p := inTransactionV2(t)
	r.now.Steady += 101
	r.table.Written(r.now, r.table.TimedOut(r.now)[0])
	r.endV2(p, true, kerr.ProducerFenced, NoProducer)
	r.endV2(p, false, nil, Producer{7, 1})

	r, p = inTransactionV2(t)
	r.want(r.init(p), kerr.ConcurrentTransactions)
	r.mark()
	r.want(r.init(p), nil)
	r.reload(unchanged) // KAFKA-20357
	r.want(r.init(p), nil)
	r.wantState(Empty, Producer{7, 1})
}

func TestTheLastEpochIsNeverGivenOut(t *testing.T) {
	last, fenced := Producer{3, lastEpoch - 1}, Producer{3, lastEpoch}
	for name, resume := range map[string]func(*rig){
		"EndTxn":         func(r *rig) { r.endV2(last, true, nil, Producer{8, 0}) },
		"InitProducerId": func(r *rig) { r.want(r.init(last), nil); r.wantState(Empty, Producer{7, 0}) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.table.Restore(r.now, Transaction{ID: "id", Producer: last, Previous: NoProducer})
			r.want(r.write(last, a0), nil)
			for range 2 {
				r.endV2(last, true, kerr.ConcurrentTransactions, NoProducer)
				r.wantState(PrepareCommit, fenced)
			}
			r.mark()
			r.want(r.write(fenced, a0), kerr.ProducerFenced)
			r.endV2(fenced, false, kerr.ProducerFenced, NoProducer)
			for range 2 {
				resume(r)
				r.reload(unchanged)
			}
		})
	}
}

func TestAProducerThatLeavesVersion2(t *testing.T) {
	r, p := inTransactionV2(t)
	r.want(r.do(r.table.Adopt(r.now, "id", p, b0)), nil)
	r.want(r.table.Verify("id", p, b0), nil)
	r.want(r.end(p, true), nil)
	if txn, _ := r.table.Get("id"); txn.Version() != 0 || txn.Producer != p {
		t.Fatalf("markers that keep the epoch would be refused: %+v", txn)
	}
	r.mark()
	r.want(r.do(r.table.Adopt(r.now, "id", p, b0)), kerr.TransactionAbortable)
	r.want(r.write(p, a0), kerr.TransactionAbortable)
	r.endV2(p, true, kerr.ProducerFenced, NoProducer)

	next := Producer{7, 1}
	r.endV2(p, false, nil, next)
	r.want(r.end(next, false), nil) // with nothing open
	r.want(r.write(next, a0), kerr.TransactionAbortable)
}

func TestAbortOnlyRefusesANewCommitButNotARetry(t *testing.T) {
	r, p := inTransactionV2(t)
	commit := EndV2{ID: "id", Producer: p, Commit: true, AbortOnly: true}
	write, _, err := r.table.EndV2(r.now, commit)
	r.want(r.do(write, err), kerr.TransactionAbortable)
	r.endV2(p, true, nil, Producer{7, 1})
	_, _, err = r.table.EndV2(r.now, commit)
	r.want(err, nil)
}

func TestVersion2ChangesOnlyTheHeaderOfARecord(t *testing.T) {
	r, p := inTransactionV2(t)
	r.endV2(p, true, nil, Producer{7, 1})
	txn, _ := r.table.Get("id")
	got := txn.Record()
	txn.V2, txn.Previous = false, NoProducer
	want := txn.Record()
	if want.Label = "klamm.txn:2:7:0"; !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
	for _, label := range []string{"", "other", "klamm.txn:2:x"} {
		r.reload(func(record *log.Record) { record.Label = label })
		r.wantState(PrepareCommit, Producer{7, 1})
		r.endV2(p, true, kerr.ProducerFenced, NoProducer)
	}
}

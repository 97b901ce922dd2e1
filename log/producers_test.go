package log

import (
	"math"
	"testing"
	"time"

	"github.com/klamm/klamm/log/internal/batch"
)

func TestSequenceRules(t *testing.T) {
	w := newWorld(t, 1, roomy)
	for i, step := range []struct {
		epoch     int16
		sequence  int32
		want      error
		offset    int64
		duplicate bool
	}{
		{epoch: 1, sequence: math.MaxInt32 - 2}, // An unknown producer may begin anywhere.
		{epoch: 1, sequence: math.MaxInt32, offset: 2},
		{epoch: 1, sequence: 1, offset: 4},
		{epoch: 1, sequence: 4, want: ErrOutOfOrderSequence},
		{epoch: 1, sequence: 3, offset: 6},
		{epoch: 1, sequence: 5, offset: 8},
		{epoch: 1, sequence: math.MaxInt32 - 2, duplicate: true},
		{epoch: 1, sequence: 7, offset: 10},
		{epoch: 1, sequence: math.MaxInt32 - 2, want: ErrOutOfOrderSequence}, // Six batches back.
		{epoch: 1, sequence: math.MaxInt32, offset: 2, duplicate: true},
		{epoch: 0, sequence: 9, want: ErrStaleProducerEpoch},
		{epoch: 2, sequence: 9, want: ErrOutOfOrderSequence},
		{epoch: 2, sequence: 0, offset: 12},
		{epoch: 1, sequence: 7, want: ErrStaleProducerEpoch},
	} {
		info, err := appendTo(w.l, sequenced(7, step.epoch, step.sequence, 2, false), FromClient)
		want := AppendInfo{step.offset, step.offset + 1, -1, step.duplicate}
		if step.want != nil {
			want = AppendInfo{-1, -1, -1, false}
		}
		if w.wantError(err, step.want); info != want {
			t.Fatalf("step %d gave %+v, want %+v", i, info, want)
		}
	}
}

func TestARestartRemembersAProducersLastFiveBatches(t *testing.T) {
	w := newWorld(t, 1, roomy)
	for _, again := range []bool{false, true} {
		for sequence := range int32(5) {
			info, err := appendTo(w.l, sequenced(7, 0, sequence, 1, false), FromClient)
			w.must(err)
			w.wantEqual("the append", info, AppendInfo{int64(sequence), int64(sequence), -1, again})
		}
		w.must(w.m.Close())
		w.must(w.open())
	}
}

func TestTransactionRules(t *testing.T) {
	w := newWorld(t, 1, roomy)
	send := func(b []byte, origin Origin, want error) {
		t.Helper()
		_, err := appendTo(w.l, b, origin)
		w.wantError(err, want)
	}
	stable := func(highWatermark, want int64) {
		t.Helper()
		w.l.SetHighWatermark(highWatermark)
		w.wantEqual("last stable offset", w.l.LastStableOffset(), want)
	}
	w.add("k", "v")
	send(sequenced(7, 0, 0, 2, true), FromClient, nil)
	send(sequenced(8, 0, 0, 1, true), FromClient, nil)
	send(sequenced(7, 0, 2, 1, false), FromClient, ErrInvalidTransactionState)
	send(markerBatch(7, 0, 3, false, 0), FromClient, ErrInvalidRecord)
	w.wantEqual("in a transaction", []bool{w.l.InTransaction(7, 0), w.l.InTransaction(7, 1), w.l.InTransaction(9, 0)}, []bool{true, false, false})
	stable(4, 1)
	send(markerBatch(7, 1, 3, false, 0), FromCoordinator, nil)
	stable(4, 1) // The marker is not replicated yet.
	stable(5, 3)
	send(sequenced(7, 0, 2, 1, true), FromClient, ErrStaleProducerEpoch)
	send(markerBatch(7, 0, 3, true, 0), FromCoordinator, ErrStaleProducerEpoch)
	send(markerBatch(7, 1, 2, true, 0), FromCoordinator, ErrCoordinatorFenced)

	w.must(w.reopen())
	stable(5, 3)
	_, f, err := fetch(w.l, 0, 1000, ToLastStable, true)
	w.must(err)
	w.wantEqual("aborted", f.Aborted, []AbortedTransaction{{7, 1}})
	open := ProducerState{ID: 8, LastTimestamp: 1_700_000_000_000, TransactionStart: 3, CoordinatorEpoch: -1}
	w.wantEqual("producers", w.l.Producers(), []ProducerState{{7, 0, -1, -1, 3, 1}, open})
	w.advance(w.options.ProducerIDExpiration + time.Hour)
	w.m.Tick()
	w.wantEqual("producers after expiry", w.l.Producers(), []ProducerState{open})
}

func TestEpochs(t *testing.T) {
	w := newWorld(t, 1, roomy)
	end := func(epoch int32) [2]int64 {
		found, end := w.l.EndOffsetForEpoch(epoch)
		return [2]int64{int64(found), end}
	}
	w.wantEqual("in an empty log", end(0), [2]int64{-1, -1})
	for _, w.epoch = range []int32{2, 5} {
		for range 3 {
			v, err := w.l.Validate(EncodeBatch(make([]Record, 1)), FromClient, 9)
			w.must(err)
			_, err = w.l.AppendAsLeader(v, w.epoch)
			w.must(err)
		}
	}
	w.must(w.l.AssignEpoch(6, 6))
	w.must(w.l.AssignEpoch(8, 6))
	for epoch, want := range map[int32][2]int64{-1: {-1, -1}, 1: {1, 0}, 2: {2, 3}, 4: {2, 3}, 6: {5, 6}, 8: {8, 6}, 9: {-1, -1}} {
		w.wantEqual("end of an epoch", end(epoch), want)
	}
	w.must(w.l.TruncateTo(6))
	w.wantEqual("after truncating nothing", w.l.LatestEpoch(), int32(5))
}

func TestAnEmptyFollowerAcceptsTheBatchThatHoldsItsStart(t *testing.T) {
	w := newWorld(t, 1, nil)
	w.must(w.l.TruncateFullyAndStartAt(12))
	b := EncodeBatch(make([]Record, 5))
	var h batch.Header
	w.must(h.Parse(b))
	h.SetOffsetAndEpoch(b, 10, 0)
	w.must(w.l.AppendAsFollower(b))
	w.wantEqual("offsets", w.consume(12, ToLogEnd), []int64{12, 13, 14})
}

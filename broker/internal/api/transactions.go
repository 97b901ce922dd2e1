package api

import (
	"context"
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/liveconfig"
	"github.com/klamm/klamm/broker/internal/server"
	"github.com/klamm/klamm/broker/internal/settings"
	"github.com/klamm/klamm/broker/internal/txn"
	"github.com/klamm/klamm/broker/internal/txnstate"
	"github.com/klamm/klamm/log"
)

// transactionCode gives older clients the older name of an error. The two flags say
// whether the request's version knows PRODUCER_FENCED and TRANSACTION_ABORTABLE.
func transactionCode(err error, knowsFenced, knowsAbortable bool) int16 {
	switch {
	case !knowsFenced && errors.Is(err, kerr.ProducerFenced):
		return kerr.InvalidProducerEpoch.Code
	case !knowsAbortable && errors.Is(err, kerr.TransactionAbortable):
		return kerr.InvalidTxnState.Code
	}
	return errcode.Of(err)
}

func callerOf(call *server.Call, id string, producerID int64, epoch int16) txn.Caller {
	return txn.Caller{ID: id, Producer: txnstate.Producer{ID: producerID, Epoch: epoch}, Connection: call.Connection}
}

// verifier checks writes with their coordinators, unless that is switched off.
type verifier struct {
	transactions *txn.Coordinator
	settings     *liveconfig.Store
}

func (v verifier) verify(ctx context.Context, id string, producer txnstate.Producer, partition log.TopicPartition) error {
	if !v.settings.Broker().Bool(settings.TransactionPartitionVerificationEnable) {
		return nil
	}
	return v.transactions.Verify(ctx, id, producer, partition)
}

// producerLocks keeps a producer's markers out of __consumer_offsets while its
// offsets are between verification and the journal.
type producerLocks struct {
	mu sync.Mutex
	// held holds a channel that is closed when the turn ends.
	held map[producerLockKey]chan struct{}
}

type producerLockKey struct {
	producerID int64
	partition  int32
}

func (t *producerLocks) lock(ctx context.Context, key producerLockKey) (release func(), err error) {
	for {
		t.mu.Lock()
		ended, busy := t.held[key]
		if !busy {
			ended = make(chan struct{})
			t.held[key] = ended
		}
		t.mu.Unlock()
		if !busy {
			return func() {
				t.mu.Lock()
				defer t.mu.Unlock()
				delete(t.held, key)
				close(ended)
			}, nil
		}
		select {
		case <-ended:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
